package snapstore

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/runid"
)

// ErrInUse means that the run is not over, or that another process is undoing it.
var ErrInUse = errors.New("in use")

// Manifest says how a project was before and after one run, or one undo.
// Paths are bytes, since JSON would replace the invalid UTF-8 of a string.
type Manifest struct {
	ID string `json:"id"`
	// Project is an absolute path without symbolic links.
	Project []byte `json:"project"`
	// Before and After each name a listing whose one entry is the project's directory, or
	// that is empty if there was none. After is zero until the second snapshot is stored.
	Before Hash `json:"before"`
	After  Hash `json:"after,omitzero"`
	// Clean means that no process of the run was left when After was taken.
	Clean bool `json:"clean,omitempty"`
	// Boot is the id of the boot in which the snapshots were taken.
	Boot string `json:"boot"`
	// IgnoreFiles are those that applied to the project from outside its directories.
	IgnoreFiles []IgnoreFile `json:"ignore_files,omitempty"`
	// TempName is what an undo calls a file until it is whole. The run never learns it.
	TempName string `json:"temp_name"`
	// Undoing is the id of an undo of this run that has begun and not finished.
	Undoing string `json:"undoing,omitempty"`
}

// IgnoreFile is the content of a .gitignore, with the directory that it applies to.
type IgnoreFile struct {
	Dir  []byte `json:"dir"`
	Text []byte `json:"text"`
}

// Complete reports whether the second snapshot was stored.
func (m *Manifest) Complete() bool { return m.After != Hash{} }

// Root returns the entry of the project's directory in a snapshot, which is a manifest's
// Before or After.
func (s *Store) Root(snapshot Hash) (Entry, error) {
	entries, err := s.Listing(Entry{Mode: unix.S_IFDIR, Hash: snapshot})
	if len(entries) == 0 {
		return Entry{}, err
	}
	return entries[0], nil
}

// Save stores m.
func (s *Store) Save(m *Manifest) error {
	data, err := json.Marshal(m)
	if err == nil {
		err = runid.Check(m.ID)
	}
	if err != nil {
		return err
	}
	return s.writeFile(s.path(runsDir, m.ID), append(data, '\n'))
}

// SaveAsLatest is Save for a manifest that has the newest snapshot of its project.
func (s *Store) SaveAsLatest(m *Manifest) error {
	if err := s.Save(m); err != nil {
		return err
	}
	path := s.latestPath(string(m.Project))
	if id, _ := os.ReadFile(path); string(id) != m.ID {
		_ = s.writeFile(path, []byte(m.ID)) // Without it the next snapshot is only slower.
	}
	return nil
}

// Load returns a manifest. The error wraps fs.ErrNotExist if there is none with that id.
func (s *Store) Load(id string) (*Manifest, error) {
	if runid.Check(id) != nil {
		return nil, os.ErrNotExist
	}
	data, err := os.ReadFile(s.path(runsDir, id))
	if err != nil {
		return nil, err
	}
	m := new(Manifest)
	if json.Unmarshal(data, m) != nil || m.ID != id {
		return nil, fmt.Errorf("%w (the manifest of %s)", ErrDamaged, id)
	}
	return m, nil
}

// Latest returns the manifest with the newest snapshot of a project, or nil.
func (s *Store) Latest(project string) *Manifest {
	id, _ := os.ReadFile(s.latestPath(project))
	if m, err := s.Load(string(id)); err == nil && string(m.Project) == project {
		return m
	}
	return nil
}

func (s *Store) latestPath(project string) string {
	return s.path(latestDir, Hash(sha256.Sum256([]byte(project))).String())
}

// Hold keeps the manifest with that id from being pruned or undone by others, until the
// file is closed. It may outlast the Store. The error is ErrInUse if another holds it.
func (s *Store) Hold(id string) (*os.File, error) {
	if err := runid.Check(id); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(s.path(locksDir, id), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrInUse
	}
	return nil, os.NewSyscallError("flock", err)
}

// isHeld answers yes if it cannot tell. The caller must have the store to itself.
func (s *Store) isHeld(id string) bool {
	lock, err := os.OpenFile(s.path(locksDir, id), os.O_RDWR, 0)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}
