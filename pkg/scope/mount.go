package scope

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// mount says that the directory Dir shows the cgroup Root.
type mount struct{ Dir, Root string }

// directory is where the mount shows a cgroup, if it does.
func (m mount) directory(cgroupPath string) (string, bool) {
	rest, ok := beneath(m.Root, cgroupPath)
	return filepath.Join(m.Dir, rest), ok
}

// beneath returns the part of name that follows top, if name is top or below it.
func beneath(top, name string) (string, bool) {
	rest, ok := strings.CutPrefix(name+"/", strings.TrimSuffix(top, "/")+"/")
	return rest, ok && !strings.HasPrefix(rest, "../")
}

// location is where the caller is.
type location struct {
	Mount mount
	// Path and Dir name the caller's cgroup.
	Path, Dir string
}

// locate finds the caller's cgroup in the file system, by a writable mount if
// there is one.
func locate() (location, error) {
	own, err := ownCgroup()
	if err != nil {
		return location{}, err
	}
	mounts, err := cgroupMounts()
	if err != nil {
		return location{}, err
	}
	var readOnly *location
	for _, m := range mounts {
		m = m.withResolvedRoot(own)
		dir, ok := m.directory(own)
		var stat unix.Statfs_t
		// A mount that is listed may lie under a later one.
		if !ok || unix.Statfs(dir, &stat) != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
			continue
		}
		at := location{Mount: m, Path: own, Dir: dir}
		if stat.Flags&unix.ST_RDONLY == 0 {
			return at, nil
		}
		readOnly = &at
	}
	if readOnly == nil {
		return location{}, unavailable("no cgroup2 file system that shows this process's cgroup is mounted",
			"mount one (mount -t cgroup2 none /sys/fs/cgroup)")
	}
	return *readOnly, nil
}

// withResolvedRoot corrects a mount that was made outside the caller's cgroup
// namespace. Such a mount's root reads like "/../..", which says how deep the
// namespace's root lies but not what it is called. So try each directory at that
// depth, and take the one under which the cgroup own lists this process.
func (m mount) withResolvedRoot(own string) mount {
	depth := strings.Count(m.Root, "/")
	if m.Root != strings.Repeat("/..", depth) {
		return m
	}
	candidates, _ := filepath.Glob(m.Dir + strings.Repeat("/*", depth))
	for _, dir := range candidates {
		if c, err := openCgroup(filepath.Join(dir, own), own); err == nil {
			members, _ := c.members()
			_ = c.Close()
			if slices.Contains(members, os.Getpid()) {
				return mount{Dir: dir, Root: "/"}
			}
		}
	}
	return m
}

func ownCgroup() (string, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", unavailable(err.Error(), "mount /proc")
	}
	return unifiedPath(string(text))
}

// unifiedPath finds the cgroup v2 line of /proc/PID/cgroup.
func unifiedPath(text string) (string, error) {
	for line := range strings.Lines(text) {
		if own, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSuffix(own, "\n"), nil
		}
	}
	return "", unavailable("this host does not use cgroup v2",
		"boot with systemd.unified_cgroup_hierarchy=1, or mount a cgroup2 file system")
}

// cgroupMounts lists the cgroup2 mounts, the latest first.
func cgroupMounts() ([]mount, error) {
	infos, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil {
		return nil, fmt.Errorf("list the mounts: %w", err)
	}
	var mounts []mount
	for _, info := range slices.Backward(infos) {
		mounts = append(mounts, mount{Dir: info.Mountpoint, Root: info.Root})
	}
	return mounts, nil
}

// pathOf is the cgroup that a directory shows.
func pathOf(mounts []mount, dir string) string {
	for _, m := range mounts {
		if rest, ok := beneath(m.Dir, dir); ok {
			return path.Join(m.Root, rest)
		}
	}
	return dir
}

// cgroupDirectory resolves dir, which must be on a cgroup2 file system.
func cgroupDirectory(dir string) (string, error) {
	resolved, err := filepath.Abs(dir)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return "", err
	}
	var stat unix.Statfs_t
	if unix.Statfs(resolved+"/", &stat) != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		return "", fmt.Errorf("%q is not a cgroup v2 directory", dir)
	}
	return resolved, nil
}
