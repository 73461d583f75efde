package scope

import (
	"context"

	"golang.org/x/sys/unix"
)

const (
	memoryEvents      = "memory.events"
	memoryEventsLocal = "memory.events.local"
)

// OOMGroupKilled reports whether the kernel or systemd-oomd ended this very cgroup
// under OOMKill. For a payload, the end of one of its leaves counts too, but not
// the end of a nested run.
func (c *Cgroup) OOMGroupKilled() bool {
	killed := c.groupKilled()
	c.eachLeaf(func(leaf *Cgroup) { killed = killed || leaf.groupKilled() })
	return killed
}

func (c *Cgroup) groupKilled() bool {
	if c.oomdKills() > 0 && c.text(oomGroup) == "1" {
		return true
	}
	local := c.text(memoryEventsLocal)
	if kills := counter(local, "oom_group_kill"); kills != nil {
		return *kills > 0
	}
	// Linux has that counter since 5.17. Before, a kill at this cgroup's own ceiling
	// implies a group kill if the cgroup asks for one.
	return orZero(counter(local, "oom")) > 0 && orZero(counter(c.text(memoryEvents), "oom_kill")) > 0 && c.text(oomGroup) == "1"
}

// oomdKills is how often systemd-oomd has killed this very cgroup. It sends plain
// SIGKILLs, which the kernel does not count, and keeps its own counts in extended
// attributes of the cgroup.
func (c *Cgroup) oomdKills() int64 {
	var value [20]byte
	if n, err := unix.Fgetxattr(c.fd(), "user.oomd_ooms", value[:]); err == nil {
		return max(orZero(number(string(value[:n]))), 0)
	}
	// Older versions keep only a count of processes, which they write after the kill.
	if n, err := unix.Fgetxattr(c.fd(), "user.oomd_kill", value[:]); err == nil && orZero(number(string(value[:n]))) > 0 {
		return 1
	}
	return 0
}

// hideFromOOMD asks systemd-oomd never to choose this cgroup. It heeds that if the
// cgroup belongs to root, or to the owner of the cgroup that it monitors.
func (c *Cgroup) hideFromOOMD() { _ = unix.Fsetxattr(c.fd(), "user.oomd_omit", []byte("1"), 0) }

// WatchOOMKills calls killed, from another goroutine, when the kernel has killed
// further processes in or below the cgroup for want of memory, until ctx ends. It
// passes their total so far. A call may come 10 ms late and cover several kills.
// Without the memory controller it never calls.
func (c *Cgroup) WatchOOMKills(ctx context.Context, killed func(total int64)) {
	events, err := c.pollable(memoryEvents)
	if err != nil {
		return
	}
	var seen int64
	go follow(ctx, events, func() {
		var text [256]byte
		n, _ := events.ReadAt(text[:], 0)
		if total := orZero(counter(string(text[:n]), "oom_kill")); total > seen {
			seen = total
			killed(total)
		}
	})
}
