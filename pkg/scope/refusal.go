package scope

import (
	"errors"

	"github.com/cgrun/cgrun/pkg/report"
)

// ErrUnavailable is wrapped by a refusal whose only cause is that the caller
// can make no cgroup here. It is never wrapped when a limit or a place was
// asked for, since running without a scope would ignore those.
var ErrUnavailable = errors.New("no usable cgroup")

func refuse(cause, remedy string) error {
	return &report.Error{Cause: cause, Remedy: remedy}
}

// unavailableError is a refusal that a caller may waive.
type unavailableError struct{ refusal report.Error }

func unavailable(cause, remedy string) error {
	return &unavailableError{report.Error{Cause: cause, Remedy: remedy}}
}

func (e *unavailableError) Error() string { return e.Unwrap().Error() }

func (e *unavailableError) Is(target error) bool { return target == ErrUnavailable }

func (e *unavailableError) Unwrap() error {
	return refuse(e.refusal.Cause, e.refusal.Remedy+", or run without the cgroup layer: --allow-missing cgroup")
}

// insist makes a waivable refusal final if anything was demanded of the scope.
func insist(err error, demand string) error {
	if missing, ok := errors.AsType[*unavailableError](err); ok && demand != "" {
		return refuse("cannot enforce "+demand+": "+missing.refusal.Cause, missing.refusal.Remedy)
	}
	return err
}
