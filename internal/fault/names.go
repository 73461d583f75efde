package fault

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cgrun/cgrun/pkg/report"
)

// Names says what a program's users call each field, such as "--show" for
// "Sandbox.ReadOnly". A key may also be a field with one value, such as
// "Scope.Manager=user", if that has a name of its own. Nil renames nothing.
type Names map[string]string

// Rename replaces the mentions of fields in text. A value follows its name after
// a space, except that "=false" stays as it is and "=true" is left out.
func (n Names) Rename(text string) string {
	if len(n) == 0 || !strings.Contains(text, mentionPrefix) {
		return text
	}
	var renamed strings.Builder
	for {
		before, rest, found := strings.Cut(text, mentionPrefix)
		if renamed.WriteString(before); !found {
			return renamed.String()
		}
		field := n.longestAtStart(rest)
		name := cmp.Or(n[field], mentionPrefix)
		switch text = rest[len(field):]; {
		case field == "", startsWithWord(text, "=false"):
		case startsWithWord(text, "=true"):
			text = text[len("=true"):]
		case strings.HasPrefix(text, "="):
			name, text = name+" ", text[1:]
		}
		renamed.WriteString(name)
	}
}

// longestAtStart returns the key that text begins with, or "". One field's path may
// be the start of another's, so the longest counts.
func (n Names) longestAtStart(text string) (longest string) {
	for field := range n {
		if len(field) > len(longest) && startsWithWord(text, field) {
			longest = field
		}
	}
	return longest
}

// startsWithWord reports whether text begins with word, and no letter or digit follows.
func startsWithWord(text, word string) bool {
	rest, starts := strings.CutPrefix(text, word)
	next, _ := utf8.DecodeRuneInString(rest)
	return starts && !unicode.IsLetter(next) && !unicode.IsDigit(next)
}

// RenameError returns err with its text renamed. It wraps a renamed
// *report.Error, and errors.Is still sees err.
func (n Names) RenameError(err error) error {
	if err == nil || n.Rename(err.Error()) == err.Error() {
		return err
	}
	return &renamedError{n.renamed(explain(err)), err}
}

type renamedError struct {
	renamed  *report.Error
	original error
}

func (e *renamedError) Error() string   { return e.renamed.Error() }
func (e *renamedError) Unwrap() []error { return []error{e.renamed, e.original} }

func (n Names) renamed(e *report.Error) *report.Error {
	return &report.Error{Code: e.Code, Field: e.Field, Cause: n.Rename(e.Cause), Remedy: n.Rename(e.Remedy)}
}

// RenameReport renames the fields in a report's error and warnings.
func (n Names) RenameReport(r *report.Report) {
	if r.Error != nil {
		r.Error = n.renamed(r.Error)
	}
	r.Warnings = slices.Clone(r.Warnings)
	for i, warning := range r.Warnings {
		r.Warnings[i] = n.Rename(warning)
	}
}
