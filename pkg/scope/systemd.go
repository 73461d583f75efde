package scope

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// managerWait bounds a talk with systemd if the context does not sooner.
	// It is D-Bus's customary timeout.
	managerWait = 25 * time.Second
	// userAbsence is how long a user's manager may take to re-execute itself.
	userAbsence = 5 * time.Second
	// infinity is systemd's value for no limit.
	infinity       = uint64(math.MaxUint64)
	maxDescription = 1024
)

// placeUnit completes a placement on the Systemd back end.
func (p *Placement) placeUnit(o Options) (err error) {
	uid := os.Geteuid()
	plan := &p.plan
	plan.User = o.Manager == User || o.Manager == "" && uid != 0
	if err := cmp.Or(p.checkMountWritable(), plan.Service.checkUnitInSight()); err != nil {
		return err
	}
	if plan.Socket, err = managerSocket(plan.User, uid); err != nil {
		return plan.Service.withServiceRemedy(err)
	}
	// The manager's own scope has no unit file, so systemd would not report this
	// name as taken. It would give that scope the run's properties and timer.
	if p.Unit == "init.scope" {
		return nameInUse(p.Unit)
	}
	if plan.Slice, err = o.sliceName(plan.Caller.Path, plan.User); err != nil {
		return fault.Tag(report.CodeInvalid, fault.Slice, err)
	}
	if len(o.Description) > maxDescription {
		return fault.Invalid(fault.Description, "the description has %d bytes; the most is %d", len(o.Description), maxDescription)
	}
	plan.Description = unitDescription(o.Description)
	plan.Mark = fmt.Sprintf("%s%016x", manager.MarkPrefix, rand.Uint64())
	plan.SendSIGHUP, plan.RuntimeMax, plan.StopTimeout = o.SendSIGHUP, o.RuntimeMax, o.StopTimeout
	if name := firstFilter(plan.Properties); name != "" && plan.User {
		return fault.New(report.CodeCannotEnforce, fault.Properties, name+" does nothing under a user manager",
			runAsRoot(uid)+", or use "+fault.Sandbox.String())
	}
	if p.leftService() {
		p.followService()
	}
	if len(neededControllers(plan.Settings)) == 0 {
		return nil
	}
	// Refuse early if the manager's usual cgroup lacks a controller. Enrol checks
	// again, in the scope itself.
	return p.checkControllers(controllersOf(p.managerDirectory()))
}

// managerDirectory is where the manager's own cgroup usually is.
func (p *Placement) managerDirectory() string {
	mount := p.plan.Caller.Mount
	dir, _ := mount.directory(fmt.Sprintf("/user.slice/user-%d.slice/user@%[1]d.service", os.Geteuid()))
	if _, err := os.Stat(dir); err != nil || !p.plan.User {
		return mount.Dir
	}
	return dir
}

// managerSocket finds a manager's private socket. XDG_RUNTIME_DIR is only a
// hint: sudo drops it, and su keeps the previous user's.
func managerSocket(user bool, uid int) (string, error) {
	if !manager.IsInit() {
		return "", fault.New(report.CodeUnavailable, fault.Backend, "systemd is not this host's init", useDirect())
	}
	if !user && uid != 0 {
		return "", fault.New(report.CodePermission, fault.Manager,
			fault.Manager.Is(string(System))+" needs root: nobody else can kill a scope of the system manager",
			"use "+fault.Manager.Is(string(User))+", or "+runAsRoot(uid))
	}
	runtimeDirs := []string{"/run"}
	if user {
		runtimeDirs = []string{os.Getenv("XDG_RUNTIME_DIR"), "/run/user/" + strconv.Itoa(uid)}
	}
	var socket string
	for _, dir := range runtimeDirs {
		socket = filepath.Join(dir, "systemd/private")
		if filepath.IsAbs(dir) && isSocketOf(uid, socket) {
			return socket, nil
		}
	}
	if user && manager.UserStarting(uid) {
		return socket, nil // Enrol waits for it.
	}
	return "", noManager(user, "there is no "+socket)
}

func isSocketOf(uid int, name string) bool {
	var stat unix.Stat_t
	return unix.Stat(name, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK && int(stat.Uid) == uid
}

// awaitUserManager waits for the socket of a user's manager that is starting. No
// event announces it, since its directory may not be mounted yet.
func (p *Placement) awaitUserManager(ctx context.Context) error {
	for uid := os.Geteuid(); p.plan.User && !isSocketOf(uid, p.plan.Socket) && manager.UserStarting(uid); {
		select {
		case <-ctx.Done():
			return noManager(true, "there is no "+p.plan.Socket)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// useDirect is the remedy of doing without systemd.
func useDirect() string { return "use " + fault.Backend.Is(string(Direct)) }

// runAsRoot is the remedy of having root run the command on a user's behalf.
func runAsRoot(uid int) string { return "run with sudo and " + fault.User.Is(strconv.Itoa(uid)) }

func noManager(user bool, detail string) error {
	if !user {
		return unavailable("cannot reach the system manager: "+detail, useDirect())
	}
	uid := strconv.Itoa(os.Geteuid())
	instead := runAsRoot(os.Geteuid())
	if uid == "0" {
		instead = "drop " + fault.Manager.Is(string(User))
	}
	remedy := `log in through pam_systemd, or run "sudo loginctl enable-linger ` + uid + `"`
	if manager.UserExpected(os.Geteuid()) {
		detail += ", although the user is logged in or lingers"
		remedy = `if it is still starting, try again; otherwise run "sudo systemctl start user@` + uid + `.service"`
	}
	return unavailable("user "+uid+" has no systemd user manager running: "+detail, remedy+", or "+instead)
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
	defer keepAffinity()()
	s := &Scope{placement: p}
	if err := s.enrol(ctx); err != nil {
		_ = s.Close()
		return nil, forbidWaiver(err, p.plan.Required)
	}
	return s, nil
}

func (s *Scope) enrol(ctx context.Context) error {
	p := &s.placement
	if err := p.awaitUserManager(ctx); err != nil {
		return err
	}
	properties, err := p.transientProperties()
	if err != nil {
		return err
	}
	var asked bool
	var setUpErr error
	var id []byte
	err = p.talk(ctx, func(conn *manager.Conn) error {
		if s.Root == nil {
			repeated := asked
			asked = true
			if err := p.startUnit(ctx, conn, properties, repeated); err != nil {
				return err
			}
		}
		// Ask now, so that the manager answers while the tree is being made.
		invocation := conn.InvocationID(ctx)
		if s.Root == nil {
			if setUpErr = s.setUpUnit(); setUpErr != nil {
				return setUpErr
			}
		}
		p.findMissingUnits(ctx, conn)
		return invocation.Result(ctx, &id)
	})
	switch {
	case setUpErr != nil:
		return setUpErr
	case manager.Absent(err):
		return p.plan.Service.withServiceRemedy(noManager(p.plan.User, err.Error()))
	case err != nil:
		return p.notStarted(err)
	}
	s.InvocationID = hex.EncodeToString(id)
	return nil
}

// talk runs an exchange with the manager, and waits for one that is restarting.
// It waits less for a user's manager, which may have exited and left its socket.
// The system's manager always comes back.
func (p *Placement) talk(ctx context.Context, exchange func(*manager.Conn) error) error {
	absence := managerWait
	if p.plan.User {
		absence = userAbsence
	}
	return manager.Talk(ctx, p.plan.Socket, absence, exchange)
}

// startUnit asks for the unit and waits until it has started. repeated says that
// an earlier request, on a connection since lost, may have reached the manager.
func (p *Placement) startUnit(ctx context.Context, conn *manager.Conn, properties []manager.Property, repeated bool) error {
	defaultTasks := conn.DefaultTasksMax(ctx)
	var err error
	if p.canBindToService() {
		err = p.startBound(ctx, conn, properties)
	} else {
		err = conn.Start(ctx, p.Unit, properties)
	}
	if repeated && errors.Is(err, manager.ErrUnitExists) {
		err = p.rejoinStart(ctx, conn)
	}
	if err != nil {
		return err
	}
	var tasks uint64
	if err = defaultTasks.Result(ctx, &tasks); err == nil {
		p.moveDefaultTasksMax(tasks)
	}
	return err
}

// rejoinStart waits for a start that was asked for on a connection since lost.
func (p *Placement) rejoinStart(ctx context.Context, conn *manager.Conn) error {
	if p.canBindToService() {
		// An ordinary start would also start the service that the unit is bound to.
		return conn.EnsureStartedAlone(ctx, p.Unit)
	}
	return conn.EnsureStarted(ctx, p.Unit)
}

func (s *Scope) setUpUnit() (err error) {
	if s.Root, err = s.placement.openOwnUnit(); err != nil {
		return err
	}
	if err := s.createChildren(true); err != nil {
		return err
	}
	return s.verifyFilters()
}

func (p *Placement) notStarted(err error) error {
	if errors.Is(err, manager.ErrUnitExists) {
		return nameInUse(p.Unit)
	}
	// A user's manager may not move a process from outside its own cgroups, as from a
	// login session. It asks the system manager to, over the system bus.
	const systemBus = "/run/dbus/system_bus_socket"
	if p.plan.User && !strings.Contains(p.plan.Caller.Path, "/user@") && !isSocketOf(0, systemBus) {
		return unavailable("your user manager cannot take this process out of its login session without the system's D-Bus daemon: there is no "+systemBus,
			`install dbus and run "sudo systemctl start dbus.service", or `+runAsRoot(os.Geteuid()))
	}
	journal := "journalctl"
	if p.plan.User {
		journal += " --user"
	}
	code := report.CodeFailed
	if errors.Is(err, context.DeadlineExceeded) {
		code = report.CodeTimedOut
	}
	return fault.New(code, fault.None, fmt.Sprintf("systemd did not start %s: %v", p.Unit, err), `see "`+journal+` -e"`)
}

// moveDefaultTasksMax moves systemd's default ceiling on tasks from the unit, where a
// fork bomb would starve the supervisor of threads, to the payload.
func (p *Placement) moveDefaultTasksMax(tasks uint64) {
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
		return nil, fault.New(report.CodeUnavailable, fault.Backend, fmt.Sprintf("systemd started %s, but this process is in cgroup %s, not in sight of it", p.Unit, own),
			"run cgrun in the manager's cgroup namespace, or "+useDirect())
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
