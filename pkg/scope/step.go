package scope

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	stepPrefix  = "step-"
	commandName = "command"
	// initName is the leaf for a sandbox's own processes. They are born in the payload
	// itself, so that the sandbox's cgroup namespace has all of its leaves and steps.
	initName = "init"
)

// Step is the cgroups of one step: a further command in a live scope. The embedded
// Cgroup has the step's ceilings and accounting, and no process of its own. Steps and
// scopes that the step starts go below it too.
type Step struct {
	*Cgroup
	// Command is the leaf for the step's command. It has copies of the ceilings.
	Command *Cgroup

	scope  *Scope
	number int
	parent *Step
	// own are the step's settings, and copies what Command got, for a step below this one
	// to inherit.
	own, copies []setting
}

// treeChanges orders the changes that several goroutines make to one scope's upper cgroups.
type treeChanges struct {
	// ceilings is held by Update, and for reading by whoever adds or drops a step.
	ceilings sync.RWMutex

	mu sync.Mutex
	// steps are those that have not been closed, by number.
	steps map[int]*Step
	// available are the root's controllers, once read, and enabled are those that the
	// payload has been told to pass on to steps.
	available, enabled []string
	// loans counts the callers of Admit who need an ancestor's cgroup.procs.
	loans int
}

// NewStep makes the cgroups of the step with that number, below parent or, if that is
// nil, the payload. It reads the limits back, and refuses one that is not in force. The
// caller removes and closes the step. Any number of calls may run at once.
func (s *Scope) NewStep(number int, parent *Step, limits Limits) (_ *Step, err error) {
	settings, err := limits.settings()
	if err != nil {
		return nil, fault.Tag(report.CodeInvalid, fault.Resources, err)
	}
	if len(limits.Resources.Devices) > 0 {
		return nil, fault.New(report.CodeCannotEnforce, fault.Resources, "a step cannot have device rules", "give them to the run")
	}
	s.changes.ceilings.RLock()
	defer s.changes.ceilings.RUnlock()
	above, inherited := s.Payload, s.placement.plan.LeafSettings
	if parent != nil {
		above, inherited = parent.Cgroup, parent.copies
	}
	step := &Step{scope: s, number: number, parent: parent, own: settings, copies: leafSettings(settings, valuesOf(inherited))}
	if err := s.enableForStep(parent, settings, controllersFor(step.copies)); err != nil {
		return nil, err
	}
	if step.Cgroup, err = above.makeChild(stepPrefix + strconv.Itoa(number)); err != nil {
		return nil, err
	}
	if err := step.createLeaf(settings); err != nil {
		return nil, errors.Join(err, step.Remove(), step.Command.Close(), step.Cgroup.Close())
	}
	s.changes.mu.Lock()
	defer s.changes.mu.Unlock()
	if s.changes.steps == nil {
		s.changes.steps = map[int]*Step{}
	}
	s.changes.steps[number] = step
	return step, nil
}

func valuesOf(settings []setting) values {
	v := values{}
	for _, s := range settings {
		v[s.File] = s.Value
	}
	return v
}

// enableForStep passes down the controllers that a step's settings need. Where the host
// has them it also passes down wanted, and memory and pids for accounting.
func (s *Scope) enableForStep(parent *Step, settings []setting, wanted []string) error {
	changes := &s.changes
	changes.mu.Lock()
	defer changes.mu.Unlock()
	if changes.available == nil {
		available, err := s.Root.controllers(controllersFile)
		if err != nil {
			return err
		}
		changes.available = append([]string{}, available...)
	}
	placement := s.placement
	placement.plan.Settings = settings
	if err := placement.checkControllers(changes.available); err != nil {
		return err
	}
	wanted = append(wanted, "memory", "pids")
	needed, wanted := neededControllers(settings), without(wanted, without(wanted, changes.available))
	further := without(slices.Concat(needed, wanted), changes.enabled)
	if len(further) == 0 && parent == nil {
		return nil
	}
	if len(further) > 0 {
		if err := s.vacatePayload(); err != nil {
			return err
		}
	}
	var chain []*Cgroup
	for step := parent; step != nil; step = step.parent {
		chain = append(chain, step.Cgroup)
	}
	chain = append(chain, s.Payload, s.Root)
	for _, c := range slices.Backward(chain) {
		if err := c.enable(needed, wanted); err != nil {
			return err
		}
	}
	changes.enabled = append(changes.enabled, further...)
	return nil
}

// vacatePayload moves a sandbox's own processes from the payload to a leaf, because a
// cgroup that holds processes cannot pass controllers on. A move can take 10 ms, so it is
// put off until that is needed. The kernel takes only numbers for it. They were read just
// before, and are those of bwrap and the init, which last as long as the sandbox does.
func (s *Scope) vacatePayload() error {
	pids, err := s.Payload.members()
	if err != nil || len(pids) == 0 {
		return err
	}
	leaf, err := s.Payload.makeChild(initName)
	if errors.Is(err, unix.EEXIST) {
		leaf, err = s.Payload.Child(initName)
	}
	if err != nil {
		return err
	}
	defer func() { _ = leaf.Close() }()
	// The list is read again after each move, so that no number is older than one move.
	for range 2 * len(pids) {
		if pids, err = s.Payload.members(); err != nil || len(pids) == 0 || pids[0] == 0 {
			return err
		}
		if err := leaf.write(procsFile, strconv.Itoa(pids[0])); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func (step *Step) createLeaf(settings []setting) (err error) {
	if err := step.pin(); err != nil {
		return err
	}
	for _, want := range settings {
		if err := want.apply(step.Cgroup); err != nil {
			return err
		}
		if want.required() {
			if err := want.explain(want.verify(step.Cgroup)); err != nil {
				return err
			}
		}
	}
	step.throttledLeaves = new(leafList)
	step.Command, err = step.makeLeaf(commandName, step.copies)
	return err
}

// Close releases the descriptors and leaves the cgroups as they are.
func (step *Step) Close() error {
	changes := &step.scope.changes
	changes.ceilings.RLock()
	defer changes.ceilings.RUnlock()
	changes.mu.Lock()
	delete(changes.steps, step.number)
	changes.mu.Unlock()
	return errors.Join(step.Command.Close(), step.Cgroup.Close())
}

// Admit lets a process of the user uid start a child in leaf, until revoke is called. The
// kernel wants write access to cgroup.procs there and in the nearest cgroup above both
// processes, which is the payload if the parent is inside it, and otherwise the root.
// No limit file is given away. The caller must be root.
func (s *Scope) Admit(leaf *Cgroup, uid int, parentInPayload bool) (revoke func(), err error) {
	ancestor, changes := s.Root, &s.changes
	if parentInPayload {
		ancestor = s.Payload
	}
	give := func(c *Cgroup, uid int) error {
		return c.failed("chown", procsFile, unix.Fchownat(c.fd(), procsFile, uid, -1, unix.AT_SYMLINK_NOFOLLOW))
	}
	revoke = func() {
		changes.mu.Lock()
		defer changes.mu.Unlock()
		_ = give(leaf, os.Geteuid())
		if changes.loans--; changes.loans == 0 {
			_ = give(ancestor, os.Geteuid())
		}
	}
	changes.mu.Lock()
	changes.loans++
	err = errors.Join(give(leaf, uid), give(ancestor, uid))
	changes.mu.Unlock()
	if err != nil {
		revoke()
		return nil, err
	}
	return revoke, nil
}

// PIDsOutsideSteps is PIDs for a payload or a step, without the steps below it. It also
// leaves out a sandbox's own processes, among which are the subreapers of its steps. Those
// are in the payload itself, or have been moved to a leaf of their own.
func (c *Cgroup) PIDsOutsideSteps() ([]int, error) { return c.pidsOfCommands(false) }

// PIDsWithSteps is PIDsOutsideSteps, together with the processes of the steps.
func (c *Cgroup) PIDsWithSteps() ([]int, error) { return c.pidsOfCommands(true) }

func (c *Cgroup) pidsOfCommands(withSteps bool) (pids []int, err error) {
	err = c.eachChild(func(name string, child *Cgroup) error {
		if isStepName(name) && !withSteps || name == initName {
			return nil
		}
		below, err := child.PIDs()
		pids = append(pids, below...)
		return err
	})
	slices.Sort(pids)
	return pids, err
}

func isStepName(name string) bool {
	number, ok := strings.CutPrefix(name, stepPrefix)
	_, err := strconv.ParseUint(number, 10, 63)
	return ok && err == nil
}

// holdsLeaves reports whether c is a payload or a step, whose processes are in leaves.
func (c *Cgroup) holdsLeaves() bool {
	name := path.Base(c.path)
	return name == payloadName || isStepName(name)
}
