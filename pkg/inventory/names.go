package inventory

import "strings"

// The names in a run's scope, as pkg/scope and pkg/runner make them.
const (
	scopeSuffix    = ".scope"
	supervisorName = "supervisor"
	payloadName    = "payload"

	runNote      = "run"
	stoppingNote = "stopping"

	idLength = 8
)

// idIn returns the id in a name of the form cgrun-<id><rest>.
func idIn(name string) (id, rest string, ok bool) {
	name, ok = strings.CutPrefix(name, "cgrun-")
	if !ok || len(name) < idLength || strings.Trim(name[:idLength], "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return "", "", false
	}
	return name[:idLength], name[idLength:], true
}

// idOfUnit returns the id in a run's default unit name.
func idOfUnit(unit string) (string, bool) {
	id, rest, ok := idIn(unit)
	return id, ok && rest == scopeSuffix
}

// unitOf undoes the "_" that systemd puts before a name which could clash with
// a cgroup's file.
func unitOf(directory string) string { return strings.TrimPrefix(directory, "_") }
