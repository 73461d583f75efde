package scope

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cpuBurst = "cpu.max.burst"

// NewLeaf makes a leaf under Payload, for the caller to close.
//
// The leaf gets copies of the ceilings, because runtimes such as Java size
// themselves from the files of their own cgroup. A command that raises the copies
// gains nothing, since Payload keeps the originals.
func (s *Scope) NewLeaf(name string) (*Cgroup, error) {
	copies := s.placement.plan.LeafSettings
	if len(copies) > 0 {
		if err := s.vacatePayload(); err != nil {
			return nil, err
		}
	}
	return s.Payload.makeLeaf(name, copies)
}

func (c *Cgroup) makeLeaf(name string, copies []setting) (*Cgroup, error) {
	// A controller that is not enabled here only means that a copy is missing.
	_ = c.enable(nil, controllersFor(copies))
	leaf, err := c.makeChild(name)
	if errors.Is(err, unix.ENOMEM) && len(copies) > 0 {
		// The kernel charges the parent for the leaf's memory counters.
		return nil, setting{File: memoryMax}.requirement().cannotEnforce("it is too small to hold the command's cgroup", "raise it")
	}
	if err != nil {
		return nil, err
	}
	if err := errors.Join(leaf.writeCopies(copies), c.pinLeafThrottles(name, copies)); err != nil {
		return nil, errors.Join(err, leaf.Remove(), leaf.Close())
	}
	return leaf, nil
}

// ShowsCeilings reports whether NewLeaf will have any ceiling to copy: one of the
// scope's own, or one that the caller's cgroup has and that also binds the scope.
func (p Placement) ShowsCeilings() bool {
	return slices.ContainsFunc(p.plan.LeafSettings, setting.ceiling)
}

func (c *Cgroup) writeCopies(copies []setting) error {
	for _, s := range copies {
		for line := range strings.SplitSeq(s.Value, "\n") {
			if err := c.write(s.File, line); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
	return nil
}

func controllersFor(settings []setting) (controllers []string) {
	for _, s := range settings {
		if !slices.Contains(controllers, s.controller()) {
			controllers = append(controllers, s.controller())
		}
	}
	return controllers
}

// ceiling reports whether the setting puts an upper bound on what a command uses.
func (s setting) ceiling() bool {
	return s.required() && (strings.HasSuffix(s.File, ".max") || strings.HasSuffix(s.File, ".high") ||
		s.File == cpusetCPUs || s.File == cpusetMems)
}

// leafSettings picks what each leaf gets, in the order to write it, from the
// scope's own settings and the ceilings that it inherits. It picks nothing for a
// scope without ceilings, since each controller makes a leaf slower to create.
func leafSettings(own []setting, inherited values) []setting {
	all, copies := values{}, values{}
	for _, s := range own {
		all[s.File] = s.Value
		if s.ceiling() {
			copies[s.File] = s.Value
		}
	}
	for _, file := range []string{memoryMax, memoryHigh} {
		if limit := number(inherited[file]); limit != nil && (copies[file] == "" || *limit < bytesOf(copies[file])) {
			copies[file] = inherited[file]
		}
	}
	if inherited.processors() < copies.processors() {
		copies[cpuMax], all[cpuBurst] = inherited[cpuMax], inherited[cpuBurst]
	}
	// A copy of the quota without its burst would take the burst away.
	if copies[cpuMax] != "" && all[cpuBurst] != "" {
		copies[cpuBurst] = all[cpuBurst]
	}
	// Where one OOM kill does not end the whole payload, the leaves need the memory
	// controller even without a ceiling. systemd-oomd then chooses among leaves that
	// have it, and would otherwise find only the supervisor's.
	if all[oomGroup] != "1" {
		copies[oomGroup] = "0"
	}
	// A leaf with that controller must repeat the OOM policy, which the kernel looks
	// for only at or below the ceiling that was reached, and the protections.
	if slices.Contains(controllersFor(copies.settings()), "memory") {
		for _, file := range []string{oomGroup, memoryLow, memoryMin} {
			if all[file] != "" {
				copies[file] = all[file]
			}
		}
	}
	return copies.settings()
}

func (v values) settings() (settings []setting) {
	for _, file := range slices.Sorted(maps.Keys(v)) {
		settings = append(settings, setting{File: file, Value: v[file]})
	}
	return settings
}

// processors is the CPU quota as a number of processors, or infinity if there is none.
func (v values) processors() float64 {
	quota, period := v.quota()
	if quota < 0 {
		return math.Inf(1)
	}
	return float64(quota) / float64(period)
}

// inheritedCeilings reads the ceilings that the command would have found in its
// own cgroup without a scope, if they still bind it. They do on the Direct back
// end, whose scope lies below them, and in a unit that has copied a service's.
func (p *Placement) inheritedCeilings() values {
	dir := p.plan.ParentDir
	switch {
	case p.leftService():
		dir = p.plan.Service.Dir
	case p.Backend != Direct:
		return nil
	case p.Nested:
		// The caller's leaf has the copies of every run around it.
		dir = p.plan.Caller.Dir
	}
	c, err := openCgroup(dir, "")
	if err != nil {
		return nil
	}
	defer func() { _ = c.Close() }()
	return values{memoryMax: c.text(memoryMax), memoryHigh: c.text(memoryHigh), cpuMax: c.text(cpuMax), cpuBurst: c.text(cpuBurst)}
}

// eachLeaf visits the leaves of a payload or a step, if they have controllers and so count
// some events themselves. It passes over steps and the scopes of nested runs. For any other
// cgroup it does nothing.
func (c *Cgroup) eachLeaf(visit func(leaf *Cgroup)) {
	if !c.holdsLeaves() || c.text(subtreeFile) == "" {
		return
	}
	_ = c.eachChild(func(name string, child *Cgroup) error {
		if !strings.HasSuffix(name, ".scope") && !isStepName(name) {
			visit(child)
		}
		return nil
	})
}
