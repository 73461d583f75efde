// Package runid makes the ids of runs, checks them, and finds them in names.
package runid

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	length = 8
	digits = "0123456789"
	// letters leaves out those that are easily misread.
	letters = "abcdefghjkmnpqrstvwxyz"
)

// New returns a random id. It begins with a letter, so that neither the id nor
// the start of it can be taken for a process number.
func New() string {
	const alphabet = digits + letters
	id := []byte{letters[rand.N(len(letters))]}
	for len(id) < length {
		id = append(id, alphabet[rand.N(len(alphabet))])
	}
	return string(id)
}

// Check accepts 1 to 64 letters, digits, "-" and "_", but no "-" first. Such an
// id is safe in the name of a file, and as a command's argument.
func Check(id string) error {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
	}
	if id == "" || len(id) > 64 || id[0] == '-' || strings.ContainsFunc(id, foreign) {
		return fmt.Errorf("%q is not a run id", id)
	}
	return nil
}

// IsRandom reports whether s has the form of the ids that cgrun makes up: eight
// lower-case letters and digits.
func IsRandom(s string) bool {
	return len(s) == length && strings.Trim(s, digits+letters+"ilou") == ""
}

// In splits a name of the form cgrun-<id><rest>, where IsRandom is true of the
// id. The default names of a run's scope and scratch directory have that form.
func In(name string) (id, rest string, ok bool) {
	name, ok = strings.CutPrefix(name, "cgrun-")
	if !ok || len(name) < length || !IsRandom(name[:length]) {
		return "", "", false
	}
	return name[:length], name[length:], true
}
