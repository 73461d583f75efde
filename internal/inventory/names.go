package inventory

import (
	"strings"

	"github.com/cgrun/cgrun/internal/state/runid"
)

// The names in a run's scope, as pkg/scope and pkg/runner make them.
const (
	scopeSuffix    = ".scope"
	supervisorName = "supervisor"
	payloadName    = "payload"
)

// idOfUnit returns the id in a run's default unit name.
func idOfUnit(unit string) (string, bool) {
	id, rest, ok := runid.In(unit)
	return id, ok && rest == scopeSuffix
}

// unitOf undoes the "_" that systemd puts before a name which could clash with
// a cgroup's file.
func unitOf(directory string) string { return strings.TrimPrefix(directory, "_") }
