package scope

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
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

func (p *Placement) placeDirectly(given string) error {
	if err := p.chooseParent(given); err != nil {
		return err
	}
	parent, err := openCgroup(p.plan.ParentDir, p.plan.ParentPath)
	if err != nil {
		return p.unwritable(err)
	}
	defer func() { _ = parent.Close() }()
	if err := p.checkAccess(); err != nil {
		return p.unwritable(err)
	}
	if kind, err := parent.read("cgroup.type"); err == nil && kind != "domain" {
		return unavailable(fmt.Sprintf("cgroup %s is %q, so cgroups below it can hold no process", parent.path, kind),
			"give another --cgroup-parent")
	}
	if _, err := os.Lstat(filepath.Join(p.plan.ParentDir, p.Unit)); err == nil {
		return nameInUse(p.Unit)
	}
	if len(neededControllers(p.plan.Settings)) == 0 {
		return nil
	}
	moving.Lock()
	defer moving.Unlock()
	_, err = p.surveyParent(parent)
	return err
}

func (p *Placement) chooseParent(given string) error {
	caller := p.plan.Caller
	dir := caller.Dir
	switch {
	case given != "":
		var err error
		if dir, err = cgroupDirectory(given); err != nil {
			fromRoot, shown := caller.Mount.directory(path.Join("/", given))
			if dir, err = cgroupDirectory(fromRoot); err != nil || !shown {
				return refuse(fmt.Sprintf("--cgroup-parent %q is not a cgroup v2 directory", given),
					"make one under "+caller.Mount.Dir)
			}
		}
		if _, inside := beneath(p.plan.Enclosing, dir); p.Nested && !inside {
			return refuse(fmt.Sprintf("--cgroup-parent %q is outside the run that this one is in", given),
				"drop it, or name a cgroup under "+p.plan.Enclosing)
		}
	case p.Nested && len(p.plan.Enclosing) >= len(caller.Mount.Dir):
		// A payload above the caller's cgroup namespace is out of its reach,
		// but then its own cgroup is inside that payload too.
		dir = p.plan.Enclosing
	case filepath.Base(dir) == callerLeaf:
		dir = filepath.Dir(dir)
	}
	p.plan.ParentDir, p.plan.ParentPath = dir, pathOf([]mount{caller.Mount}, dir)
	return nil
}

// checkAccess applies the kernel's rule that starting a process in a cgroup
// takes write access to cgroup.procs of the common ancestor with its creator's.
func (p *Placement) checkAccess() error {
	names := []string{p.plan.ParentDir}
	for dir := p.plan.ParentDir; ; dir = filepath.Dir(dir) {
		if _, common := beneath(dir, p.plan.Caller.Dir); common {
			names = append(names, filepath.Join(dir, procsFile))
			break
		}
	}
	for _, name := range names {
		// With the two in different mounts, the ancestor is not in sight.
		if err := unix.Faccessat(unix.AT_FDCWD, name, unix.W_OK, unix.AT_EACCESS); err != nil && !errors.Is(err, unix.ENOENT) {
			return &fs.PathError{Op: "write", Path: name, Err: err}
		}
	}
	return nil
}

func (p *Placement) unwritable(err error) error {
	if p.Nested {
		return unavailable("cannot make a cgroup inside the run that this one is in: "+err.Error(),
			"set limits on the outer run")
	}
	return unavailable("cannot make a cgroup: "+err.Error(),
		"run as root with cgroup2 mounted read-write, or from within a cgroup that is delegated to you")
}

// Create makes the scope on the Direct back end, with its limits. The caller
// stays outside it. If it fails, nothing is left.
//
// A cgroup that holds processes cannot hand out controllers. If limits need
// one and the caller is the parent's only process, as a container's PID 1 is,
// the caller moves to a leaf beside the scope until Remove.
func (p Placement) Create() (*Scope, error) {
	if p.Backend != Direct {
		return nil, fmt.Errorf("scope: Create on back end %q", p.Backend)
	}
	s := &Scope{placement: p}
	if err := s.create(); err != nil {
		if s.Root != nil {
			_ = s.Remove(context.Background())
		} else if s.vacated {
			p.reoccupyParent()
		}
		_ = s.Close()
		return nil, insist(err, p.plan.Demand)
	}
	return s, nil
}

func (s *Scope) create() error {
	p := &s.placement
	parent, err := openCgroup(p.plan.ParentDir, p.plan.ParentPath)
	if err != nil {
		return p.unwritable(err)
	}
	defer func() { _ = parent.Close() }()
	moving.Lock()
	defer moving.Unlock()
	if err := s.prepareParent(parent); err != nil {
		return err
	}
	switch s.Root, err = parent.makeChild(p.Unit); {
	case errors.Is(err, unix.EEXIST):
		return nameInUse(p.Unit)
	case errors.Is(err, unix.EAGAIN):
		return refuse("cannot make a cgroup in "+parent.path+": there are too many, or they go too deep",
			`run "cgrun gc", or raise cgroup.max.descendants or cgroup.max.depth`)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return p.unwritable(err)
	case err != nil:
		return err
	}
	return s.furnish(false)
}

// survey is what a parent lacks to serve the limits.
type survey struct {
	// needed and wanted are controllers to enable: for limits, for accounting.
	needed, wanted []string
	// vacate says that the caller must first move out.
	vacate bool
}

func (p *Placement) surveyParent(parent *Cgroup) (survey, error) {
	available, err := parent.controllers(controllersFile)
	if err != nil {
		return survey{}, err
	}
	offered := available
	if p.plan.ParentDir == p.plan.Enclosing {
		// The outer scope enables further controllers on demand.
		if offered, err = parent.controllers("../" + controllersFile); err != nil {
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
	s.vacated = filepath.Base(p.plan.Caller.Dir) == callerLeaf && filepath.Dir(p.plan.Caller.Dir) == p.plan.ParentDir
	if found.vacate {
		s.vacated = true
		if err := vacate(parent); err != nil {
			return err
		}
	}
	if p.plan.ParentDir == p.plan.Enclosing {
		if err := parent.toggle("../"+subtreeFile, "+", found.needed); err != nil {
			return err
		}
	}
	return parent.enable(found.needed, found.wanted)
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
