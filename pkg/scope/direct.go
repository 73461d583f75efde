package scope

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// placeDirectly completes a placement on the Direct back end.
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
			"give another "+fault.CgroupParent.String())
	}
	if _, err := os.Lstat(p.Dir()); err == nil {
		return nameInUse(p.Unit)
	}
	parentMutex.Lock()
	defer parentMutex.Unlock()
	p.Alone = p.hasLeftParent() || p.mayLeaveParent(parent)
	if len(neededControllers(p.plan.Settings)) == 0 {
		return nil
	}
	_, err = p.inspectParent(parent)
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
				return fault.New(report.CodeInvalid, fault.CgroupParent, fmt.Sprintf("%s %q is not a cgroup v2 directory", fault.CgroupParent, given),
					"make one under "+caller.Mount.Dir)
			}
		}
		if _, inside := beneath(p.plan.Enclosing, dir); p.Nested && !inside {
			return fault.New(report.CodeInvalid, fault.CgroupParent, fmt.Sprintf("%s %q is outside the run that this one is in", fault.CgroupParent, given),
				"drop it, or name a cgroup under "+p.plan.Enclosing)
		}
	case p.Nested && len(p.plan.Enclosing) >= len(caller.Mount.Dir):
		// The length test fails for a payload above the caller's cgroup namespace,
		// which cannot be reached. The caller's own cgroup then serves as the
		// parent, since it is inside that payload too.
		dir = p.plan.Enclosing
	case filepath.Base(dir) == callerLeaf:
		dir = filepath.Dir(dir)
	}
	p.plan.ParentDir, p.plan.ParentPath = dir, pathOf([]mount{caller.Mount}, dir)
	return nil
}

// checkAccess checks that the caller may make cgroups in the parent and start
// processes in them. For the latter, the kernel requires write access to
// cgroup.procs of the common ancestor of the caller's cgroup and the new one.
func (p *Placement) checkAccess() error {
	names := []string{p.plan.ParentDir}
	for dir := p.plan.ParentDir; ; dir = filepath.Dir(dir) {
		if _, common := beneath(dir, p.plan.Caller.Dir); common {
			names = append(names, filepath.Join(dir, procsFile))
			break
		}
	}
	for _, name := range names {
		// If the two cgroups are in different mounts, the ancestor has no path.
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
		} else if s.leftParent {
			p.returnToParent()
		}
		_ = s.Close()
		return nil, forbidWaiver(err, p.plan.Required)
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
	parentMutex.Lock()
	defer parentMutex.Unlock()
	if err := s.prepareParent(parent); err != nil {
		return err
	}
	switch s.Root, err = parent.makeScopeRoot(p.Unit); {
	case errors.Is(err, unix.EEXIST):
		return nameInUse(p.Unit)
	case errors.Is(err, unix.EAGAIN):
		return fault.New(report.CodeUnavailable, fault.None, "cannot make a cgroup in "+parent.path+": there are too many, or they go too deep",
			`run "cgrun gc", or raise cgroup.max.descendants or cgroup.max.depth`)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return p.unwritable(err)
	case err != nil:
		return err
	}
	return s.createChildren(false)
}
