package manager

import (
	"bytes"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// MarkPrefix starts the Documentation property of every unit that cgrun asks for.
const MarkPrefix = "man:cgrun(1)#"

// HasMark reports whether cgrun asked for a transient unit of the manager whose
// runtime directory is given. systemd writes the unit's file before it makes the
// cgroup, so this works from the cgroup's first moment, and needs no answer from
// the manager.
func HasMark(runtimeDir, unit string) bool {
	// The directory may be a user's, who can put a FIFO there.
	fd, err := unix.Open(filepath.Join(runtimeDir, "systemd/transient", unit), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	// Only the description, of 1 KiB at most, comes before the mark.
	var start [8 << 10]byte
	n, _ := unix.Read(fd, start[:])
	return n > 0 && bytes.Contains(start[:n], []byte("\nDocumentation="+MarkPrefix))
}
