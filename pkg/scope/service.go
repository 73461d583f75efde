package scope

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

// This file keeps a scope inside the cgroup of the service that started the caller.
//
// systemd leaves the cgroups below a service alone while it runs, and removes only
// empty ones when it stops. But unless the service has Delegate=yes, systemd turns
// off the controllers in its cgroup.subtree_control at each reload, and starts
// ExecReload= in the service's own cgroup, which fails while any is on. So a scope
// in such a service gets no controllers, and therefore no limits.

// ownService is the service that started the caller. The zero value is none.
type ownService struct {
	// Name is the unit's name, or "" if a cgroup namespace hides it.
	Name string
	// Dir is the service's cgroup directory.
	Dir string
	// User says that the service belongs to a user's manager.
	User bool
	// Inside says that the scope goes under Dir. Delegated says that it may have
	// controllers there.
	Inside, Delegated bool
	// Obstacle is why the scope cannot go under Dir, and Remedy how it could.
	Obstacle, Remedy string
}

func (s *ownService) String() string {
	if s.Name == "" {
		return "this service"
	}
	return s.Name
}

// findOwnService returns the service whose Exec line the caller is, if the caller
// is still in its cgroup. PAMName=, for one, moves a process to a session's scope.
func findOwnService(caller location) ownService {
	if !manager.StartedThisProcess() {
		return ownService{}
	}
	found := ownService{User: manager.IsUserService()}
	for dir := caller.Dir; len(dir) > len(caller.Mount.Dir); dir = filepath.Dir(dir) {
		if name := strings.TrimPrefix(filepath.Base(dir), "_"); strings.HasSuffix(name, ".service") {
			found.Name, found.Dir = name, dir
			return found
		} else if strings.HasSuffix(name, ".scope") || strings.HasSuffix(name, ".slice") {
			return ownService{}
		}
	}
	// With ProtectControlGroups=private, the service's cgroup is the root of the mount.
	if id := os.Getenv("INVOCATION_ID"); id != "" && attribute(caller.Mount.Dir, "user.invocation_id") == id {
		found.Dir = caller.Mount.Dir
		return found
	}
	return ownService{}
}

// attribute reads a short extended attribute, or returns "".
func attribute(dir, name string) string {
	var value [64]byte
	n, err := unix.Getxattr(dir, name, value[:])
	if err != nil {
		return ""
	}
	return string(value[:n])
}

// enclosingService returns the service whose cgroup directly holds the outermost
// run around the given payload directory, if there is one.
func enclosingService(payload string) ownService {
	dir := payload
	for dir != "" && enclosingPayload(dir) == dir {
		dir = filepath.Dir(filepath.Dir(dir))
	}
	if name := filepath.Base(dir); strings.HasSuffix(name, ".service") {
		return ownService{Name: name, Dir: dir}
	}
	return ownService{}
}

// isMarkedDelegated looks for the attributes that systemd sets on a delegated
// cgroup. Older user managers set none.
func (s *ownService) isMarkedDelegated() bool {
	return attribute(s.Dir, "user.delegate") == "1" || attribute(s.Dir, "trusted.delegate") == "1"
}

// isDelegated reports whether the service has Delegate=yes.
func (s *ownService) isDelegated() bool {
	switch {
	case s.isMarkedDelegated():
		return true
	case !s.User:
		// The system manager gives a cgroup to a user only when it delegates it.
		var stat unix.Stat_t
		return unix.Stat(s.Dir, &stat) == nil && stat.Uid != 0 && int(stat.Uid) == os.Geteuid()
	case attribute(s.Dir, "user.invocation_id") != "":
		// A manager that sets this attribute would have set user.delegate too.
		return false
	}
	delegated, _ := manager.OwnServiceProperty[bool]("Delegate")
	return delegated
}

// considerService looks for the caller's service, and places the scope inside it
// unless the options ask for another place.
func (p *Placement) considerService(o Options) error {
	service := &p.plan.Service
	switch *service = findOwnService(p.plan.Caller); {
	case service.Dir == "":
	case o.Parent != "":
		service.Obstacle, service.Remedy = "of "+fault.CgroupParent.String(), "drop "+fault.CgroupParent.String()
	case o.Backend != Auto:
		option := fault.Backend.Is(string(o.Backend))
		service.Obstacle, service.Remedy = "of "+option, "drop "+option
	default:
		return p.placeInService(o)
	}
	return nil
}

// placeInService completes the placement under the service's cgroup, if every
// option can be honoured there. Otherwise it notes the obstacle and changes
// nothing else.
func (p *Placement) placeInService(o Options) error {
	service := &p.plan.Service
	service.Delegated = service.isDelegated()
	if service.Obstacle, service.Remedy = p.optionThatNeedsUnit(o); service.Obstacle != "" {
		return nil
	}
	inside := *p
	inside.Backend, inside.plan.Service.Inside = Direct, true
	err := inside.placeDirectly(service.Dir)
	if err == nil {
		inside.Alone = inside.Alone && service.Delegated
		*p = inside
		return nil
	}
	refusal := fault.Explain(err)
	switch {
	case refusal.Code == report.CodeInUse:
		return err
	case errors.Is(err, ErrUnavailable) && !service.Delegated:
		service.Obstacle, service.Remedy = "its user may not make cgroups there", "add Delegate=yes to "+service.String()
	case errors.Is(err, ErrUnavailable):
		service.Obstacle, service.Remedy = refusal.Cause, "let "+service.String()+" write to its cgroup"
	default:
		service.Obstacle, service.Remedy = refusal.Cause, "set the limit on "+service.String()+" instead"
	}
	return nil
}

// optionThatNeedsUnit names an option that cannot be honoured inside the service,
// and says what to do instead. Both are "" if there is none.
func (p *Placement) optionThatNeedsUnit(o Options) (obstacle, remedy string) {
	service := &p.plan.Service
	setOnService := "set that on " + service.String() + " instead"
	if o.Manager != "" && (o.Manager == User) != service.User || o.Manager == System && os.Geteuid() != 0 {
		option := fault.Manager.Is(string(o.Manager))
		return option + " asks for a unit of that manager", "drop " + option
	}
	if option := p.unitRequirement(o); option.Label != "" {
		return option.Label + " needs a unit of its own", setOnService
	}
	// Inside the service, a weight would have no other unit to count against.
	if i := slices.IndexFunc(p.plan.Settings, func(s setting) bool { return s.onRoot() && s.required() }); i >= 0 {
		return p.plan.Settings[i].requirement().Label + " needs a unit of its own", setOnService
	}
	if limit := firstRequirement(p.plan.Settings); limit.Label != "" && !service.Delegated {
		return limit.Label + " needs controllers, which the service does not delegate", "add Delegate=yes to " + service.String()
	}
	return "", ""
}

// withServiceRemedy adds to a refusal for want of a cgroup how the service could
// provide one.
func (s *ownService) withServiceRemedy(err error) error {
	if missing, ok := errors.AsType[*unavailableError](err); ok && s.Remedy != "" && !strings.Contains(missing.remedy, s.Remedy) {
		return unavailable(missing.cause, s.Remedy+", or "+missing.remedy)
	}
	return err
}

// checkUnitInSight refuses a unit for a service that has a cgroup namespace of its
// own. The unit would lie outside that namespace, where nothing can be opened.
func (s *ownService) checkUnitInSight() error {
	if s.Dir == "" || s.Name != "" {
		return nil
	}
	return fault.New(report.CodeUnavailable, fault.None,
		"the run needs a unit outside this service, because "+s.Obstacle+", but ProtectControlGroups= hides such units",
		s.Remedy+", or set ProtectControlGroups=no")
}

// checkMountWritable refuses a cgroup file system that the caller sees read-only.
// systemd would still make a unit, but nothing could be made or killed in it.
func (p *Placement) checkMountWritable() error {
	readOnly := func(dir string) bool {
		var stat unix.Statfs_t
		return unix.Statfs(dir, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
	}
	if !readOnly(p.plan.Caller.Dir) || !readOnly(p.managerDirectory()) {
		return nil
	}
	return unavailable(p.plan.Caller.Mount.Dir+" is mounted read-only here, as in a service with ProtectControlGroups=yes or strict",
		"set ProtectControlGroups=no")
}
