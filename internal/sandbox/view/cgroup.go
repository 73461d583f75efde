package view

import "github.com/cgrun/cgrun/internal/sandbox/hostfs"

// cgroupPath is where runtimes look for their limits.
const cgroupPath = "/sys/fs/cgroup"

// AddCgroup shows the sandbox's own cgroup at /sys/fs/cgroup. It covers the host's
// tree if a read-only parent such as /sys shows that, because the paths in
// /proc/self/cgroup start at the sandbox's cgroup. Any other wish of the policy for that place stands.
func (b *Builder) AddCgroup() {
	for path := range b.View {
		if hostfs.Within(path, cgroupPath) {
			return
		}
	}
	parent := b.View.Covering(cgroupPath)
	lacksMountPoint := parent.Kind.IsBind() && !parent.fromImage && !b.Files.Exists(parent.hostPath(cgroupPath))
	if parent.Kind != Writable && !lacksMountPoint && !b.View.IsConcealed(cgroupPath) {
		b.View.Add(Entry{Kind: Cgroup, Path: cgroupPath})
	}
}
