package manager

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	service     = "org.freedesktop.systemd1"
	managerPath = "/org/freedesktop/systemd1"
	unitPrefix  = managerPath + "/unit/"
	jobRemoved  = "JobRemoved"

	// cancelWait bounds withdrawing a job whose own deadline has passed.
	cancelWait = 250 * time.Millisecond
)

// ErrUnitExists says that a unit's name is taken.
var ErrUnitExists = errors.New("the unit exists")

// Property is a setting of a transient unit.
type Property struct {
	Name  string
	Value dbus.Variant
}

// NewProperty makes a Property whose D-Bus type follows from T.
func NewProperty[T any](name string, value T) Property {
	return Property{name, dbus.MakeVariant(value)}
}

func (c *Conn) get(ctx context.Context, object dbus.ObjectPath, kind, property string) Call {
	return c.send(ctx, object, "org.freedesktop.DBus.Properties.Get", service+"."+kind, property)
}

// DefaultTasksMax asks for the uint64 that a unit's TasksMax defaults to.
func (c *Conn) DefaultTasksMax(ctx context.Context) Call {
	return c.get(ctx, managerPath, "Manager", "DefaultTasksMax")
}

// InvocationID asks for the []byte that identifies the caller's own unit.
func (c *Conn) InvocationID(ctx context.Context) Call {
	return c.get(ctx, unitPrefix+"self", "Unit", "InvocationID")
}

// NotFound reports whether the manager says that it has no definition of a unit.
func (c *Conn) NotFound(ctx context.Context, unit string) bool {
	var object dbus.ObjectPath
	var state string
	return c.send(ctx, managerPath, service+".Manager.LoadUnit", unit).Result(ctx, &object) == nil &&
		c.get(ctx, object, "Unit", "LoadState").Result(ctx, &state) == nil && state == "not-found"
}

// Start starts a transient unit and waits for its job.
func (c *Conn) Start(ctx context.Context, unit string, properties []Property) error {
	return c.start(ctx, unit, "fail", properties)
}

// StartAlone is like Start, but neither starts nor waits for the units that the
// new one depends on.
func (c *Conn) StartAlone(ctx context.Context, unit string, properties []Property) error {
	return c.start(ctx, unit, "ignore-dependencies", properties)
}

func (c *Conn) start(ctx context.Context, unit, mode string, properties []Property) error {
	var auxiliary []struct {
		Name       string
		Properties []Property
	}
	return c.awaitStart(ctx, c.send(ctx, managerPath, service+".Manager.StartTransientUnit", unit, mode, properties, auxiliary))
}

// EnsureStarted starts a unit that the manager knows already, or joins a start
// that is under way, and waits for the job. It changes nothing of a unit that
// has started.
func (c *Conn) EnsureStarted(ctx context.Context, unit string) error {
	return c.awaitStart(ctx, c.send(ctx, managerPath, service+".Manager.StartUnit", unit, "fail"))
}

// EnsureStartedAlone is like EnsureStarted, but ignores the unit's dependencies.
func (c *Conn) EnsureStartedAlone(ctx context.Context, unit string) error {
	return c.awaitStart(ctx, c.send(ctx, managerPath, service+".Manager.StartUnit", unit, "ignore-dependencies"))
}

func (c *Conn) awaitStart(ctx context.Context, request Call) error {
	var job dbus.ObjectPath
	err := request.Result(ctx, &job)
	if named(err, service+".UnitExists") {
		return ErrUnitExists
	}
	if err == nil {
		err = c.awaitJob(ctx, job)
	}
	if err != nil && ctx.Err() != nil {
		// A job left queued would later move whoever has the caller's PID.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
		defer cancel()
		if job != "" || request.Result(ctx, &job) == nil {
			c.Cancel(ctx, job)
		}
	}
	return err
}

// Stop stops the unit that has this invocation ID, if it still exists, and
// waits for the job. Unlike a name, the ID cannot come to mean another unit.
func (c *Conn) Stop(ctx context.Context, invocationID string) error {
	if err := checkInvocationID(invocationID); err != nil {
		return err
	}
	var job dbus.ObjectPath
	err := c.send(ctx, dbus.ObjectPath(unitPrefix+invocationID), service+".Unit.Stop", "replace").Result(ctx, &job)
	if unknown(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return c.awaitJob(ctx, job)
}

// Abandon cancels the RuntimeMax timer of the scope that has this invocation ID. The scope
// stays active for as long as it has processes.
func (c *Conn) Abandon(ctx context.Context, invocationID string) error {
	if err := checkInvocationID(invocationID); err != nil {
		return err
	}
	return c.send(ctx, dbus.ObjectPath(unitPrefix+invocationID), service+".Scope.Abandon").Result(ctx)
}

func checkInvocationID(invocationID string) error {
	if id, err := hex.DecodeString(invocationID); err != nil || len(id) != 16 {
		return fmt.Errorf("%q is not an invocation ID", invocationID)
	}
	return nil
}

// Scope is one moment's state of a scope unit.
type Scope struct {
	Documentation []string
	// InvocationID and ControlGroup are empty until the unit has started.
	InvocationID, ControlGroup string
	// Job is "/" if none is queued.
	Job dbus.ObjectPath
}

// Describe returns nil if no unit has the name.
func (c *Conn) Describe(ctx context.Context, unit string) (*Scope, error) {
	var object dbus.ObjectPath
	var all map[string]dbus.Variant
	err := c.send(ctx, managerPath, service+".Manager.GetUnit", unit).Result(ctx, &object)
	if err == nil {
		err = c.send(ctx, object, "org.freedesktop.DBus.Properties.GetAll", "").Result(ctx, &all)
	}
	if unknown(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var scope Scope
	var id []byte
	var job struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	err = dbus.Store([]any{all["Documentation"], all["ControlGroup"], all["InvocationID"], all["Job"]},
		&scope.Documentation, &scope.ControlGroup, &id, &job)
	scope.InvocationID, scope.Job = hex.EncodeToString(id), job.Path
	return &scope, err
}

// Cancel withdraws a job, if it is still queued.
func (c *Conn) Cancel(ctx context.Context, job dbus.ObjectPath) {
	_ = c.send(ctx, job, service+".Job.Cancel").Result(ctx)
}

func (c *Conn) awaitJob(ctx context.Context, job dbus.ObjectPath) error {
	if err := c.receiveUntil(ctx, func() bool { return c.jobs[job] != "" }); err != nil {
		return fmt.Errorf("wait for its job: %w", err)
	}
	if result := c.jobs[job]; result != "done" {
		return fmt.Errorf("its job ended as %q", result)
	}
	return nil
}

func named(err error, name string) bool {
	refusal, ok := errors.AsType[dbus.Error](err)
	return ok && refusal.Name == name
}

func unknown(err error) bool {
	return named(err, service+".NoSuchUnit") || named(err, service+".NoUnitForInvocationID") ||
		named(err, "org.freedesktop.DBus.Error.UnknownObject")
}
