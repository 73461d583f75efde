// Package report defines the record of a run: why it ended, what it used, and
// the evidence that nothing is left.
//
// Decode a [Report] with encoding/json, or load one from a [History]. Only a
// [Cleanup] whose verdict is [Clean] says that nothing is left. Commands, labels
// and output are other people's text: escape them before showing them.
//
// The JSON form is described by configs/report.schema.json. Later releases add
// fields and never change or drop one. A figure that the host cannot give is
// absent, never zero; a list that may be cut short has its total beside it; and
// environment values are never recorded.
package report

import "time"

// Schema is the version of the JSON form.
const Schema = 1

// Report is the record of one run.
type Report struct {
	Schema  int      `json:"schema"`
	ID      string   `json:"id"`
	Command []string `json:"command"`
	// Run and Step are set in the report of a step, whose ID is RUN/STEP. ParentStep is
	// the step that started it, if one did.
	Run        string `json:"run,omitempty"`
	Step       int    `json:"step,omitempty"`
	ParentStep int    `json:"parent_step,omitempty"`
	Origin
	// Unit is the unit name that the caller chose, if any, as systemd spells it.
	// It is set for a refusal too, and for a run that had no scope.
	Unit string `json:"unit,omitempty"`
	// Boot is set with Unit, to tell which of that name's runs is the latest.
	Boot *Boot `json:"boot,omitempty"`

	Outcome Outcome `json:"outcome"`
	// Status is how the command's leader ended, whatever the outcome.
	Status
	// Error is set when the command did not run, or the supervisor or a
	// stream failed.
	Error *Error `json:"error,omitempty"`
	// Cleanup is absent from a refusal, and from a report with KeptLeftovers.
	Cleanup *Cleanup `json:"cleanup,omitempty"`
	// KeptLeftovers means that a step's leader has ended, and that what it started
	// may live on, as was asked. The step's final report comes when it ends.
	KeptLeftovers bool `json:"kept_leftovers,omitempty"`
	// FailOnLeak means that the caller asked for leftovers to count as a failure.
	FailOnLeak bool `json:"fail_on_leak,omitempty"`

	EndedAt        time.Time `json:"ended_at,omitzero"`
	LastActivityAt time.Time `json:"last_activity_at,omitzero"`
	Limits         Limits    `json:"limits,omitzero"`
	Usage          Usage     `json:"usage,omitzero"`
	Streams
	Sidecars []Sidecar `json:"sidecars,omitempty"`
	Sandbox  *Sandbox  `json:"sandbox,omitempty"`
	// Snapshot is absent from a run that took none.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Steps is absent from a run that had none.
	Steps *Steps `json:"steps,omitempty"`
	// Scratch is removed once a clean verdict is stored, and kept otherwise.
	Scratch  *Scratch `json:"scratch,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Origin says who started a run, when and where.
type Origin struct {
	StartedAt time.Time `json:"started_at,omitzero"`
	// UID is the caller's user id.
	UID int `json:"uid"`
	// SudoUser is the value of SUDO_USER, as a root caller had it.
	SudoUser string `json:"sudo_user,omitempty"`
	// RunAs is the command's user id, where it is not the caller's.
	RunAs     *int              `json:"run_as,omitempty"`
	Directory string            `json:"directory,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
}

// Boot dates a run by the time since the machine booted. Unlike the time of day,
// that is never set back.
type Boot struct {
	// ID is the kernel's random id for the boot.
	ID             string  `json:"id"`
	StartedSeconds float64 `json:"started_seconds"`
	EndedSeconds   float64 `json:"ended_seconds"`
}

// Outcome is why a run ended.
type Outcome string

// The outcomes. No exit status or output of the command can choose any but
// the first two.
const (
	Exited            Outcome = "exited"
	Signaled          Outcome = "signaled"
	Timeout           Outcome = "timeout"
	IdleTimeout       Outcome = "idle_timeout"
	CPULimit          Outcome = "cpu_limit"
	OutputLimit       Outcome = "output_limit"
	OOM               Outcome = "oom"
	Stopped           Outcome = "stopped"
	ExecFailed        Outcome = "exec_failed"
	SidecarFailed     Outcome = "sidecar_failed"
	Refused           Outcome = "refused"
	SupervisorTimeout Outcome = "supervisor_timeout"
	SupervisorLost    Outcome = "supervisor_lost"
)

// Status is how a group's leader ended. Every field is absent if nobody saw.
type Status struct {
	ExitCode *int `json:"exit_code,omitempty"`
	// Signal is a name such as "SIGTERM".
	Signal string `json:"signal,omitempty"`
	// CoreDumped says that the kernel wrote a core dump for that signal.
	CoreDumped bool `json:"core_dumped,omitempty"`
}

// Streams is what became of one command's standard streams.
type Streams struct {
	Stdout *Output `json:"stdout,omitempty"`
	Stderr *Output `json:"stderr,omitempty"`
	// StdinUnread counts supplied input that the command never read.
	StdinUnread *int64 `json:"stdin_unread,omitempty"`
}

// Sidecar is a command that ran beside the main one. Those without a name are listed first.
type Sidecar struct {
	Name    string   `json:"name,omitempty"`
	Command []string `json:"command"`
	Status
	Streams
	// EndedEarly means that it ended before the run asked it to.
	EndedEarly bool `json:"ended_early,omitempty"`

	// The rest is set only with a Name.
	Required bool `json:"required,omitempty"`
	// Step is the step that it ran as, and is absent if it never started.
	Step int `json:"step,omitempty"`
	// ReadySeconds is how long it took to get ready, and is absent if it never did.
	ReadySeconds *float64 `json:"ready_seconds,omitempty"`
	// LastLines end its output, if it ended early or never got ready. A History leaves them out.
	LastLines []string `json:"last_lines,omitempty"`
}

// Scratch is the run's temporary directory.
type Scratch struct {
	Path string `json:"path"`
	Kept bool   `json:"kept"`
}
