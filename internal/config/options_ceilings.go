package config

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/scope"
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
		ceiling("cpuset", fault.CPUSet, "LIST", "the processors that may be used, such as 0-3,8"),
		ceiling("pids", fault.Pids, "N", "the most processes and threads"),
		ceiling("oom", fault.OOM, "kill|continue", "whether one OOM kill ends the whole run, as it does by default", "kill", "continue"),
		{Name: resourcesKey, Field: fault.Resources, Arg: "FILE", Help: "limits as an OCI LinuxResources document; the other flags go on top",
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
	if name, value, ok := strings.Cut(assignment, "="); ok {
		if known, err := d.setServiceProperty(name, value); known {
			return err
		}
	}
	s := &d.Spec
	stopping, err := setScopeProperty(&s.Scope, assignment)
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

// setScopeProperty is SetProperty in constant time. That method copies the list of
// properties, so a long list of addresses would take quadratic time. Here it is
// given one stand-in for the earlier values, and what it does to the stand-in is
// then done to them.
func setScopeProperty(options *scope.Options, assignment string) (scope.Stopping, error) {
	name, _, _ := strings.Cut(assignment, "=")
	all, standIn := options.Properties, name+"="
	options.Properties = []string{standIn}
	stopping, err := options.SetProperty(assignment)
	added := options.Properties
	if len(added) > 0 && added[0] == standIn {
		added = added[1:]
	} else {
		all = slices.DeleteFunc(all, func(old string) bool { return strings.HasPrefix(old, standIn) })
	}
	all = append(all, added...)
	options.Properties = all
	return stopping, err
}
