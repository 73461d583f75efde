package record

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// streamTimeout bounds a write to a pipe or terminal that nobody reads.
	streamTimeout = time.Second
	// finishTime is kept back from a deadline, to end a report that has to be shortened.
	finishTime = 150 * time.Millisecond
	// provisionalSuffix follows the file's name in that of a provisional report.
	provisionalSuffix = ".provisional"
	createFlags       = unix.O_WRONLY | unix.O_CREAT | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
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
			err = fault.New(report.CodeInvalid, fault.ReportFile, "it is a symbolic link", "name the file itself")
		}
		return nil, fmt.Errorf("cannot write the report to %q: %w", path, err)
	}
	if f.regular {
		f.removeProvisional()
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

// write stores the final report. The error is jsonout.ErrShortened if that succeeded,
// but without some captured output for which there was no time.
func (f *File) write(r *report.Report, deadline time.Time) (err error) {
	encode := func(w io.Writer) error { return jsonout.WriteReport(w, r, deadline.Add(-finishTime)) }
	if !f.regular {
		err = encode(boundedWriter{f.file, deadline})
	} else if err = f.rewrite(encode); written(err) {
		f.removeProvisional()
	}
	if !written(err) {
		return fmt.Errorf("cannot write the report to %q: %w", f.path, err)
	}
	return err
}

// written reports whether a whole report was written, though perhaps a shortened one.
func written(err error) bool { return err == nil || errors.Is(err, jsonout.ErrShortened) }

// writeProvisional puts a report beside the file, which stays empty for the final one.
// It is all that is left if the controller and its standby are killed together.
func (f *File) writeProvisional(r *report.Report) {
	if !f.regular {
		return
	}
	if info, err := f.file.Stat(); err == nil {
		file, _ := replace(f.path+provisionalSuffix, info.Mode().Perm(), func(w io.Writer) error { return jsonout.WriteReport(w, r, time.Time{}) })
		_ = file.Close()
	}
}

func (f *File) removeProvisional() {
	if dir, err := openDirOf(f.path); err == nil {
		_ = unix.Unlinkat(dir, filepath.Base(f.path)+provisionalSuffix, 0)
		_ = unix.Close(dir)
	}
}

// boundedWriter gives up on a pipe or a terminal that nobody reads.
type boundedWriter struct {
	file     *os.File
	deadline time.Time
}

// Write writes from a goroutine, since the descriptor may be a blocking one that is
// shared with other processes.
func (w boundedWriter) Write(data []byte) (n int, err error) {
	const chunk = 32 << 10
	done := make(chan error, 1)
	for part := range slices.Chunk(data, chunk) {
		go func() {
			_, err := w.file.Write(part)
			done <- err
		}()
		select {
		case err = <-done:
		case <-time.After(min(streamTimeout, time.Until(w.deadline))):
			err = os.ErrDeadlineExceeded
		}
		if err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// rewrite replaces a file that cgrun made, so that a reader never sees half a report.
// It also replaces one that the command removed or swapped. The caller's own file is
// written in place, which keeps its owner, its mode and the descriptors open on it.
func (f *File) rewrite(encode func(io.Writer) error) error {
	held, err := f.file.Stat()
	if err != nil {
		return err
	}
	// A process that has changed its user may be unable to look the path up, and
	// can still write through its descriptor.
	named, err := os.Lstat(f.path)
	lost := err == nil && !os.SameFile(held, named) || err != nil && !errors.Is(err, os.ErrPermission)
	if lost || f.made {
		file, err := replace(f.path, 0o666, encode)
		if file != nil {
			_ = f.file.Close()
			f.file = file
		}
		if file != nil || lost {
			return err
		}
	}
	w := io.NewOffsetWriter(f.file, 0)
	if err = encode(w); !written(err) {
		return err
	}
	size, _ := w.Seek(0, io.SeekCurrent)
	return cmp.Or(f.file.Truncate(size), err)
}

// replace writes a new file, and renames it to path. It returns the file if that succeeded.
func replace(path string, mode os.FileMode, encode func(io.Writer) error) (*os.File, error) {
	dir, err := openDirOf(path)
	if err != nil {
		return nil, fmt.Errorf("its directory is gone: %w", err)
	}
	defer unix.Close(dir)
	partial := fmt.Sprintf(".cgrun-report-%x", rand.Uint64())
	fd, err := unix.Openat(dir, partial, createFlags|unix.O_EXCL, uint32(mode))
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	if err = encode(file); written(err) {
		err = cmp.Or(unix.Renameat(dir, partial, dir, filepath.Base(path)), err)
	}
	if !written(err) {
		_, _ = unix.Unlinkat(dir, partial, 0), file.Close()
		return nil, err
	}
	return file, err
}

// openDirOf follows no link, since the command may have made one.
func openDirOf(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, filepath.Dir(path), &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
}
