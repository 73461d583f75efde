package oci

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

func among(word, list string) bool { return slices.Contains(strings.Fields(list), word) }

// takeOptions applies the options of the mount called name to its entry.
func (b *Bundle) takeOptions(e *view.Entry, name string, options []string) error {
	for _, option := range options {
		if err := b.takeOption(e, name+" option "+option, option); err != nil {
			return err
		}
	}
	// A later rw would undo ro under runc. Here the stricter one wins.
	if rw := slices.Index(options, "rw"); rw >= 0 {
		b.skipIf(slices.Contains(options[:rw], "ro"), name+" option rw")
	}
	noExec := slices.Contains(options, "noexec") || slices.Contains(options, "rnoexec")
	switch {
	case !noExec, e.Kind == view.Proc, e.Kind == view.Mqueue, e.Kind == view.Cgroup, e.Source == "/sys", e.Devices:
		// These hold no programs.
	case e.Path == "/dev/shm", e.Kind == view.Dev:
		// memfd_create gives a process executable shared memory anyway.
		b.skipIf(true, name+" option noexec")
	default:
		return refuseIf(true, name+" option noexec")
	}
	return nil
}

func (b *Bundle) takeOption(e *view.Entry, name, option string) error {
	key, value, _ := strings.Cut(option, "=")
	switch {
	case among(option, "ro rro") && e.Kind.IsBind():
		// Writing to a device does not write to its mount, and a read-only bind would disable it.
		if !e.Devices {
			e.Kind = view.ReadOnly
		}
		e.AllowsMountPoints = false
	case among(option, "ro rro"):
		e.RemountReadOnly = true
	case among(option, "noexec rnoexec"):
		// takeOptions decides, once it knows the other options.
	case among(option, "nodev rnodev"):
		b.skipIf(e.Devices, name)
	case among(option, "bind rbind defaults rw rrw nosuid rnosuid exec rexec symfollow rsymfollow slave rslave "+
		"relatime async nomand loud silent notmpcopyup"):
		// Every mount that bwrap makes is like this already.
	case among(key, "nosymfollow rnosymfollow idmap ridmap subset"):
		return refuseIf(true, name)
	case key == "mode" && e.Kind == view.Tmpfs:
		mode, err := strconv.ParseUint(value, 8, 12)
		if err != nil {
			return invalid(name+": not an octal mode", "")
		}
		e.Mode = fs.FileMode(mode)
		b.skipIf(mode == 0, name)
	case key == "size" && e.Kind == view.Tmpfs:
		return b.takeSize(e, name, value)
	case e.Kind == view.Dev && among(option, "mode=755 mode=0755"):
		// bwrap's /dev has this mode.
	case strings.HasSuffix(option, "atime"),
		among(option, "suid rsuid dev rdev private rprivate shared rshared unbindable runbindable "+
			"sync dirsync mand iversion noiversion lazytime nolazytime tmpcopyup remount"),
		among(key, "mode size uid gid nr_inodes nr_blocks huge mpol noswap inode32 inode64 hidepid"),
		// Any other option goes to the file system, and these mounts do not make a new one
		// from the bundle's options.
		e.Kind.IsBind(), e.Kind == view.Cgroup, e.Kind == view.Dev:
		b.skipIf(true, name)
	default:
		return refuseIf(true, name)
	}
	return nil
}

func (b *Bundle) takeSize(e *view.Entry, name, value string) (err error) {
	if digits, isShare := strings.CutSuffix(value, "%"); isShare {
		var percent uint64
		percent, err = strconv.ParseUint(digits, 10, 16)
		e.Size = b.host.Memory / 100 * int64(percent)
	} else {
		e.Size, err = units.ParseSize(value)
	}
	switch {
	case err != nil:
		return invalid(fmt.Sprintf("%s: %q is not a size such as 64m or 10%%", name, value), "")
	case e.Size == 0:
		// To the kernel, zero is no limit. bwrap cannot ask for that.
		b.skipIf(true, name)
	case !b.host.LimitsTmpfs:
		e.Size = 0
		b.skipIf(true, name+" (it needs bubblewrap 0.7; only the run's memory limit bounds this tmpfs)")
	}
	return nil
}
