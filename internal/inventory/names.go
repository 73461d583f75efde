package inventory

import "strings"

// The names in a run's scope, as pkg/scope and pkg/runner make them.
const (
	scopeSuffix    = ".scope"
	supervisorName = "supervisor"
	payloadName    = "payload"

	idLength = 8
)

// isID reports whether runner.NewID could have made s.
func isID(s string) bool {
	return len(s) == idLength && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// idIn returns the id in a name of the form cgrun-<id><rest>.
func idIn(name string) (id, rest string, ok bool) {
	name, ok = strings.CutPrefix(name, "cgrun-")
	if !ok || len(name) < idLength || !isID(name[:idLength]) {
		return "", "", false
	}
	return name[:idLength], name[idLength:], true
}

// idOfUnit returns the id in a run's default unit name.
func idOfUnit(unit string) (string, bool) {
	id, rest, ok := idIn(unit)
	return id, ok && rest == scopeSuffix
}

// idOfScratch returns the id in a scratch directory's name, which ends in a
// second one.
func idOfScratch(name string) (string, bool) {
	id, rest, ok := idIn(name)
	random, parted := strings.CutPrefix(rest, "-")
	return id, ok && parted && isID(random)
}

// unitOf undoes the "_" that systemd puts before a name which could clash with
// a cgroup's file.
func unitOf(directory string) string { return strings.TrimPrefix(directory, "_") }
