package scope

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/manager"
)

// This file is for a scope that cannot stay inside the caller's service. It is
// then a unit of its own, which keeps as much of the service as it can.

// leftService reports whether the scope is a unit outside the caller's service.
func (p *Placement) leftService() bool { return p.Backend == Systemd && p.plan.Service.Dir != "" }

// canBindToService reports whether the unit and the service have one manager.
func (p *Placement) canBindToService() bool {
	return p.leftService() && p.plan.Service.Name != "" && p.plan.Service.User == p.plan.User
}

// followService puts the unit in the service's slice, unless another was asked
// for, and gives the payload the service's ceilings where those are the tighter.
func (p *Placement) followService() {
	if p.canBindToService() {
		p.plan.Slice = cmp.Or(p.plan.Slice, sliceOf(p.plan.Caller.Path, p.plan.User), "-.slice")
	}
	for _, file := range []string{memoryMax, memoryHigh, swapMax, pidsMax, cpuMax} {
		ceiling := fileText(p.plan.Service.Dir + "/" + file)
		if amount, _, _ := strings.Cut(ceiling, " "); number(amount) == nil {
			continue
		}
		i := slices.IndexFunc(p.plan.Settings, func(s setting) bool { return s.File == file })
		if i < 0 {
			p.plan.Settings = append(p.plan.Settings, setting{File: file, Value: ceiling, Default: true})
		} else if own := &p.plan.Settings[i]; isTighter(file, ceiling, own.Value) {
			own.Value, own.Default = ceiling, !own.required()
		}
	}
}

// isTighter reports whether ceiling a is lower than ceiling b of the same file.
func isTighter(file, a, b string) bool {
	if file == cpuMax {
		return values{cpuMax: a}.processors() < values{cpuMax: b}.processors()
	}
	return bytesOf(a) < bytesOf(b)
}

// startBound starts the unit so that it cannot outlive the service.
func (p *Placement) startBound(ctx context.Context, conn *manager.Conn, properties []manager.Property) error {
	service := []string{p.plan.Service.Name}
	if slices.ContainsFunc(p.plan.Properties, func(assignment string) bool {
		name, _, _ := strings.Cut(assignment, "=")
		return among(dependencyProperties, name)
	}) {
		// The caller's own dependencies need an ordinary start, in which BindsTo
		// would start the service and all that it wants. PartOf starts nothing.
		return conn.Start(ctx, p.Unit, append(slices.Clip(properties), manager.NewProperty("PartOf", service)))
	}
	// A start that ignores dependencies does not start the slice either.
	if err := conn.EnsureStarted(ctx, p.plan.Slice); err != nil {
		return err
	}
	// Units stop in the reverse of their order, so Before lets the service finish
	// its own stop, ExecStop= included, before systemd signals the unit.
	return conn.StartAlone(ctx, p.Unit, append(slices.Clip(properties),
		manager.NewProperty("BindsTo", service), manager.NewProperty("Before", service)))
}

// serviceWarning says what a scope outside the caller's service no longer has,
// and how to keep it. It is "" for any other scope.
func (p *Placement) serviceWarning() string {
	service := &p.plan.Service
	if service.Dir == "" || service.Inside {
		return ""
	}
	if _, inside := beneath(service.Dir, p.plan.ParentDir); inside {
		return ""
	}
	shed := "limits, IP rules, device rules and accounting do not cover the command"
	if p.Backend == Systemd {
		shed = "IP rules, device rules, accounting and limits do not cover the command, " +
			"except that its memory, CPU and task ceilings are copied"
	}
	return "the command runs outside " + service.String() + ", because " + service.Obstacle +
		": the service's " + shed + "; to keep it inside, " + service.Remedy
}
