package scope

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	supervisorName = "supervisor"
	payloadName    = "payload"
)

// Scope is the tree of cgroups of one run.
type Scope struct {
	// Root is the parent of Supervisor and Payload. It has the weights.
	Root *Cgroup
	// Supervisor is the leaf for the process that watches the payload. No
	// ceiling applies to it.
	Supervisor *Cgroup
	// Payload has the ceilings and the accounting. Its processes are in the
	// leaves that NewLeaf makes.
	Payload *Cgroup
	// InvocationID is the unit's, in hexadecimal, or "" if there is no unit.
	InvocationID string

	placement Placement
	// leftParent says that Create moved this process out of the parent.
	leftParent bool
	changes    treeChanges
}

// createChildren makes the rest of the tree under Root and writes the limits. If
// the caller is in Root, it must pass enter, which moves it to Supervisor.
func (s *Scope) createChildren(enter bool) (err error) {
	if err := s.Root.pin(); errors.Is(err, unix.ENOENT) && !s.Root.removed() {
		return unavailable("this kernel has no cgroup.kill", "use Linux 5.14 or later")
	} else if err != nil {
		return err
	}
	// The lock belongs to the open file, so it lasts until every process that
	// was handed the scope has closed it or died. It is how others tell a scope
	// that is being removed from one that was abandoned.
	if err := unix.FcntlFlock(s.Root.kill.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return s.Root.failed("lock", killFile, err)
	}
	if s.Supervisor, err = s.Root.makeChild(supervisorName); err != nil {
		return err
	}
	s.Supervisor.hideFromOOMD()
	if enter {
		if err := s.Supervisor.Enter(); err != nil {
			return err
		}
	}
	if err := s.enableControllers(); err != nil {
		return err
	}
	if s.Payload, err = s.Root.makeChild(payloadName); err != nil {
		return err
	}
	s.Payload.throttledLeaves = new(leafList)
	if err := s.Payload.pin(); err != nil {
		return err
	}
	if err := s.applySettings(); err != nil {
		return err
	}
	return s.pinThrottles()
}

// Leave moves the caller out of a scope of the Direct back end, so that it can
// Remove it: to the creator's cgroup, or else to the scope's parent. It does
// nothing in a unit, which systemd removes when the last process exits.
func (s *Scope) Leave() (err error) {
	if s.placement.Backend != Direct {
		return nil
	}
	plan := s.placement.plan
	for _, dir := range []string{plan.Caller.Dir, filepath.Join(plan.ParentDir, callerLeaf), plan.ParentDir} {
		var outside *Cgroup
		if outside, err = openCgroup(dir, ""); err == nil {
			if err = errors.Join(outside.Enter(), outside.Close()); err == nil {
				break
			}
		}
	}
	return err
}

// Remove removes the scope with every cgroup in it, and returns once its name
// is free. It kills nothing: while a process is left, the error wraps EBUSY.
func (s *Scope) Remove(ctx context.Context) error {
	if s.placement.Backend == Systemd {
		return s.removeUnit(ctx)
	}
	err := s.Root.Remove()
	if s.leftParent {
		s.placement.returnToParent()
	}
	return err
}

// Close releases the descriptors and leaves the scope as it is.
func (s *Scope) Close() error {
	return errors.Join(s.Root.Close(), s.Supervisor.Close(), s.Payload.Close())
}

// Handover describes an exported Scope.
type Handover struct {
	Placement    Placement
	Dir, Path    string
	InvocationID string
}

// Export returns what Import needs in another process. The files stay the
// Scope's to close.
func (s *Scope) Export() (Handover, []*os.File) {
	var files []*os.File
	for _, slot := range s.slots() {
		files = append(files, *slot.file)
	}
	return Handover{s.placement, s.Root.dir.Name(), s.Root.path, s.InvocationID}, files
}

// Import rebuilds an exported Scope. It closes the files, even if it fails.
func Import(h Handover, files []*os.File) (*Scope, error) {
	defer func() { _ = closeAll(files...) }()
	s := &Scope{
		Root:         &Cgroup{path: h.Path},
		Supervisor:   &Cgroup{path: path.Join(h.Path, supervisorName)},
		Payload:      &Cgroup{path: path.Join(h.Path, payloadName), throttledLeaves: new(leafList)},
		InvocationID: h.InvocationID,
		placement:    h.Placement,
	}
	slots := s.slots()
	if len(files) != len(slots) || slices.Contains(files, nil) {
		return nil, fmt.Errorf("import scope %s: got %d descriptors, want %d", h.Path, len(files), len(slots))
	}
	for i, slot := range slots {
		// A file cannot be renamed, and errors should name the cgroup.
		fd, err := unix.FcntlInt(files[i].Fd(), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			_ = s.Close()
			return nil, fmt.Errorf("import scope %s: %w", h.Path, err)
		}
		*slot.file = os.NewFile(uintptr(fd), filepath.Join(h.Dir, slot.name))
	}
	return s, nil
}

// slot is one of a scope's descriptors, with its name below the root.
type slot struct {
	name string
	file **os.File
}

func (s *Scope) slots() []slot {
	pinned := func(dir string, c *Cgroup) []slot {
		return []slot{
			{dir, &c.dir},
			{path.Join(dir, eventsFile), &c.events},
			{path.Join(dir, killFile), &c.kill},
			{path.Join(dir, freezeFile), &c.freeze},
		}
	}
	return slices.Concat(pinned("", s.Root), pinned(payloadName, s.Payload), []slot{{supervisorName, &s.Supervisor.dir}}, s.throttleSlots())
}
