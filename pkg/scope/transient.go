package scope

import (
	"time"

	"github.com/cgrun/cgrun/pkg/scope/internal/manager"
)

// transientProperties describes the unit to systemd.
func (p *Placement) transientProperties() ([]manager.Property, error) {
	properties := []manager.Property{
		// systemd reads a PID in its own namespace; 0 is whoever is asking.
		manager.NewProperty("PIDs", []uint32{0}),
		manager.NewProperty("Description", p.plan.Description),
		manager.NewProperty("Delegate", true),
		manager.NewProperty("CollectMode", "inactive-or-failed"),
		manager.NewProperty("TasksMax", infinity),
	}
	if p.plan.Slice != "" {
		properties = append(properties, manager.NewProperty("Slice", p.plan.Slice))
	}
	if p.plan.SendSIGHUP {
		properties = append(properties, manager.NewProperty("SendSIGHUP", true))
	}
	if p.plan.RuntimeMax > 0 {
		properties = append(properties, manager.NewProperty("RuntimeMaxUSec", microseconds(p.plan.RuntimeMax)))
	}
	if p.plan.StopTimeout > 0 {
		properties = append(properties, manager.NewProperty("TimeoutStopUSec", microseconds(p.plan.StopTimeout)))
	}
	return properties, nil
}

func microseconds(d time.Duration) uint64 { return uint64(max(d.Microseconds(), 1)) }
