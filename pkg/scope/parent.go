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

	"github.com/cgrun/cgrun/internal/fault"
)

// callerLeaf is where a parent's only process moves, so that the parent may
// hand out controllers.
const callerLeaf = "cgrun-caller"

// parentMutex keeps one goroutine from moving the process back to the parent while
// another counts on the parent's controllers.
var parentMutex sync.Mutex

// parentChanges is what must change in a parent before it can serve the limits.
type parentChanges struct {
	// needed are the controllers to enable for limits, and wanted are those to
	// enable for accounting.
	needed, wanted []string
	// leave says that the caller must first move out of the parent.
	leave bool
}

// outerLevels counts the scopes, payloads and steps of outer runs that lie directly
// above the parent. They hold no process, and pass controllers down on demand.
func (p *Placement) outerLevels() int {
	levels := 0
	for dir := p.plan.ParentDir; enclosingPayload(dir) == dir; dir, levels = filepath.Dir(dir), levels+1 {
		if filepath.Base(dir) == payloadName {
			dir, levels = filepath.Dir(dir), levels+1
		}
	}
	return max(levels-1, 0)
}

// inspectParent works out what prepareParent must do, and changes nothing.
func (p *Placement) inspectParent(parent *Cgroup) (parentChanges, error) {
	service := &p.plan.Service
	if service.Inside && !service.Delegated {
		return parentChanges{}, nil
	}
	available, err := parent.controllers(controllersFile)
	if err != nil {
		return parentChanges{}, err
	}
	offered := available
	if levels := p.outerLevels(); levels > 0 {
		if offered, err = parent.controllers(strings.Repeat("../", levels) + controllersFile); err != nil {
			return parentChanges{}, err
		}
	}
	if err := p.checkControllers(offered); err != nil || len(offered) == 0 {
		return parentChanges{}, err
	}
	enabled, err := parent.controllers(subtreeFile)
	if err != nil {
		return parentChanges{}, err
	}
	found := parentChanges{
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
	alone := slices.Equal(members, []int{os.Getpid()})
	// A service delegates its cgroup for this purpose, so accounting is reason enough.
	if alone && service.Inside {
		found.leave = true
		return found, nil
	}
	// A cgroup with processes cannot hand out controllers, unless it is the root of
	// the hierarchy. The root is the only cgroup that has no cgroup.type file.
	if _, err := parent.read("cgroup.type"); len(found.needed) == 0 || errors.Is(err, unix.ENOENT) {
		return parentChanges{needed: found.needed}, nil
	}
	if found.leave = alone; !alone {
		return parentChanges{}, firstRequirementOn(p.plan.Settings, found.needed[0]).cannotEnforce(
			fmt.Sprintf("cgroup %s holds other processes, so it cannot hand out the %s controller", parent.path, found.needed[0]),
			"make cgrun its only process (exec it), or give a "+fault.CgroupParent.String()+" that holds none")
	}
	return found, nil
}

// prepareParent has the parent hand out the controllers that the scope needs.
func (s *Scope) prepareParent(parent *Cgroup) error {
	p := &s.placement
	found, err := p.inspectParent(parent)
	if err != nil {
		return err
	}
	s.leftParent = p.hasLeftParent()
	if found.leave {
		s.leftParent = true
		if err := leaveParent(parent); err != nil {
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

func (p *Placement) hasLeftParent() bool {
	return p.plan.Caller.Dir == filepath.Join(p.plan.ParentDir, callerLeaf)
}

// mayLeaveParent reports whether a limit, of this scope or of one beside it, would
// have the caller move out of the parent.
func (p *Placement) mayLeaveParent(parent *Cgroup) bool {
	if p.plan.Caller.Dir != p.plan.ParentDir || parent.text(controllersFile) == "" {
		return false
	}
	members, _ := parent.members()
	return slices.Equal(members, []int{os.Getpid()})
}

// leaveParent moves the calling process into a leaf below the parent.
func leaveParent(parent *Cgroup) error {
	leaf, err := parent.makeChild(callerLeaf)
	if errors.Is(err, unix.EEXIST) {
		leaf, err = parent.Child(callerLeaf)
	}
	if err != nil {
		return err
	}
	return errors.Join(leaf.Enter(), leaf.Close())
}

// returnToParent undoes leaveParent once the caller is all that is left, so that
// the parent can take processes again. Until then the leaf is harmless.
func (p *Placement) returnToParent() {
	parentMutex.Lock()
	defer parentMutex.Unlock()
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
