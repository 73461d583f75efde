package hostfs

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Private is a file or a directory that users other than its owner and group
// cannot read.
type Private struct {
	Path  string
	IsDir bool
}

// FindPrivate returns what is private below dir, without looking inside private
// directories. It ignores errors: what this process cannot read, a sandbox of
// the same user cannot read either.
func FindPrivate(dir string) []Private { return appendPrivate(nil, dir) }

func appendPrivate(found []Private, dir string) []Private {
	// os.Open would make five more system calls, to register with Go's poller.
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return found
	}
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	children, _ := file.ReadDir(-1)
	for _, child := range children {
		var stat unix.Stat_t
		if child.Type() == fs.ModeSymlink || unix.Fstatat(fd, child.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		switch {
		case stat.Mode&unix.S_IROTH == 0, child.IsDir() && stat.Mode&unix.S_IXOTH == 0:
			found = append(found, Private{Path: dir + "/" + child.Name(), IsDir: child.IsDir()})
		case child.IsDir():
			found = appendPrivate(found, dir+"/"+child.Name())
		}
	}
	return found
}
