package scope

import (
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/manager"
)

// transientProperties describes the unit to systemd.
func (p *Placement) transientProperties() ([]manager.Property, error) {
	properties := []manager.Property{
		// systemd reads a PID in its own namespace; 0 is whoever is asking.
		manager.NewProperty("PIDs", []uint32{0}),
		manager.NewProperty("Description", p.plan.Description),
		manager.NewProperty("Documentation", []string{p.plan.Mark}),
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
	for _, assignment := range p.plan.Properties {
		property, err := unitProperty(assignment)
		if err != nil {
			return nil, err
		}
		properties = append(properties, property)
	}
	for _, s := range p.plan.Settings {
		if s.onRoot() {
			properties = append(properties, s.properties()...)
		}
	}
	return properties, nil
}

// properties returns the unit properties that make systemd write the setting to
// the unit's own cgroup.
func (s setting) properties() []manager.Property {
	amount := func(text string) uint64 {
		if n := number(text); n != nil {
			return uint64(*n)
		}
		return infinity
	}
	switch s.File {
	case memoryLow, memoryMin, cpuWeight:
		return []manager.Property{manager.NewProperty(s.propertyName(), amount(s.Value))}
	case cpuIdle:
		return []manager.Property{manager.NewProperty("CPUWeight", uint64(0))}
	}
	type deviceAmount struct {
		Path   string
		Amount uint64
	}
	perDevice := "IODeviceWeight"
	if s.File == ioLatency {
		perDevice = "IODeviceLatencyTargetUSec"
	}
	var properties []manager.Property
	for line := range strings.SplitSeq(s.Value, "\n") {
		device, value, _ := strings.Cut(line, " ")
		n := amount(strings.TrimPrefix(value, "target="))
		if device == "default" {
			properties = append(properties, manager.NewProperty("IOWeight", n))
		} else {
			properties = append(properties, manager.NewProperty(perDevice, []deviceAmount{{"/dev/block/" + device, n}}))
		}
	}
	return properties
}

func microseconds(d time.Duration) uint64 { return uint64(max(d.Microseconds(), 1)) }
