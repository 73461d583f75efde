// Package fault makes the errors that end up in a report, each with a stable
// code and the field of the Spec at fault.
//
// The libraries know nothing of command-line flags. A message that must mention
// a setting prints a [Field], and whoever made the Spec says with [Names] what
// its own users call that field:
//
//	fault.New(report.CodeInvalid, fault.Command, "the sandbox hides "+path, "add "+fault.ReadOnly.Is(path))
//
// A Go caller then reads "add Spec.Sandbox.ReadOnly=/opt", and a user of a
// command that calls this field "--show" reads "add --show /opt".
package fault

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/pkg/report"
)

// New returns an error with a code. The field and the remedy may be empty.
func New(code report.Code, field Field, cause, remedy string) *report.Error {
	return &report.Error{Code: code, Field: string(field), Cause: cause, Remedy: remedy}
}

// Invalid returns an error about a field's value.
func Invalid(field Field, format string, args ...any) error {
	return Tag(report.CodeInvalid, field, fmt.Errorf(format, args...))
}

// Tag gives err a code and a field, unless it has its own. Its text stays the
// same, and errors.Is still sees it. Nil stays nil.
func Tag(code report.Code, field Field, err error) error {
	if err == nil {
		return nil
	}
	explained := explain(err)
	if explained.Code == "" {
		explained.Code = code
	}
	if explained.Field == "" {
		explained.Field = string(field)
	}
	return &taggedError{explained, err}
}

type taggedError struct {
	explained *report.Error
	original  error
}

func (e *taggedError) Error() string   { return e.original.Error() }
func (e *taggedError) Unwrap() []error { return []error{e.explained, e.original} }

// Explain puts any error in the report's form. It keeps the code, the field and
// the remedy of a *report.Error that err wraps.
func Explain(err error) *report.Error {
	explained := explain(err)
	if explained.Code == "" {
		explained.Code = report.CodeFailed
	}
	return explained
}

func explain(err error) *report.Error {
	explained := &report.Error{Cause: err.Error()}
	if inner, ok := errors.AsType[*report.Error](err); ok {
		explained.Code, explained.Field = inner.Code, inner.Field
		if cause, ok := strings.CutSuffix(explained.Cause, "; "+inner.Remedy); ok && inner.Remedy != "" {
			explained.Cause, explained.Remedy = cause, inner.Remedy
		}
	}
	return explained
}
