package config

import (
	"bytes"
	"fmt"
	"os"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/fault"
)

const resourcesKey = "resources"

func (d *draft) ceilingOptions() []Option {
	ceiling := func(name string, field fault.Field, arg, help string, words ...string) Option {
		return Option{Name: name, Field: field, Arg: arg, Help: help, Words: words,
			set: func(value string) error { return d.Spec.Scope.Limits.Set(name, value) },
		}
	}
	return []Option{
		ceiling("memory", fault.Memory, "SIZE", "the most memory for the whole tree, with no swap unless --swap allows it"),
		ceiling("memory-high", fault.MemoryHigh, "SIZE", "slow the tree down above this much memory"),
		ceiling("swap", fault.Swap, "SIZE", "the most swap"),
		ceiling("cpus", fault.CPUs, "N", "the most CPU, in processors, such as 1.5"),
		ceiling("cpuset", fault.CPUSet, "LIST", "the processors that it may use, such as 0-3,8"),
		ceiling("pids", fault.Pids, "N", "the most processes and threads"),
		ceiling("oom", fault.OOM, "kill|continue", "whether one OOM kill ends the whole run, as it does by default", "kill", "continue"),
		{Name: resourcesKey, Field: fault.Resources, Arg: "FILE", Help: "limits as an OCI LinuxResources document, under the flags above",
			set: d.readResources, resolve: textfile.Beside, early: true},
	}
}

func (d *draft) readResources(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	document, err := textfile.Read(f, file)
	if err != nil {
		return err
	}
	if err := d.Spec.Scope.Limits.ReadResources(bytes.NewReader(document)); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// setProperty applies a unit property. Those that say when and how a unit stops
// are other names for cgrun's own settings.
func (d *draft) setProperty(assignment string) error {
	s := &d.Spec
	stopping, err := s.Scope.SetProperty(assignment)
	if err != nil {
		return err
	}
	if stopping.Timeout != nil {
		s.Timeout = asLimit(*stopping.Timeout)
	}
	if stopping.Grace != nil {
		s.Grace = asWait(*stopping.Grace)
	}
	if stopping.Signal != 0 {
		s.StopSignal = stopping.Signal
	}
	return nil
}
