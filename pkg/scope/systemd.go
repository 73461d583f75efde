package scope

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
)

const (
	// managerWait bounds a talk with systemd if the context does not sooner.
	// It is D-Bus's customary timeout.
	managerWait = 25 * time.Second
	// infinity is systemd's value for no limit.
	infinity       = uint64(math.MaxUint64)
	maxDescription = 1024
)

func systemdIsInit() bool { return unix.Access("/run/systemd/system/", unix.F_OK) == nil }

func (p *Placement) placeUnit(o Options) (err error) {
	uid := os.Geteuid()
	plan := &p.plan
	plan.User = o.Manager == User || o.Manager == "" && uid != 0
	if plan.Socket, err = managerSocket(plan.User, uid); err != nil {
		return err
	}
	if plan.Slice, err = o.sliceName(plan.Caller.Path, plan.User); err != nil {
		return err
	}
	if len(o.Description) > maxDescription {
		return fmt.Errorf("the description has %d bytes; the most is %d", len(o.Description), maxDescription)
	}
	// D-Bus carries only UTF-8, and a program's name need not be.
	plan.Description = strings.Map(func(r rune) rune { return max(r, ' ') }, cmp.Or(o.Description, "cgrun"))
	plan.SendSIGHUP, plan.RuntimeMax, plan.StopTimeout = o.SendSIGHUP, o.RuntimeMax, o.StopTimeout
	if name := firstFilter(plan.Properties); name != "" && plan.User {
		return refuse(name+" does nothing under a user manager", "run as root (sudo cgrun --uid "+strconv.Itoa(uid)+"), or use --sandbox")
	}
	if len(neededControllers(plan.Settings)) == 0 {
		return nil
	}
	// An early answer from the usual place. Enrol asks the scope itself.
	dir, _ := plan.Caller.Mount.directory(fmt.Sprintf("/user.slice/user-%d.slice/user@%[1]d.service", uid))
	if _, err := os.Stat(dir); err != nil || !plan.User {
		dir = plan.Caller.Mount.Dir
	}
	return p.checkControllers(controllersOf(dir))
}

// managerSocket finds a manager's private socket. XDG_RUNTIME_DIR is only a
// hint: sudo drops it, and su keeps the previous user's.
func managerSocket(user bool, uid int) (string, error) {
	if !systemdIsInit() {
		return "", refuse("systemd is not this host's init", "use --backend cgroup")
	}
	if !user && uid != 0 {
		return "", refuse("--system needs root: nobody else can kill a scope of the system manager",
			fmt.Sprintf("use --user, or sudo cgrun --uid %d", uid))
	}
	runtimeDirs := []string{"/run"}
	if user {
		runtimeDirs = []string{os.Getenv("XDG_RUNTIME_DIR"), "/run/user/" + strconv.Itoa(uid)}
	}
	var socket string
	for _, dir := range runtimeDirs {
		socket = filepath.Join(dir, "systemd/private")
		var stat unix.Stat_t
		if filepath.IsAbs(dir) && unix.Stat(socket, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK && int(stat.Uid) == uid {
			return socket, nil
		}
	}
	return "", noManager(user, "there is no "+socket)
}

func noManager(user bool, detail string) error {
	if !user {
		return unavailable("cannot reach the system manager: "+detail, "use --backend cgroup")
	}
	uid := strconv.Itoa(os.Geteuid())
	return unavailable("user "+uid+" has no systemd user manager running: "+detail,
		`log in through pam_systemd, or run "sudo loginctl enable-linger `+uid+`", or use "sudo cgrun --uid `+uid+`"`)
}

// Enrol has systemd make the scope around the calling process, which ends up
// in Supervisor, and writes the limits. The unit lasts until its last process
// exits, so after a failure the caller should exit; see Settle.
func (p Placement) Enrol(ctx context.Context) (*Scope, error) {
	if p.Backend != Systemd {
		return nil, fmt.Errorf("scope: Enrol on back end %q", p.Backend)
	}
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	defer cancel()
	s := &Scope{placement: p}
	if err := s.enrol(ctx); err != nil {
		_ = s.Close()
		return nil, insist(err, p.plan.Demand)
	}
	return s, nil
}

func (s *Scope) enrol(ctx context.Context) error {
	p := &s.placement
	conn, err := manager.Dial(ctx, p.plan.Socket)
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		return noManager(p.plan.User, err.Error())
	} else if err != nil {
		return p.notStarted(err)
	}
	defer func() { _ = conn.Close() }()
	properties, err := p.transientProperties()
	if err != nil {
		return err
	}
	defaultTasks := conn.DefaultTasksMax(ctx)
	if err := conn.Start(ctx, p.Unit, properties); err != nil {
		return p.notStarted(err)
	}
	invocation := conn.InvocationID(ctx)
	if s.Root, err = p.openOwnUnit(); err != nil {
		return err
	}
	var tasks uint64
	if err := defaultTasks.Result(ctx, &tasks); err != nil {
		return p.notStarted(err)
	}
	p.defaultTasks(tasks)
	if err := s.furnish(true); err != nil {
		return err
	}
	if err := s.verifyFilters(); err != nil {
		return err
	}
	var id []byte
	if err := invocation.Result(ctx, &id); err != nil {
		return p.notStarted(err)
	}
	s.InvocationID = hex.EncodeToString(id)
	return nil
}

func (p *Placement) notStarted(err error) error {
	if errors.Is(err, manager.ErrUnitExists) {
		return nameInUse(p.Unit)
	}
	journal := "journalctl"
	if p.plan.User {
		journal += " --user"
	}
	return refuse(fmt.Sprintf("systemd did not start %s: %v", p.Unit, err), `see "`+journal+` -e"`)
}

// defaultTasks moves systemd's default ceiling on tasks from the unit, where a
// fork bomb would starve the supervisor of threads, to the payload.
func (p *Placement) defaultTasks(tasks uint64) {
	if tasks <= maxPIDs && !slices.ContainsFunc(p.plan.Settings, func(s setting) bool { return s.File == pidsMax }) {
		p.plan.Settings = append(slices.Clip(p.plan.Settings),
			setting{File: pidsMax, Value: strconv.FormatUint(tasks, 10), Default: true})
	}
}

// openOwnUnit confirms that systemd moved the caller, and opens the cgroup.
func (p *Placement) openOwnUnit() (*Cgroup, error) {
	own, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	dir, shown := p.plan.Caller.Mount.directory(own)
	// systemd puts "_" before a name that could clash with a cgroup's file.
	if name := path.Base(own); !shown || name != p.Unit && name != "_"+p.Unit {
		return nil, refuse(fmt.Sprintf("systemd started %s, but this process is in cgroup %s, not in sight of it", p.Unit, own),
			"run cgrun in the manager's cgroup namespace, or use --backend cgroup")
	}
	root, err := openCgroup(dir, own)
	if err != nil {
		return nil, err
	}
	if members, err := root.members(); !slices.Contains(members, os.Getpid()) {
		return nil, errors.Join(fmt.Errorf("%s does not list this process", dir), err, root.Close())
	}
	return root, nil
}

func (s *Scope) removeUnit(ctx context.Context) error {
	// systemd collects a unit in the turn of its loop that removes the cgroup,
	// before it takes another request.
	now, err := s.Root.state()
	if err != nil || now.removed {
		return err
	}
	if now.populated {
		return s.Root.failed("remove", "", unix.EBUSY)
	}
	// It would notice by itself, but the kernel may tell it 10 ms late. And it
	// leaves cgroups behind whose permissions were taken away.
	_ = s.Root.removeChildren()
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	defer cancel()
	conn, err := manager.Dial(ctx, s.placement.plan.Socket)
	if err == nil {
		err = errors.Join(conn.Stop(ctx, s.InvocationID), conn.Close())
	}
	if err != nil && !s.Root.removed() {
		return fmt.Errorf("stop the empty unit %s: %w", s.placement.Unit, err)
	}
	return nil
}

// Settle waits until systemd has collected whatever a failed Enrol left. Call
// it once the process that tried has exited. It changes nothing, and returns
// at once if the name belongs to a unit that has processes.
func (p Placement) Settle(ctx context.Context) error {
	if p.Backend != Systemd {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, managerWait)
	defer cancel()
	conn, err := manager.Dial(ctx, p.plan.Socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for {
		cgroupPath, loaded, err := conn.ControlGroup(ctx, p.Unit)
		if err != nil || !loaded || cgroupPath == "" {
			return err
		}
		dir, _ := p.plan.Caller.Mount.directory(cgroupPath)
		if events, _ := os.ReadFile(filepath.Join(dir, eventsFile)); strings.Contains(string(events), "populated 1") {
			return nil
		}
		time.Sleep(notifySpacing / 4)
	}
}
