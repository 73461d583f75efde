package scope

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// callerLeaf is where a parent's only process moves, so that the parent may
// hand out controllers.
const callerLeaf = "cgrun-caller"

// moving keeps one goroutine from moving the process back to the parent while
// another counts on the parent's controllers.
var moving sync.Mutex

// survey is what a parent lacks to serve the limits.
type survey struct {
	// needed and wanted are controllers to enable: for limits, for accounting.
	needed, wanted []string
	// vacate says that the caller must first move out.
	vacate bool
}

// outerLevels counts the scopes and payloads of outer runs that lie directly
// above the parent. They hold no process, and pass controllers down on demand.
func (p *Placement) outerLevels() int {
	payloads := 0
	for dir := p.plan.ParentDir; enclosingPayload(dir) == dir; dir = filepath.Dir(filepath.Dir(dir)) {
		payloads++
	}
	return max(2*payloads-1, 0)
}

func (p *Placement) surveyParent(parent *Cgroup) (survey, error) {
	available, err := parent.controllers(controllersFile)
	if err != nil {
		return survey{}, err
	}
	offered := available
	if levels := p.outerLevels(); levels > 0 {
		if offered, err = parent.controllers(strings.Repeat("../", levels) + controllersFile); err != nil {
			return survey{}, err
		}
	}
	if err := p.checkControllers(offered); err != nil || len(offered) == 0 {
		return survey{}, err
	}
	enabled, err := parent.controllers(subtreeFile)
	if err != nil {
		return survey{}, err
	}
	found := survey{
		needed: without(neededControllers(p.plan.Settings), enabled),
		wanted: without(accountingControllers(available), enabled),
	}
	if len(found.needed)+len(found.wanted) == 0 {
		return found, nil
	}
	members, err := parent.members()
	if err != nil || len(members) == 0 {
		return found, err
	}
	// The kernel exempts the root of the hierarchy, which alone has no type.
	if _, err := parent.read("cgroup.type"); len(found.needed) == 0 || errors.Is(err, unix.ENOENT) {
		return survey{needed: found.needed}, nil
	}
	if found.vacate = slices.Equal(members, []int{os.Getpid()}); !found.vacate {
		return survey{}, refuse(
			fmt.Sprintf("cannot enforce %s: cgroup %s holds other processes, so it cannot hand out the %s controller",
				demandOn(p.plan.Settings, found.needed[0]), parent.path, found.needed[0]),
			"make cgrun its only process (exec it), or give a --cgroup-parent that holds none")
	}
	return found, nil
}

func (s *Scope) prepareParent(parent *Cgroup) error {
	p := &s.placement
	found, err := p.surveyParent(parent)
	if err != nil {
		return err
	}
	s.vacated = p.hasVacated()
	if found.vacate {
		s.vacated = true
		if err := vacate(parent); err != nil {
			return err
		}
	}
	for level := p.outerLevels(); level > 0; level-- {
		if err := parent.toggle(strings.Repeat("../", level)+subtreeFile, "+", found.needed); err != nil {
			return err
		}
	}
	return parent.enable(found.needed, found.wanted)
}

func (p *Placement) hasVacated() bool {
	return p.plan.Caller.Dir == filepath.Join(p.plan.ParentDir, callerLeaf)
}

// mayVacate reports whether a limit, of this scope or of one beside it, would
// have the caller move out of the parent.
func (p *Placement) mayVacate(parent *Cgroup) bool {
	if p.plan.Caller.Dir != p.plan.ParentDir || parent.text(controllersFile) == "" {
		return false
	}
	members, _ := parent.members()
	return slices.Equal(members, []int{os.Getpid()})
}

func vacate(parent *Cgroup) error {
	leaf, err := parent.makeChild(callerLeaf)
	if errors.Is(err, unix.EEXIST) {
		leaf, err = parent.Child(callerLeaf)
	}
	if err != nil {
		return err
	}
	return errors.Join(leaf.Enter(), leaf.Close())
}

// reoccupyParent undoes vacate once the caller is all that is left, so that
// the parent can take processes again. Until then the leaf is harmless.
func (p *Placement) reoccupyParent() {
	moving.Lock()
	defer moving.Unlock()
	parent, err := openCgroup(p.plan.ParentDir, p.plan.ParentPath)
	if err != nil {
		return
	}
	defer func() { _ = parent.Close() }()
	children, _ := parent.Children()
	pids, _ := parent.PIDs()
	enabled, _ := parent.read(subtreeFile)
	if slices.Equal(children, []string{callerLeaf}) && slices.Equal(pids, []int{os.Getpid()}) &&
		parent.toggle(subtreeFile, "-", strings.Fields(enabled)) == nil && parent.Enter() == nil {
		_ = parent.removeChildren()
	}
}
