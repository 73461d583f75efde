package launch

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// cgroupMount is a mount of the sandbox's own cgroup, which does not exist yet when
// the plan is made.
type cgroupMount struct {
	// Index is the place in Plan.Options for the options that make the mount.
	Index int
	Path  string
}

// withCgroup returns the options, completed for a sandbox that starts like the
// given command. Without a cgroup to show, the mounts are empty directories.
//
// bwrap takes the cgroup by its path. That cannot come to mean another cgroup,
// since bwrap itself is in this one, and a cgroup cannot be renamed.
func (p *Plan) withCgroup(like pidfdgroup.Command) []string {
	options := slices.Clip(p.Options)
	for _, m := range slices.Backward(p.CgroupMounts) {
		if like.Cgroup != nil && (like.Credential == nil || anyoneMayEnter(like.Cgroup.Name())) {
			options = slices.Insert(options, m.Index, "--ro-bind", like.Cgroup.Name(), m.Path)
		} else {
			options = slices.Insert(options, m.Index, "--tmpfs", m.Path, "--remount-ro", m.Path)
		}
	}
	return options
}

func anyoneMayEnter(dir string) bool {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return false
		}
	}
	return true
}
