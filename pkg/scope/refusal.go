package scope

import (
	"errors"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// ErrUnavailable is wrapped by a refusal whose only cause is that the caller
// can make no cgroup here. It is never wrapped when a limit or a place was
// asked for, since running without a scope would ignore those.
var ErrUnavailable = errors.New("no usable cgroup")

// requirement is an option that must take effect, or else the run is refused.
// The zero value means that there is none.
type requirement struct {
	// Label is how a message mentions the option.
	Label string
	Field fault.Field
}

// requirementOf returns the requirement that messages mention by its field.
func requirementOf(field fault.Field) requirement { return requirement{field.String(), field} }

// cannotEnforce refuses the run because the option would be ignored.
func (r requirement) cannotEnforce(cause, remedy string) error {
	return fault.New(report.CodeCannotEnforce, r.Field, "cannot enforce "+r.Label+": "+cause, remedy)
}

// needsUnit refuses, on the Direct back end, an option that only systemd applies.
func (r requirement) needsUnit(code report.Code) error {
	return fault.New(code, r.Field, "cannot apply "+r.Label+": the cgroup back end makes no systemd unit",
		"drop it, or use the systemd back end")
}

// unavailableError says that no cgroup can be made. A caller may waive it.
type unavailableError struct{ cause, remedy string }

func unavailable(cause, remedy string) error { return &unavailableError{cause, remedy} }

func (e *unavailableError) Error() string { return e.Unwrap().Error() }

func (e *unavailableError) Is(target error) bool { return target == ErrUnavailable }

func (e *unavailableError) Unwrap() error {
	return fault.New(report.CodeLayerMissing, fault.AllowMissing, e.cause, fault.OrWaive(e.remedy, "cgroup"))
}

// forbidWaiver turns a refusal that could be waived into one that cannot, if a
// run without a scope would ignore a requirement.
func forbidWaiver(err error, required requirement) error {
	if missing, ok := errors.AsType[*unavailableError](err); ok && required != (requirement{}) {
		return required.cannotEnforce(missing.cause, missing.remedy)
	}
	return err
}

// nameInUse refuses a scope's name that is taken.
func nameInUse(unit string) error {
	return fault.New(report.CodeInUse, fault.Unit, "the unit name "+unit+" is in use", "choose another "+fault.Unit.String())
}
