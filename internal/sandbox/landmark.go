package sandbox

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A landmark is a mount that the init checks before anything runs. bwrap takes
// paths, and another sandbox at work in the same project could put a link in
// the place of one after it was judged.
type landmark struct {
	Path string
	// File is what a bind must show, and zero for any other mount.
	File fileID
}

type fileID struct{ Device, Inode uint64 }

// landmarks lists the mounts whose source or place a sandbox could change.
func (l *layout) landmarks() ([]landmark, error) {
	var marks []landmark
	for _, e := range l.view.sorted() {
		exposed := l.view.parent(e.path).kind == writable || l.isUntrusted(e.path) || e.kind.isBind() && l.isUntrusted(e.source)
		if !exposed || !e.kind.isMount() || e.kind == ownFile {
			continue
		}
		mark := landmark{Path: e.path}
		if e.kind.isBind() && !e.expected && !within(e.source, "/proc") {
			var err error
			if mark.File, _, err = identifyFile(e.source); err != nil {
				return nil, refuse(fmt.Sprintf("cannot show %s: %v", e.source, err), "")
			}
		}
		marks = append(marks, mark)
	}
	return marks, nil
}

func (m landmark) check() error {
	file, mounted, err := identifyFile(m.Path)
	if err != nil {
		return fmt.Errorf("cannot check the mount on %q: %w", m.Path, err)
	}
	if !mounted || m.File != (fileID{}) && file != m.File {
		return fmt.Errorf("%q was replaced while the sandbox was being made", m.Path)
	}
	return nil
}

// identifyFile follows no link in any part of path.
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
