package main

import (
	"bytes"
	"fmt"
	"os"

	"github.com/cgrun/cgrun/internal/config/textfile"
)

const resourcesOption = "resources"

func (l *launch) ceilingOptions() []option {
	ceiling := func(name, arg, help string, words ...string) option {
		return option{name: name, arg: arg, help: help,
			set:      func(value string) error { return l.spec.Scope.Limits.Set(name, value) },
			complete: completeWords(words...),
		}
	}
	return []option{
		ceiling("memory", "SIZE", "the most memory for the whole tree, with no swap unless --swap allows it"),
		ceiling("memory-high", "SIZE", "slow the tree down above this much memory"),
		ceiling("swap", "SIZE", "the most swap"),
		ceiling("cpus", "N", "the most CPU, in processors, such as 1.5"),
		ceiling("cpuset", "LIST", "the processors that it may use, such as 0-3,8"),
		ceiling("pids", "N", "the most processes and threads"),
		ceiling("oom", "kill|continue", "whether one OOM kill ends the whole run, as it does by default", "kill", "continue"),
		{name: resourcesOption, arg: "FILE", help: "limits as an OCI LinuxResources document, under the flags above",
			set: l.readResources, resolve: textfile.Beside, early: true},
	}
}

func (l *launch) readResources(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	document, err := textfile.Read(f, file)
	if err != nil {
		return err
	}
	if err := l.spec.Scope.Limits.ReadResources(bytes.NewReader(document)); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// setProperty is -p. The properties that say when and how a unit stops are
// other names for cgrun's own settings.
func (l *launch) setProperty(assignment string) error {
	s := &l.spec
	stopping, err := s.Scope.SetProperty(assignment)
	if err != nil {
		return err
	}
	if stopping.Timeout != nil {
		s.Timeout = limit(*stopping.Timeout)
	}
	if stopping.Grace != nil {
		s.Grace = wait(*stopping.Grace)
	}
	if stopping.Signal != 0 {
		s.StopSignal = stopping.Signal
	}
	return nil
}
