// Package snapstore keeps one user's snapshots on disk. The store is a private directory:
//
//	format          the version of all that follows; also the lock on the whole store
//	objects/AB/CD…  a file's content or a directory's listing, named by its SHA-256
//	runs/ID         the [Manifest] of a run or an undo, which names two listings
//	locks/ID        locked while that run lasts or is being undone
//	latest/HASH     the id of the latest manifest of the project whose path has that hash
//	tmp/            files that are still being written
//	tally           how much was added since the last pruning
//
// A listing names the objects of its entries, so snapshots share all that is unchanged.
// Every file gets its name by a rename, and a process may be killed at any point.
// Only [Store.Sync] guards against a power cut, but a damaged object is always noticed.
package snapstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// format must change with the meaning or the encoding of anything in the store.
	format = "1\n"

	formatFile = "format"
	objectsDir = "objects"
	runsDir    = "runs"
	locksDir   = "locks"
	latestDir  = "latest"
	tmpDir     = "tmp"
	tallyFile  = "tally"

	// lockWait is how long to wait for another process to finish pruning.
	lockWait = 2 * time.Minute
)

// Store is an open store. Nothing is pruned from it until it is closed.
// It is not safe for concurrent use, but any number of processes may open it.
type Store struct {
	dir  string
	lock *os.File
	// added counts the bytes of new objects.
	added int64
	// buffer is for copying and hashing.
	buffer []byte
}

// Create makes the store in dir, unless it exists.
func Create(dir string) error {
	if dir == "" {
		return errors.New("there is no home directory to keep snapshots in")
	}
	if _, err := os.Lstat(filepath.Join(dir, formatFile)); err == nil {
		return nil
	}
	for _, name := range []string{objectsDir, runsDir, locksDir, latestDir, tmpDir} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return err
		}
	}
	s := &Store{dir: dir}
	temp, err := s.createTemp()
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.WriteString(format)
	if err = cmp.Or(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	// A rename could replace a file that another process has just made and locked.
	err = os.Link(temp.Name(), s.path(formatFile))
	if _, statErr := os.Lstat(s.path(formatFile)); statErr == nil {
		return nil
	}
	return err
}

// Open opens the store in dir. The error wraps fs.ErrNotExist if there is none.
func Open(ctx context.Context, dir string) (*Store, error) {
	s, err := openUnlocked(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lockWait, errors.New("another process has been pruning the snapshots for too long"))
	defer cancel()
	// A blocking flock cannot be cancelled.
	for {
		if err = unix.Flock(int(s.lock.Fd()), unix.LOCK_SH|unix.LOCK_NB); err == nil {
			return s, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(10 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		s.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
}

func openUnlocked(dir string) (*Store, error) {
	if dir == "" {
		return nil, fs.ErrNotExist
	}
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	lock, err := os.OpenFile(filepath.Join(dir, formatFile), os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	found := make([]byte, 16)
	n, _ := lock.ReadAt(found, 0)
	switch {
	case int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0:
		err = fmt.Errorf("%s must belong to you and have the mode 700, since it holds copies of your files", dir)
	case string(found[:n]) != format:
		err = fmt.Errorf("the snapshots in %s have the format %q, and this cgrun knows only %q; use the cgrun that made them, or remove that directory",
			dir, strings.TrimSpace(string(found[:n])), strings.TrimSpace(format))
	default:
		return &Store{dir: dir, lock: lock, buffer: make([]byte, bufferSize)}, nil
	}
	_ = lock.Close()
	return nil, err
}

// Close lets the store be pruned again.
func (s *Store) Close() {
	s.countAdded()
	_ = s.lock.Close()
}

// Dir is the directory that holds the store.
func (s *Store) Dir() string { return s.dir }

// Sync returns once all that was stored would survive a power cut.
func (s *Store) Sync() error { return os.NewSyscallError("syncfs", unix.Syncfs(int(s.lock.Fd()))) }

// CheckRoom returns an error that wraps ENOSPC if the store's file system is full, or so
// nearly full that what is left had better go to others: 1% of it, but at most 64 MiB.
func (s *Store) CheckRoom() error {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(s.lock.Fd()), &fs); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	if block := uint64(fs.Bsize); fs.Bavail*block < min(fs.Blocks*block/100, 64<<20) {
		return fmt.Errorf("%s: %w", s.dir, unix.ENOSPC)
	}
	return nil
}

func (s *Store) path(names ...string) string {
	return filepath.Join(s.dir, filepath.Join(names...))
}

func (s *Store) createTemp() (*os.File, error) { return os.CreateTemp(s.path(tmpDir), "") }

// writeFile replaces the file at path. A reader sees the old content or the new.
func (s *Store) writeFile(path string, data []byte) error {
	temp, err := s.createTemp()
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	return publish(temp, path, err)
}

// publish closes temp and renames it to path, or removes it if anything has failed.
func publish(temp *os.File, path string, err error) error {
	if err = cmp.Or(err, temp.Close()); err == nil {
		if err = unix.Rename(temp.Name(), path); errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdir(filepath.Dir(path), 0o700); err == nil || errors.Is(err, unix.EEXIST) {
				err = unix.Rename(temp.Name(), path)
			}
		}
		if err == nil {
			return nil
		}
		err = &fs.PathError{Op: "write", Path: path, Err: err}
	}
	_ = os.Remove(temp.Name())
	return err
}
