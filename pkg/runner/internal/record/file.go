package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/report"
)

// streamTimeout bounds a write to a pipe or terminal that nobody reads.
const streamTimeout = time.Second

// File is the report's file, opened before anything starts.
type File struct {
	file *os.File
	// dir is nil unless the file is a regular one, with the name in dir.
	dir  *os.File
	name string
}

// OpenFile creates or empties the file at path, so that an earlier report
// cannot pass for this run's.
func OpenFile(path string) (*File, error) {
	f, err := openFile(path)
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

func openFile(path string) (*File, error) {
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
		return &File{file: os.NewFile(uintptr(dup), path), name: path}, nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		return &File{file: file, name: path}, err
	}
	parent, name := filepath.Split(path)
	dir, err := os.OpenFile(parent+".", unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	// An earlier command may have left a link here, to a file it could not write.
	f := &File{dir: dir, name: name}
	if f.file, err = f.create(unix.O_TRUNC | unix.O_NOFOLLOW); err != nil {
		_ = dir.Close()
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

func (f *File) create(flags int) (*os.File, error) {
	fd, err := unix.Openat(int(f.dir.Fd()), f.name, flags|unix.O_WRONLY|unix.O_CREAT|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.name), nil
}

func (f *File) write(r *report.Report) error {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(r)
	switch {
	case err != nil:
	case f.dir == nil:
		err = f.stream(data.Bytes())
	default:
		err = f.rewrite(data.Bytes())
	}
	if err != nil {
		return fmt.Errorf("cannot write the report to %q: %w", f.name, err)
	}
	return nil
}

// stream writes from a goroutine, since the descriptor may be a blocking one
// that is shared with other processes.
func (f *File) stream(data []byte) error {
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
		case <-time.After(streamTimeout):
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

// rewrite writes in place, which keeps the file's owner and mode. If the
// command removed or replaced the file, the report takes the name back.
func (f *File) rewrite(data []byte) error {
	var held, named unix.Stat_t
	if err := unix.Fstat(int(f.file.Fd()), &held); err != nil {
		return err
	}
	err := unix.Fstatat(int(f.dir.Fd()), f.name, &named, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) || err == nil && (named.Dev != held.Dev || named.Ino != held.Ino) {
		_ = unix.Unlinkat(int(f.dir.Fd()), f.name, 0)
		file, err := f.create(unix.O_EXCL)
		if err != nil {
			return err
		}
		_ = f.file.Close()
		f.file = file
	}
	if _, err := f.file.WriteAt(data, 0); err != nil {
		return err
	}
	return f.file.Truncate(int64(len(data)))
}

func (f *File) close() {
	_ = f.file.Close()
	if f.dir != nil {
		_ = f.dir.Close()
	}
}
