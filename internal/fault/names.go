package fault

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/pkg/report"
)

// Names says what a program's users call each field, such as "--ro" for
// "Sandbox.ReadOnly". A key may also be a field with one value, such as
// "Scope.Manager=user", if that has a name of its own. Nil renames nothing.
type Names map[string]string

// Rename replaces the mentions of fields in text. A value follows its name after
// a space, except that "=false" stays as it is and "=true" is left out.
func (n Names) Rename(text string) string {
	if len(n) == 0 || !strings.Contains(text, mentionPrefix) {
		return text
	}
	// A Replacer takes the first of its patterns that fits, and one field's path
	// may be the start of another's.
	longestFirst := slices.SortedFunc(maps.Keys(n), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, field := range longestFirst {
		mention, name := mentionPrefix+field, n[field]
		pairs = append(pairs, mention+"=true", name, mention+"=false", name+"=false", mention+"=", name+" ", mention, name)
	}
	return strings.NewReplacer(pairs...).Replace(text)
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
