package manager

import (
	"fmt"
	"path"
	"strings"
)

// MaxUnitName is the length, in bytes, of the longest name that systemd accepts.
const MaxUnitName = 255

// UnitName makes a unit name of the given type, as systemd-run does: it
// adds the suffix, turns "/" into "-" and escapes what a name cannot hold.
func UnitName(given, suffix string) (string, error) {
	if HasUnitType(given) && path.Ext(given) != suffix {
		return "", fmt.Errorf("%q does not name a %s", given, suffix[1:])
	}
	var name strings.Builder
	for _, b := range []byte(strings.TrimSuffix(given, suffix)) {
		switch {
		case b == '@':
			return "", fmt.Errorf("%q: the name of a %s cannot hold \"@\"", given, suffix[1:])
		case b == '/':
			name.WriteByte('-')
		case IsUnitChar(rune(b)):
			name.WriteByte(b)
		default:
			fmt.Fprintf(&name, `\x%02x`, b)
		}
	}
	if name.Len() == 0 || name.Len()+len(suffix) > MaxUnitName {
		return "", fmt.Errorf("%.60q: the name of a %s takes 1 to %d bytes", given, suffix[1:], MaxUnitName-len(suffix))
	}
	return name.String() + suffix, nil
}

// IsUnitChar reports whether a unit's name can hold r without an escape.
func IsUnitChar(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(`:-_.\`, r)
}

// HasUnitType reports whether name ends in a type of unit, such as ".service".
func HasUnitType(name string) bool {
	switch path.Ext(name) {
	case ".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope":
		return true
	}
	return false
}
