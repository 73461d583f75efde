package scope

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
)

// Backend is who makes a scope.
type Backend string

// The back ends.
const (
	// Auto is Systemd where systemd is the init and no Parent is given.
	Auto Backend = ""
	// Systemd asks a service manager for a transient, delegated scope unit.
	Systemd Backend = "systemd"
	// Direct makes the cgroups under a writable cgroup v2 directory. Messages
	// and reports call it the "cgroup" back end.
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
	// InService matters only to a caller that systemd executed for one of a
	// service's Exec lines. With it, Auto makes the scope inside that service's
	// cgroup, on the Direct back end, so that the service's limits keep applying.
	// If an option cannot be honoured there, the scope is a unit that is bound to
	// the service, and Scope.Warnings says so.
	InService bool

	Limits Limits
	// Properties are the NAME=VALUE assignments that only a unit can hold, as
	// SetProperty collects them.
	Properties []string

	// RuntimeMax is when systemd stops the unit by itself; zero is never.
	// StopTimeout is its wait between TERM and KILL; zero is its default.
	RuntimeMax, StopTimeout time.Duration

	// optional are the assignments from SetProperty that a scope may ignore. They
	// are kept so that Scope.Warnings can say when it does.
	optional []string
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

// plan is the part of a Placement that only this package reads.
type plan struct {
	Caller   location
	Settings []setting
	// LeafSettings are the copies that each leaf of the payload gets.
	LeafSettings []setting
	// Optional is Options.optional.
	Optional []string
	// Required is an option that a run without a scope would ignore, if any is set.
	Required requirement

	// ParentDir and ParentPath name the parent cgroup on the Direct back end.
	// Enclosing is the directory of the payload that the caller is in, if any.
	ParentDir, ParentPath, Enclosing string

	// Service is the service that started the caller, if Options.InService is set.
	Service ownService

	// The remaining fields are for the Systemd back end. Mark is a random text in
	// the unit's Documentation, which tells it from any other unit of its name.
	Mark                       string
	Socket, Description, Slice string
	User, SendSIGHUP           bool
	Properties                 []string
	RuntimeMax, StopTimeout    time.Duration
	// MissingUnits are the units named in Properties that the manager does not know.
	MissingUnits []string
}

// Place decides where a scope goes and refuses what cannot work. It changes
// nothing. A refusal wraps a *report.Error, and may wrap ErrUnavailable. Options
// that no host could accept are refused first, before the host is looked at.
func Place(o Options) (Placement, error) {
	if err := o.check(); err != nil {
		return Placement{}, err
	}
	var p Placement
	var err error
	if p.Unit, err = o.scopeName(); err != nil {
		return Placement{}, fault.Tag(report.CodeInvalid, fault.Unit, err)
	}
	if p.plan.Settings, err = o.Limits.settings(); err != nil {
		return Placement{}, fault.Tag(report.CodeInvalid, fault.Resources, err)
	}
	if p.plan.Properties, err = o.unitProperties(); err != nil {
		return Placement{}, fault.Tag(report.CodeInvalid, fault.Properties, err)
	}
	if _, err := o.sliceName("/", false); err != nil {
		return Placement{}, fault.Tag(report.CodeInvalid, fault.Slice, err)
	}
	p.plan.Required = cmp.Or(firstRequirement(p.plan.Settings), p.unitRequirement(o))
	if option := p.unitRequirement(Options{Slice: o.Slice}); option.Label != "" && o.Backend == Direct {
		return Placement{}, option.needsUnit(report.CodeInvalid)
	}
	if o.Parent != "" {
		p.plan.Required = cmp.Or(p.plan.Required, requirementOf(fault.CgroupParent))
	}
	if err := p.choose(o); err != nil {
		return Placement{}, forbidWaiver(err, p.plan.Required)
	}
	p.plan.LeafSettings, p.plan.Optional = leafSettings(p.plan.Settings, p.inheritedCeilings()), o.optional
	return p, nil
}

func (o Options) check() error {
	switch {
	case o.Backend != Auto && o.Backend != Systemd && o.Backend != Direct:
		return fault.Invalid(fault.Backend, "unknown back end %q: want systemd or cgroup", o.Backend)
	case o.Manager != "" && o.Manager != User && o.Manager != System:
		return fault.Invalid(fault.Manager, "unknown manager %q: want user or system", o.Manager)
	case o.Backend == Systemd && o.Parent != "":
		return fault.New(report.CodeInvalid, fault.CgroupParent, fault.CgroupParent.String()+" does nothing on the systemd back end",
			"use "+fault.Slice.String()+", or "+fault.Backend.Is(string(Direct)))
	case o.RuntimeMax < 0 || o.StopTimeout < 0:
		return fault.Invalid(fault.None, "a unit's timeouts cannot be negative")
	}
	return nil
}

// unitRequirement returns an option that only systemd can carry out, if any is set.
func (p *Placement) unitRequirement(o Options) requirement {
	switch {
	case o.Slice != "":
		return requirementOf(fault.Slice)
	case o.SliceInherit && !p.Nested:
		return requirementOf(fault.SliceInherit)
	case len(p.plan.Properties) > 0:
		name, _, _ := strings.Cut(p.plan.Properties[0], "=")
		return requirement{name, fault.Properties}
	}
	return requirement{}
}

// choose picks the back end, and completes the placement for it.
func (p *Placement) choose(o Options) (err error) {
	if p.plan.Caller, err = locate(); err != nil {
		return err
	}
	p.plan.Enclosing = enclosingPayload(p.plan.Caller.Dir)
	p.Nested = p.plan.Enclosing != ""
	if o.InService && !p.Nested {
		if err := p.considerService(o); err != nil || p.plan.Service.Inside {
			return err
		}
	}
	if !p.Nested && (o.Backend == Systemd || o.Backend == Auto && o.Parent == "" && manager.IsInit()) {
		p.Backend = Systemd
		return p.placeUnit(o)
	}
	p.Backend = Direct
	switch option := p.unitRequirement(o); {
	case option.Label != "" && p.Nested:
		return fault.New(report.CodeCannotEnforce, option.Field, "cannot apply "+option.Label+": a run inside another run stays under its payload and has no unit",
			"give it to the outer run")
	case option.Label != "":
		return option.needsUnit(report.CodeCannotEnforce)
	}
	return p.placeDirectly(o.Parent)
}

// enclosingPayload is the innermost directory at or above dir that is a run's payload or
// one of its steps, or "".
func enclosingPayload(dir string) string {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		payload := dir
		for isStepName(filepath.Base(payload)) {
			payload = filepath.Dir(payload)
		}
		above := filepath.Dir(payload)
		if filepath.Base(payload) == payloadName && strings.HasSuffix(above, ".scope") {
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
