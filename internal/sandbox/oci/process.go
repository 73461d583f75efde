package oci

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/internal/sandbox/procattr"
)

// takeProcess translates the process's command, limits and priorities.
func (b *Bundle) takeProcess() error {
	p := b.config.Process
	b.Args, b.Env, b.Dir = p.Args, p.Env, p.Cwd
	if p.User.Umask != nil {
		b.Attributes.Umask = new(int(*p.User.Umask))
	}
	b.Rlimits = map[int]unix.Rlimit{}
	for _, limit := range p.Rlimits {
		resource := slices.Index(inherit.RlimitNames(), strings.TrimPrefix(limit.Type, "RLIMIT_"))
		if resource < 0 {
			return invalid(fmt.Sprintf("process.rlimits has the unknown type %q", limit.Type), "")
		}
		if limit.Soft > limit.Hard {
			return invalid(fmt.Sprintf("process.rlimits has a soft %s above the hard one", limit.Type), "")
		}
		b.Rlimits[resource] = unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}
	}
	switch score := p.OOMScoreAdj; {
	case score == nil || *score == b.host.OOMScoreAdj:
	case *score < -1000 || *score > 1000:
		return invalid(fmt.Sprintf("process.oomScoreAdj is %d, not from -1000 to 1000", *score), "")
	case *score < b.host.OOMScoreAdj:
		b.skipIf(true, "process.oomScoreAdj below the caller's")
	default:
		b.Attributes.OOMScoreAdj = score
	}
	b.takeScheduler(p.Scheduler)
	return cmp.Or(b.takeIOPriority(p.IOPriority), b.takePersonality(b.config.Linux.Personality))
}

// takeScheduler applies what lowers a priority. Raising one takes a privilege that
// no process in a user namespace has.
func (b *Bundle) takeScheduler(s *specs.Scheduler) {
	if s == nil {
		return
	}
	policy, unprivileged := map[specs.LinuxSchedulerPolicy]uint32{
		specs.SchedOther: unix.SCHED_NORMAL, specs.SchedBatch: unix.SCHED_BATCH, specs.SchedIdle: unix.SCHED_IDLE,
	}[s.Policy]
	if !unprivileged {
		b.skipIf(true, "process.scheduler.policy "+string(s.Policy))
		return
	}
	b.skipIf(s.Nice < 0, "process.scheduler.nice below 0")
	b.skipIf(s.Priority != 0, "process.scheduler.priority")
	b.skipIf(s.Runtime != 0, "process.scheduler.runtime")
	b.skipIf(s.Deadline != 0, "process.scheduler.deadline")
	b.skipIf(s.Period != 0, "process.scheduler.period")
	b.Attributes.Scheduler = &procattr.Scheduler{Policy: policy, Nice: s.Nice}
	for _, flag := range s.Flags {
		if flag == specs.SchedFlagResetOnFork {
			b.Attributes.Scheduler.Flags = unix.SCHED_FLAG_RESET_ON_FORK
		} else {
			b.skipIf(true, "process.scheduler.flags "+string(flag))
		}
	}
}

func (b *Bundle) takeIOPriority(p *specs.LinuxIOPriority) error {
	if p == nil {
		return nil
	}
	// These are the kernel's numbers for the classes, which go above the level's 13 bits.
	class, known := map[specs.IOPriorityClass]int{specs.IOPRIO_CLASS_RT: 1, specs.IOPRIO_CLASS_BE: 2, specs.IOPRIO_CLASS_IDLE: 3}[p.Class]
	switch {
	case !known || p.Priority < 0 || p.Priority > 7:
		return invalid(fmt.Sprintf("process.ioPriority has %q and %d, not a class and a priority from 0 to 7", p.Class, p.Priority), "")
	case p.Class == specs.IOPRIO_CLASS_RT:
		b.skipIf(true, "process.ioPriority.class "+string(p.Class))
	default:
		b.Attributes.IOPriority = new(class<<13 | p.Priority)
	}
	return nil
}

func (b *Bundle) takePersonality(p *specs.LinuxPersonality) error {
	if p == nil {
		return nil
	}
	// These are the kernel's PER_LINUX and PER_LINUX32.
	domain, known := map[specs.LinuxPersonalityDomain]int{specs.PerLinux: 0, specs.PerLinux32: 8}[p.Domain]
	if !known {
		return invalid(fmt.Sprintf("linux.personality.domain is %q, not LINUX or LINUX32", p.Domain), "")
	}
	b.Attributes.Personality = &domain
	b.skipIf(len(p.Flags) > 0, "linux.personality.flags")
	return nil
}

// takeCapabilities grants, within the user namespace, the three that "runc spec"
// lists. With most others a command could undo its mounts or trace the init.
func (b *Bundle) takeCapabilities() {
	sets := b.config.Process.Capabilities
	if sets == nil {
		return
	}
	harmless := map[string]int{"CAP_AUDIT_WRITE": unix.CAP_AUDIT_WRITE, "CAP_KILL": unix.CAP_KILL, "CAP_NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE}
	var withheld []string
	grant := func(names []string) (bits uint64) {
		for _, name := range names {
			if number, ok := harmless[name]; ok && slices.Contains(sets.Bounding, name) {
				bits |= 1 << number
			} else {
				withheld = append(withheld, name)
			}
		}
		return bits
	}
	c := &procattr.Capabilities{Permitted: grant(sets.Permitted), Inheritable: grant(sets.Inheritable)}
	c.Effective, c.Ambient = grant(sets.Effective)&c.Permitted, grant(sets.Ambient)
	// The kernel allows an ambient capability only if it is permitted and
	// inheritable. Root keeps its capabilities over an exec without that.
	b.skipIf(c.Ambient&^(c.Permitted&c.Inheritable) != 0 && b.config.Process.User.UID != 0, "process.capabilities.ambient that are not inheritable")
	c.Ambient &= c.Permitted & c.Inheritable
	bounding := grant(sets.Bounding)
	for _, name := range slices.Sorted(maps.Keys(harmless)) {
		if bounding&(1<<harmless[name]) != 0 {
			b.Bounding = append(b.Bounding, name)
		}
	}
	b.Attributes.Capabilities = c
	slices.Sort(withheld)
	b.skipIf(len(withheld) > 0, "process.capabilities "+strings.Join(slices.Compact(withheld), ", "))
}
