package textfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Replace gives a regular file new contents in one step, so that no reader sees
// half of them. It creates the file if there is none.
func Replace(name string, data []byte, mode fs.FileMode) error {
	// A rename would replace a link, or a device such as /dev/stdout.
	var old unix.Stat_t
	exists := unix.Lstat(name, &old) == nil
	if exists && old.Mode&unix.S_IFMT != unix.S_IFREG {
		return fmt.Errorf("%s is not a regular file", name)
	}
	f, err := os.CreateTemp(filepath.Dir(name), ".cgrun-*")
	if err != nil {
		// The temporary file's name would mean nothing to the reader.
		return fmt.Errorf("cannot make a file in %s: %w", filepath.Dir(name), cmp.Or(errors.Unwrap(err), err))
	}
	if exists {
		// Only root can give a file away, and anyone else is left as its owner.
		_ = f.Chown(int(old.Uid), int(old.Gid))
	}
	_, err = f.Write(data)
	if err = cmp.Or(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
