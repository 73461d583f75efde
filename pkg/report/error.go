package report

// Error is why cgrun could not do what was asked, and what to do about it.
// Programs should decide by Code and Field. The wording of Cause and Remedy may
// change from one release to the next.
type Error struct {
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
	// Code is the kind of failure. It is empty in the records of older releases.
	Code Code `json:"code,omitempty"`
	// Field is the path, within a runner.Spec, of the field at fault, such as
	// "Sandbox.AllowHosts". It is empty if no one field is.
	Field string `json:"field,omitempty"`
}

func (e *Error) Error() string {
	if e.Remedy == "" {
		return e.Cause
	}
	return e.Cause + "; " + e.Remedy
}

// Code is a kind of failure. A code keeps its meaning in every later release,
// and later releases may add more.
type Code string

const (
	// CodeInvalid means that a value is wrong, or that two contradict each other.
	CodeInvalid Code = "invalid"
	// CodeLayerMissing means that the host lacks a layer of evidence, which the
	// run may waive.
	CodeLayerMissing Code = "layer_missing"
	// CodeCannotEnforce means that the host would ignore a limit or a setting.
	CodeCannotEnforce Code = "cannot_enforce"
	// CodeUnavailable means that the host lacks something else that the run
	// needs, such as bubblewrap or a service manager that answers.
	CodeUnavailable Code = "unavailable"
	// CodePermission means that the caller may not do what was asked.
	CodePermission Code = "permission"
	// CodeInUse means that a unit name or a port is taken.
	CodeInUse Code = "in_use"
	// CodeUnsafe means that going on could let a sandbox reach what it must not.
	CodeUnsafe Code = "unsafe"
	// CodeExecFailed means that a command could not be executed or found.
	CodeExecFailed Code = "exec_failed"
	// CodeSidecarFailed means that a sidecar did not get ready, or that a required one ended.
	CodeSidecarFailed Code = "sidecar_failed"
	// CodeStreamFailed means that some of a command's input or output was lost.
	CodeStreamFailed Code = "stream_failed"
	// CodeLost means that one of cgrun's own processes died.
	CodeLost Code = "lost"
	// CodeTimedOut means that one of cgrun's own processes, or a service manager,
	// did not answer in time.
	CodeTimedOut Code = "timed_out"
	// CodeNotFound means that there is no such run or step.
	CodeNotFound Code = "not_found"
	// CodeEnded means that the run or step has ended, or is about to.
	CodeEnded Code = "ended"
	// CodeTooMany means that a run has as many steps or clients as it can have.
	CodeTooMany Code = "too_many"
	// CodeFailed is any other failure, usually of a system call.
	CodeFailed Code = "failed"
)
