package scope

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/cgrun/cgrun/internal/manager"
)

// scopeName is the unit's name, and the directory's on the cgroup back end.
func (o Options) scopeName() (string, error) {
	if o.Unit != "" {
		return manager.UnitName(o.Unit, ".scope")
	}
	id := o.ID
	if id == "" {
		id = fmt.Sprintf("%08x", rand.Uint32())
	}
	return manager.UnitName("cgrun-"+id, ".scope")
}

// sliceName is the slice to ask for, or "" for the manager's default. own is
// the caller's cgroup.
func (o Options) sliceName(own string, user bool) (string, error) {
	name := o.Slice
	if o.SliceInherit {
		inherited := strings.TrimSuffix(sliceOf(own, user), ".slice")
		if inherited != "" && name != "" {
			name = inherited + "-" + name
		}
		name = cmp.Or(name, inherited, "-")
	}
	if name == "" {
		return "", nil
	}
	return manager.UnitName(name, ".slice")
}

// sliceOf is the innermost slice of a cgroup in the system's manager or in the
// user's, and "" for the root slice.
func sliceOf(cgroupPath string, user bool) (slice string) {
	if user {
		_, cgroupPath, _ = strings.Cut(cgroupPath, "/user@")
		_, cgroupPath, _ = strings.Cut(cgroupPath, "/")
	}
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroupPath, "/"), "/") {
		if !strings.HasSuffix(name, ".slice") {
			break
		}
		slice = strings.TrimPrefix(name, "_")
	}
	return slice
}
