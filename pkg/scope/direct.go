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
)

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
	if _, err := os.Lstat(p.Dir()); err == nil {
		return nameInUse(p.Unit)
	}
	moving.Lock()
	defer moving.Unlock()
	p.Alone = p.hasVacated() || p.mayVacate(parent)
	if len(neededControllers(p.plan.Settings)) == 0 {
		return nil
	}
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
