package sandbox

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// findSecrets looks for what root could read in /etc as its owner, which takes
// no capability. The walk runs beside the rest of the layout, which mostly
// waits for git.
func (l *layout) findSecrets() <-chan []entry {
	found := make(chan []entry, 1)
	if l.uid != 0 || l.policy.Rootfs != "" {
		close(found)
		return found
	}
	go func() { found <- appendSecrets(nil, "/etc") }()
	return found
}

// appendSecrets passes over errors: what root cannot read here, the sandbox
// cannot either.
func appendSecrets(secrets []entry, dir string) []entry {
	// os.Open would spend five more calls on the poller.
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return secrets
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
			secrets = append(secrets, entry{kind: hidden, path: dir + "/" + child.Name(), isFile: !child.IsDir()})
		case child.IsDir():
			secrets = appendSecrets(secrets, dir+"/"+child.Name())
		}
	}
	return secrets
}

func (l *layout) hideSecrets(secrets []entry) {
	for _, e := range secrets {
		// A path below /etc that has a mount of its own was asked for.
		if mount := l.view.covering(e.path); mount.kind.isBind() && within("/etc", mount.path) {
			l.view.add(e)
			l.watch(e.path, false)
		}
	}
}
