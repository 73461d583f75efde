// Package runid says what may name a run.
package runid

import (
	"fmt"
	"strings"
)

// Check accepts 1 to 64 letters, digits, "-" and "_", but no "-" first: what
// is safe in the name of a file and as a command's argument.
func Check(id string) error {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
	}
	if id == "" || len(id) > 64 || id[0] == '-' || strings.ContainsFunc(id, foreign) {
		return fmt.Errorf("%q is not a run id", id)
	}
	return nil
}
