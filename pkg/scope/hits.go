package scope

// ceilingHits counts what happened at a cgroup's ceilings. A nil field is not
// counted on this host.
type ceilingHits struct {
	// throttledTime is in microseconds.
	throttledTime, throttledPeriods *int64
	high, oomEvents, oomKills       *int64
	refusedForks                    *int64
	oomdKills                       int64
}

// ceilingHits takes the text of the cgroup's cpu.stat, and reads the rest.
//
// The kernel counts an event at the cgroup whose limit was reached. In a payload
// that may be a leaf, with its copy of the limit, so the leaves' counts are merged in.
func (c *Cgroup) ceilingHits(cpuStat string) ceilingHits {
	events, local := c.text(memoryEvents), c.text(memoryEventsLocal)
	hits := ceilingHits{
		throttledTime:    counter(cpuStat, "throttled_usec"),
		throttledPeriods: counter(cpuStat, "nr_throttled"),
		high:             counter(events, "high"),
		oomEvents:        counter(local, "oom"),
		oomKills:         counter(events, "oom_kill"),
		refusedForks:     counter(c.text("pids.events"), "max"),
		oomdKills:        c.oomdKills(),
	}
	var leaves struct{ high, oomEvents, oomKills, refusedForks int64 }
	c.eachLeaf(func(leaf *Cgroup) {
		// Both levels often throttle at the same time, so a sum would count twice.
		leafCPU := leaf.text("cpu.stat")
		raise(hits.throttledTime, orZero(counter(leafCPU, "throttled_usec")))
		raise(hits.throttledPeriods, orZero(counter(leafCPU, "nr_throttled")))
		leafLocal := leaf.text(memoryEventsLocal)
		leaves.high += orZero(counter(leafLocal, "high"))
		leaves.oomEvents += orZero(counter(leafLocal, "oom"))
		leaves.oomKills += orZero(counter(leaf.text(memoryEvents), "oom_kill"))
		leaves.refusedForks += orZero(counter(leaf.text("pids.events"), "max"))
		hits.oomdKills += leaf.oomdKills()
	})
	raise(hits.oomEvents, orZero(hits.oomEvents)+leaves.oomEvents)

	// The events files usually include what happened below. They do not if the file
	// system is mounted with memory_localevents or pids_localevents, and neither
	// does pids.events before Linux 6.11, which added pids.events.local.
	raise(hits.oomKills, orZero(counter(local, "oom_kill"))+leaves.oomKills)
	if leaves.refusedForks > 0 {
		own := counter(c.text("pids.events.local"), "max")
		if own == nil {
			own = hits.refusedForks
		}
		raise(hits.refusedForks, orZero(own)+leaves.refusedForks)
	}
	if hits.high != nil {
		ownHigh := orZero(counter(local, "high"))
		raise(hits.high, ownHigh+leaves.high)
		// One allocation over the soft ceiling is counted at both levels.
		*hits.high -= min(ownHigh, leaves.high)
	}
	return hits
}

// raise makes a count at least n, unless the host does not keep that count.
func raise(count *int64, n int64) {
	if count != nil {
		*count = max(*count, n)
	}
}
