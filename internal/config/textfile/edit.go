package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// Edit replaces a file's text with what change makes of it, in one step. change gets
// the text as Read gives it, which is empty for a file that is yet to be made. The
// file keeps its encoding, byte order mark, mode and owner, and a symbolic link to it
// stays a link. If the text is unchanged, nothing is written.
func Edit(name string, change func(text []byte) ([]byte, error)) (changed bool, err error) {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	data, mode, err := readWritable(name)
	if err != nil {
		return false, err
	}
	text, err := toUTF8(data)
	if err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	format := encodingOf(data)
	if again, err := format.NewEncoder().Bytes(text); err != nil || !bytes.Equal(again, data) {
		return false, fmt.Errorf("%s has bytes that are not valid in its encoding", name)
	}
	edited, err := change(text)
	if err != nil || bytes.Equal(edited, text) {
		return false, err
	}
	if data, err = format.NewEncoder().Bytes(edited); err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	if err := makeDir(filepath.Dir(name)); err != nil {
		return false, err
	}
	return true, Replace(name, data, mode)
}

// makeDir makes a directory that is missing. Whatever the umask, others may read it,
// since they could otherwise not even tell that it holds no settings for them.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// readWritable refuses a read-only file, which a rename would replace all the same.
func readWritable(name string) (data []byte, mode fs.FileMode, err error) {
	info, err := os.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0o644, nil
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	case info.Size() > MaxBytes:
		return nil, 0, fmt.Errorf("%s is larger than 1 MiB", name)
	}
	if err := unix.Access(name, unix.W_OK); err != nil {
		return nil, 0, &fs.PathError{Op: "write", Path: name, Err: err}
	}
	data, err = os.ReadFile(name)
	return data, info.Mode().Perm(), err
}

// encodingOf returns the encoding that data's byte order mark stands for. Its
// encoder writes that mark again.
func encodingOf(data []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return unicode.UTF8BOM
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return encoding.Nop
}
