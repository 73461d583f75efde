package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// streamTimeout bounds a write to a pipe or terminal that nobody reads.
	streamTimeout = time.Second
	createFlags   = unix.O_WRONLY | unix.O_CREAT | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
)

// File is the report's file, opened before anything starts.
type File struct {
	file *os.File
	// regular means that it can be rewritten, and that path is absolute and has
	// no link in it.
	regular bool
	// made means that there was no such file before.
	made bool
	path string
}

// An Opener is os.OpenFile, or one that is stricter.
type Opener func(path string, flags int, mode os.FileMode) (*os.File, error)

// OpenFile creates or empties the file at path, so that an earlier report
// cannot pass for this run's.
func OpenFile(path string, open Opener) (*File, error) {
	f, err := openFile(path, open)
	if err != nil {
		if pathErr, ok := errors.AsType[*os.PathError](err); ok {
			err = pathErr.Err
		}
		if errors.Is(err, unix.ELOOP) {
			err = &report.Error{Cause: "it is a symbolic link", Remedy: "name the file itself"}
		}
		return nil, fmt.Errorf("cannot write the report to %q: %w", path, err)
	}
	return f, nil
}

func openFile(path string, open Opener) (*File, error) {
	// Reopening would lose a redirection's offset, and fail on a socket.
	if fd, ok := ownDescriptor(path); ok {
		flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
		if err != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
			return nil, unix.EBADF
		}
		dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		return &File{file: os.NewFile(uintptr(dup), path), path: path}, nil
	}
	// An earlier command may have left a link here, to a file it could not write.
	// O_TRUNC does nothing to a device or a FIFO.
	_, absent := os.Lstat(path)
	file, err := open(path, createFlags|unix.O_TRUNC|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	f := &File{file: file, path: path, made: absent != nil}
	info, err := file.Stat()
	if f.regular = err == nil && info.Mode().IsRegular(); f.regular {
		f.path, err = os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return f, nil
}

func ownDescriptor(path string) (uintptr, bool) {
	switch path {
	case "/dev/stdout":
		return 1, true
	case "/dev/stderr":
		return 2, true
	}
	number, ok := strings.CutPrefix(strings.Replace(path, "/proc/self/fd/", "/dev/fd/", 1), "/dev/fd/")
	fd, err := strconv.ParseUint(number, 10, 31)
	return uintptr(fd), ok && err == nil
}

func (f *File) write(r *report.Report, deadline time.Time) error {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(r)
	switch {
	case err != nil:
	case !f.regular:
		err = f.stream(data.Bytes(), deadline)
	default:
		err = f.rewrite(data.Bytes())
	}
	if err != nil {
		return fmt.Errorf("cannot write the report to %q: %w", f.path, err)
	}
	return nil
}

// stream writes from a goroutine, since the descriptor may be a blocking one
// that is shared with other processes.
func (f *File) stream(data []byte, deadline time.Time) error {
	const chunk = 32 << 10
	written := make(chan error, 1)
	for part := range slices.Chunk(data, chunk) {
		go func() {
			_, err := f.file.Write(part)
			written <- err
		}()
		select {
		case err := <-written:
			if err != nil {
				return err
			}
		case <-time.After(min(streamTimeout, time.Until(deadline))):
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

// rewrite replaces a file that cgrun made, so that a reader never sees half a
// report. The caller's own is written in place, which keeps its owner, its mode
// and descriptors that are open on it.
func (f *File) rewrite(data []byte) error {
	held, err := f.file.Stat()
	if err != nil {
		return err
	}
	// After a change of user the path may be out of sight, and the file is not.
	named, err := os.Lstat(f.path)
	lost := err == nil && !os.SameFile(held, named) || err != nil && !errors.Is(err, os.ErrPermission)
	if lost || f.made {
		if err := f.replace(data); err == nil || lost {
			return err
		}
	}
	if _, err := f.file.WriteAt(data, 0); err != nil {
		return err
	}
	return f.file.Truncate(int64(len(data)))
}

// replace also takes the path back from a command that removed or replaced the
// file or its directory. It follows no link, since the command may have made it.
func (f *File) replace(data []byte) error {
	dir, err := unix.Openat2(unix.AT_FDCWD, filepath.Dir(f.path), &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return fmt.Errorf("its directory is gone: %w", err)
	}
	defer unix.Close(dir)
	partial := fmt.Sprintf(".cgrun-report-%x", rand.Uint64())
	fd, err := unix.Openat(dir, partial, createFlags|unix.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), f.path)
	if _, err = file.Write(data); err == nil {
		err = unix.Renameat(dir, partial, dir, filepath.Base(f.path))
	}
	if err == nil {
		file, f.file = f.file, file
	} else {
		_ = unix.Unlinkat(dir, partial, 0)
	}
	_ = file.Close()
	return err
}
