package scope

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
)

const maxUnitName = 255

// scopeName is the unit's name, and the directory's on the cgroup back end.
func (o Options) scopeName() (string, error) {
	if o.Unit != "" {
		return typedUnitName(o.Unit, ".scope")
	}
	id := o.ID
	if id == "" {
		id = fmt.Sprintf("%08x", rand.Uint32())
	}
	return typedUnitName("cgrun-"+id, ".scope")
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
	return typedUnitName(name, ".slice")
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

// typedUnitName makes a unit name of the given type, as systemd-run does: it
// adds the suffix, turns "/" into "-" and escapes what a name cannot hold.
func typedUnitName(given, suffix string) (string, error) {
	if hasUnitType(given) && path.Ext(given) != suffix {
		return "", fmt.Errorf("%q does not name a %s", given, suffix[1:])
	}
	var name strings.Builder
	for _, b := range []byte(strings.TrimSuffix(given, suffix)) {
		switch {
		case b == '@':
			return "", fmt.Errorf("%q: the name of a %s cannot hold \"@\"", given, suffix[1:])
		case b == '/':
			name.WriteByte('-')
		case isUnitChar(rune(b)):
			name.WriteByte(b)
		default:
			fmt.Fprintf(&name, `\x%02x`, b)
		}
	}
	if name.Len() == 0 || name.Len()+len(suffix) > maxUnitName {
		return "", fmt.Errorf("%.60q: the name of a %s takes 1 to %d bytes", given, suffix[1:], maxUnitName-len(suffix))
	}
	return name.String() + suffix, nil
}

func isUnitChar(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(`:-_.\`, r)
}

func hasUnitType(name string) bool {
	switch path.Ext(name) {
	case ".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope":
		return true
	}
	return false
}
