package scope

import (
	"fmt"
	"slices"
	"strings"
)

// controllers reads a list of controllers.
func (c *Cgroup) controllers(file string) ([]string, error) {
	text, err := c.read(file)
	return strings.Fields(text), err
}

// toggle turns controllers on ("+") or off ("-"), all or none.
func (c *Cgroup) toggle(file, sign string, controllers []string) error {
	if len(controllers) == 0 {
		return nil
	}
	return c.write(file, sign+strings.Join(controllers, " "+sign))
}

// enable gives controllers to c's children. It fails only for a needed one. The
// kernel may refuse a wanted one, such as cpu where a real-time task runs.
func (c *Cgroup) enable(needed, wanted []string) error {
	wanted = without(wanted, needed)
	if c.toggle(subtreeFile, "+", slices.Concat(needed, wanted)) == nil {
		return nil
	}
	for _, controller := range wanted {
		_ = c.toggle(subtreeFile, "+", []string{controller})
	}
	return c.toggle(subtreeFile, "+", needed)
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(name string) bool { return slices.Contains(unwanted, name) })
}

// accountingControllers picks those that Usage reads. The others are enabled
// only for a limit: before Linux 6.2, cpuset resets a process's CPU affinity.
func accountingControllers(available []string) []string {
	return without(available, without(available, []string{"cpu", "io", "memory", "pids"}))
}

func neededControllers(settings []setting) (needed []string) {
	for _, s := range settings {
		if s.required() && !slices.Contains(needed, s.controller()) {
			needed = append(needed, s.controller())
		}
	}
	return needed
}

// enableControllers gives Payload its controllers. Payload passes none on
// until a nested run asks, so that the groups below it are cheap to make.
func (s *Scope) enableControllers() error {
	available, err := s.Root.controllers(controllersFile)
	if err != nil {
		return err
	}
	if err := s.placement.checkControllers(available); err != nil {
		return err
	}
	return s.Root.enable(neededControllers(s.placement.plan.Settings), accountingControllers(available))
}

// checkControllers refuses a limit that the host would silently ignore.
func (p *Placement) checkControllers(available []string) error {
	missing := without(neededControllers(p.plan.Settings), available)
	if len(missing) == 0 {
		return nil
	}
	controller := missing[0]
	holder := "cgroup " + p.plan.ParentPath
	remedy := fmt.Sprintf("write +%s to cgroup.subtree_control of each cgroup above it", controller)
	if p.Nested {
		holder = "the run that this one is in"
		remedy = "give the outermost run a limit of that kind too"
	}
	if p.Backend == Systemd {
		holder = "the system manager"
	}
	switch {
	case !slices.Contains(p.hostControllers(), controller):
		remedy = "this host's cgroup v2 hierarchy lacks it: boot with systemd.unified_cgroup_hierarchy=1, or delegate it to this container"
	case p.plan.User || p.Nested && strings.Contains(p.plan.ParentPath, "/user@"):
		remedy = `as root, put "[Service]" and "Delegate=cpu cpuset io memory pids" in ` +
			"/etc/systemd/system/user@.service.d/cgrun-delegate.conf, run systemctl daemon-reload and restart your user manager"
	}
	if service := enclosingService(p.plan.Enclosing); service.Dir != "" && fileText(service.Dir+"/"+subtreeFile) == "" &&
		slices.Contains(p.hostControllers(), controller) {
		remedy = "add Delegate=yes to " + service.String()
	}
	if p.plan.User {
		holder = "your user manager"
	}
	return firstRequirementOn(p.plan.Settings, controller).cannotEnforce(holder+" has no "+controller+" controller", remedy)
}

func (p *Placement) hostControllers() []string {
	return controllersOf(p.plan.Caller.Mount.Dir)
}

// controllersOf lists the controllers of a cgroup directory, or nil if it cannot
// be read.
func controllersOf(dir string) []string {
	c, err := openCgroup(dir, "")
	if err != nil {
		return nil
	}
	defer func() { _ = c.Close() }()
	available, _ := c.controllers(controllersFile)
	return available
}
