package pid1

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A MountCheck is a mount that the init verifies before anything runs. bwrap takes
// paths, and another sandbox in the same project could replace one with a
// symbolic link after the policy was checked.
type MountCheck struct {
	Path string
	// File is the file that a bind must show. If it is zero, any mount will do.
	File fileID
}

type fileID struct{ Device, Inode uint64 }

// NewMountCheck returns a check that the sandbox has, at path, the file that the
// host has at source now.
func NewMountCheck(path, source string) (MountCheck, error) {
	file, _, err := identifyFile(source)
	return MountCheck{path, file}, err
}

func (m MountCheck) verify() error {
	file, mounted, err := identifyFile(m.Path)
	if err != nil {
		return fmt.Errorf("cannot check the mount on %q: %w", m.Path, err)
	}
	if !mounted || m.File != (fileID{}) && file != m.File {
		return fmt.Errorf("%q was replaced while the sandbox was being made", m.Path)
	}
	return nil
}

// identifyFile follows no symbolic link in any part of path.
func identifyFile(path string) (file fileID, mounted bool, err error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return file, false, err
	}
	defer unix.Close(fd)
	var stat unix.Statx_t
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO, &stat)
	return fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, err
}
