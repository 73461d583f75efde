package scope

import (
	"os"
	"slices"
	"strings"
	"sync"
)

// throttleSlots lists the limit files of Payload that unthrottle will write. They
// are opened in advance, since a supervisor that has changed user cannot open them.
func (s *Scope) throttleSlots() (slots []slot) {
	for _, throttle := range []slot{{cpuMax, &s.Payload.cpuMax}, {ioMax, &s.Payload.ioMax}} {
		if slices.ContainsFunc(s.placement.plan.Settings, func(want setting) bool { return want.File == throttle.name && want.required() }) {
			slots = append(slots, slot{payloadName + "/" + throttle.name, throttle.file})
		}
	}
	return slots
}

func (s *Scope) pinThrottles() (err error) {
	for _, throttle := range s.throttleSlots() {
		if *throttle.file, err = s.Root.openFile(throttle.name, os.O_WRONLY); err != nil {
			return err
		}
	}
	return nil
}

// leafList holds the leaves that have a copy of a CPU or I/O ceiling, each with
// those files opened in advance like Payload's.
type leafList struct {
	mu     sync.Mutex
	leaves []*Cgroup
}

func (l *leafList) each(visit func(leaf *Cgroup)) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, leaf := range l.leaves {
		visit(leaf)
	}
}

// pinLeafThrottles lets unthrottle lift the copies in one of the payload's leaves.
func (c *Cgroup) pinLeafThrottles(name string, copies []setting) error {
	if !slices.ContainsFunc(copies, func(s setting) bool { return s.File == cpuMax || s.File == ioMax }) {
		return nil
	}
	leaf, err := c.Child(name)
	if err != nil {
		return err
	}
	// The leaf lacks the file of a controller that it was not given.
	leaf.cpuMax, _ = leaf.openFile(cpuMax, os.O_WRONLY)
	leaf.ioMax, _ = leaf.openFile(ioMax, os.O_WRONLY)
	list := c.throttledLeaves
	list.mu.Lock()
	defer list.mu.Unlock()
	list.leaves = append(list.leaves, leaf)
	return nil
}

// unthrottle lifts the CPU and I/O ceilings of a subtree that was killed. A
// process needs the CPU to exit, and cannot die while its I/O is held back.
// Errors are ignored, since the processes still die, only more slowly.
func (c *Cgroup) unthrottle() {
	if quota, _, _ := strings.Cut(c.text(cpuMax), " "); number(quota) != nil {
		_ = c.control(c.cpuMax, cpuMax, unlimited)
	}
	for line := range strings.Lines(c.text(ioMax)) {
		device, _, _ := strings.Cut(line, " ")
		_ = c.control(c.ioMax, ioMax, device+" rbps=max wbps=max riops=max wiops=max")
	}
	c.throttledLeaves.each((*Cgroup).unthrottle)
	if c.text(subtreeFile) != "" {
		_ = c.eachChild(func(_ string, child *Cgroup) error {
			child.unthrottle()
			return nil
		})
	}
}
