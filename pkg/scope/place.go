package scope

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/wire"
)

// Backend is who makes a scope.
type Backend string

// The back ends.
const (
	// Auto is Systemd where systemd is the init and no Parent is given.
	Auto Backend = ""
	// Systemd asks a service manager for a transient, delegated scope unit.
	Systemd Backend = "systemd"
	// Direct makes the cgroups under a writable cgroup v2 directory. Flags and
	// reports call it by its value.
	Direct Backend = "cgroup"
)

// Manager is a systemd instance. The zero value is System for root and User
// for anyone else.
type Manager string

// The managers.
const (
	User   Manager = "user"
	System Manager = "system"
)

// Options describe a scope. They are a plain value.
type Options struct {
	// ID names the scope cgrun-<ID>.scope. If empty, one is made up.
	ID string
	// Unit replaces that name. It gets ".scope" and escapes as systemd-run's does.
	Unit string
	// Description is the unit's, and goes to the journal.
	Description string
	// Slice is the unit's slice; with SliceInherit, one below the caller's.
	Slice        string
	SliceInherit bool
	// SendSIGHUP has systemd send HUP after TERM when it stops the unit.
	SendSIGHUP bool

	// Backend and Manager are overruled inside another scope's payload.
	Backend Backend
	Manager Manager
	// Parent is where the Direct back end makes the scope: a directory, or a
	// cgroup's path from the root. If empty, it is the caller's own cgroup.
	Parent string

	Limits Limits
	// Properties are the NAME=VALUE assignments that only a unit can hold, as
	// SetProperty collects them.
	Properties []string

	// RuntimeMax is when systemd stops the unit by itself; zero is never.
	// StopTimeout is its wait between TERM and KILL; zero is its default.
	RuntimeMax, StopTimeout time.Duration
}

// Placement is where a scope will be made, and how. It can be marshalled, and
// needs nothing of the environment of the process that carries it out.
type Placement struct {
	// Backend is never Auto.
	Backend Backend
	// Unit is the scope's name, on either back end.
	Unit string
	// Nested says that the scope goes under another scope's payload.
	Nested bool
	// Alone says that the caller is the only process of the parent, and must stay
	// so for the parent to hand out controllers; see Create.
	Alone bool

	plan plan
}

type plan struct {
	Caller   location
	Settings []setting
	// Demand names something that a run without a scope would ignore.
	Demand string

	// The Direct back end's parent, and the payload that it is nested in.
	ParentDir, ParentPath, Enclosing string

	// The Systemd back end's. Mark tells the unit from any other of its name.
	Mark                       string
	Socket, Description, Slice string
	User, SendSIGHUP           bool
	Properties                 []string
	RuntimeMax, StopTimeout    time.Duration
}

// Place decides where a scope goes and refuses what cannot work. It changes
// nothing. A refusal wraps a *report.Error, and may wrap ErrUnavailable.
func Place(o Options) (Placement, error) {
	if err := o.check(); err != nil {
		return Placement{}, err
	}
	var p Placement
	var err error
	if p.Unit, err = o.scopeName(); err != nil {
		return Placement{}, err
	}
	if p.plan.Settings, err = o.Limits.settings(); err != nil {
		return Placement{}, err
	}
	if p.plan.Properties, err = o.unitProperties(); err != nil {
		return Placement{}, err
	}
	p.plan.Demand = cmp.Or(demand(p.plan.Settings), p.unitDemand(o))
	if o.Parent != "" {
		p.plan.Demand = cmp.Or(p.plan.Demand, "--cgroup-parent")
	}
	if err := p.choose(o); err != nil {
		return Placement{}, insist(err, p.plan.Demand)
	}
	return p, nil
}

func (o Options) check() error {
	switch {
	case o.Backend != Auto && o.Backend != Systemd && o.Backend != Direct:
		return fmt.Errorf("unknown back end %q: want systemd or cgroup", o.Backend)
	case o.Manager != "" && o.Manager != User && o.Manager != System:
		return fmt.Errorf("unknown manager %q: want user or system", o.Manager)
	case o.Backend == Systemd && o.Parent != "":
		return refuse("--cgroup-parent does nothing on the systemd back end", "use --slice, or --backend cgroup")
	case o.RuntimeMax < 0 || o.StopTimeout < 0:
		return errors.New("a unit's timeouts cannot be negative")
	}
	return nil
}

// unitDemand names an option that only systemd can carry out, if any is set.
func (p *Placement) unitDemand(o Options) string {
	switch {
	case o.Slice != "":
		return "--slice"
	case o.SliceInherit && !p.Nested:
		return "--slice-inherit"
	case len(p.plan.Properties) > 0:
		name, _, _ := strings.Cut(p.plan.Properties[0], "=")
		return name
	}
	return ""
}

func (p *Placement) choose(o Options) (err error) {
	if p.plan.Caller, err = locate(); err != nil {
		return err
	}
	p.plan.Enclosing = enclosingPayload(p.plan.Caller.Dir)
	p.Nested = p.plan.Enclosing != ""
	if !p.Nested && (o.Backend == Systemd || o.Backend == Auto && o.Parent == "" && manager.IsInit()) {
		p.Backend = Systemd
		return p.placeUnit(o)
	}
	p.Backend = Direct
	switch option := p.unitDemand(o); {
	case option != "" && p.Nested:
		return refuse("cannot apply "+option+": a run inside another run stays under its payload and has no unit",
			"give it to the outer run")
	case option != "":
		return refuse("cannot apply "+option+": the cgroup back end makes no systemd unit",
			"drop it, or use the systemd back end")
	}
	return p.placeDirectly(o.Parent)
}

// enclosingPayload is the innermost payload directory at or above dir, or "".
func enclosingPayload(dir string) string {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		above := filepath.Dir(dir)
		if filepath.Base(dir) == payloadName && strings.HasSuffix(above, ".scope") {
			if _, err := os.Stat(filepath.Join(above, supervisorName)); err == nil {
				return dir
			}
		}
	}
	return ""
}

// Dir is the directory that Create makes, or "" on the Systemd back end.
func (p Placement) Dir() string {
	if p.Backend != Direct {
		return ""
	}
	return filepath.Join(p.plan.ParentDir, p.Unit)
}

// Settings are the values that the limits come to, by cgroup file.
func (p Placement) Settings() map[string]string {
	values := make(map[string]string)
	for _, s := range p.plan.Settings {
		if !s.Default {
			values[s.File] = s.Value
		}
	}
	return values
}

type placementWire struct {
	Backend       Backend
	Unit          string
	Nested, Alone bool
	Plan          plan
}

// MarshalBinary encodes p for another process of the same program.
func (p Placement) MarshalBinary() ([]byte, error) {
	return wire.Encode(placementWire{p.Backend, p.Unit, p.Nested, p.Alone, p.plan})
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (p *Placement) UnmarshalBinary(data []byte) error {
	decoded, err := wire.Decode[placementWire](data)
	*p = Placement{decoded.Backend, decoded.Unit, decoded.Nested, decoded.Alone, decoded.Plan}
	return err
}
