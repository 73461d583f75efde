package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxRecordBytes bounds what a reader takes from one record. It holds the
// largest argv that Linux accepts by default.
const maxRecordBytes = 16 << 20

// History is a directory of the reports of finished runs, one file for each,
// named <id>.json. Any number of processes may use it at once.
//
// Whoever owns the directory can write anything there, so a record is
// something to show and never grounds for a signal or a deletion.
type History struct {
	Dir string
	// MaxRecords and MaxAgeDays bound the history; zero means 1000 and 30.
	// Save prunes in batches, so the count may run over by a sixteenth.
	MaxRecords int
	MaxAgeDays int
}

// DefaultHistory returns the history that the cgrun command uses:
// /var/lib/cgrun/history for root, and cgrun/history under $XDG_STATE_HOME or
// ~/.local/state for anyone else. It is nil for a user without a home.
func DefaultHistory() *History {
	if os.Geteuid() == 0 {
		return &History{Dir: "/var/lib/cgrun/history"}
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(os.Getenv("HOME"), ".local/state")
	}
	if !filepath.IsAbs(state) {
		return nil
	}
	return &History{Dir: filepath.Join(state, "cgrun/history")}
}

// Save stores r without its captured text, replacing any record with its id.
// A reader sees the whole record or none. Nothing is synced, so a power cut
// may leave a record that readers report as damaged.
func (h History) Save(r *Report) error {
	if err := h.save(r); err != nil {
		return fmt.Errorf("record the run in %s: %w", h.Dir, err)
	}
	if h.pruneDue() {
		// The record is stored. What cannot be pruned now is tried again.
		_, _ = h.Prune(PruneOptions{})
	}
	return nil
}

func (h History) save(r *Report) error {
	if err := CheckID(r.ID); err != nil {
		return err
	}
	data, err := json.Marshal(r.withoutText())
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(h.Dir, r.ID+".*"+partialSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(h.Dir, 0o700); err == nil {
			f, err = os.CreateTemp(h.Dir, r.ID+".*"+partialSuffix)
		}
	}
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err = cmp.Or(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), filepath.Join(h.Dir, r.ID+recordSuffix))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

func (r *Report) withoutText() *Report {
	bare := *r
	bare.Streams = r.Streams.withoutText()
	bare.Sidecars = slices.Clone(r.Sidecars)
	for i := range bare.Sidecars {
		bare.Sidecars[i].Streams = bare.Sidecars[i].withoutText()
	}
	return &bare
}

func (s Streams) withoutText() Streams {
	for _, out := range []**Output{&s.Stdout, &s.Stderr} {
		if *out != nil {
			*out = &Output{Bytes: (*out).Bytes, OmittedBytes: (*out).Bytes}
		}
	}
	return s
}

// IDs returns the ids that have a record, sorted.
func (h History) IDs() ([]string, error) {
	names, err := h.names()
	var ids []string
	for _, name := range names {
		if id, ok := strings.CutSuffix(name, recordSuffix); ok && CheckID(id) == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

func (h History) names() ([]string, error) {
	dir, err := os.OpenFile(h.Dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// Load returns one record. The error wraps fs.ErrNotExist if there is none.
func (h History) Load(id string) (*Report, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	// O_NONBLOCK keeps a FIFO in the record's place from hanging the reader.
	f, err := os.OpenFile(filepath.Join(h.Dir, id+recordSuffix), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := readRecord(f, id)
	if err != nil {
		return nil, fmt.Errorf("damaged record %s: %w", f.Name(), err)
	}
	return r, nil
}

func readRecord(f *os.File, id string) (*Report, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case info.Size() > maxRecordBytes:
		return nil, fmt.Errorf("larger than %d MiB", maxRecordBytes>>20)
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, err
	}
	var r Report
	switch err := json.Unmarshal(data, &r); {
	case err != nil:
		return nil, err
	case r.Schema != Schema:
		return nil, fmt.Errorf("format version %d, where this cgrun reads %d", r.Schema, Schema)
	case r.ID != id:
		return nil, errors.New("it describes another run")
	}
	return &r, nil
}

// CheckID accepts 1 to 64 letters, digits, "-" and "_", but no "-" first: what
// is safe in the name of a file and as a command's argument.
func CheckID(id string) error {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
	}
	if id == "" || len(id) > 64 || id[0] == '-' || strings.ContainsFunc(id, foreign) {
		return fmt.Errorf("%q is not a run id", id)
	}
	return nil
}
