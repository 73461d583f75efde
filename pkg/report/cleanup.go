package report

// Cleanup is the evidence that no process of the run is left.
type Cleanup struct {
	Verdict Verdict `json:"verdict"`
	Groups  []Group `json:"groups"`
	Reaper  Layer   `json:"reaper"`
	Cgroup  Cgroup  `json:"cgroup"`
	// Gateway is the state of a sandbox's gateway process, which is outside the scope.
	// It is nil if there was none, or if the controller was lost.
	Gateway *Layer `json:"gateway,omitempty"`

	// Killed names processes that the teardown ended, other than the leaders,
	// whose fate is their Status.
	Killed      []Process `json:"killed"`
	KilledTotal int       `json:"killed_total"`
	// Survivors names processes that outlived the teardown.
	Survivors      []Process `json:"survivors"`
	SurvivorsTotal int       `json:"survivors_total"`

	// UncleanSteps counts the steps within this run or step whose verdict was unclean.
	UncleanSteps int `json:"unclean_steps,omitempty"`
	// CaptureAbandoned means that a captured pipe still had a writer.
	CaptureAbandoned bool `json:"capture_abandoned,omitempty"`
	// ControllerLost means that the controller did not finish this report, so
	// the cgroup's state may be the payload's and not the whole scope's.
	ControllerLost bool `json:"controller_lost,omitempty"`
	// Errors are the teardown's first few failures, if it left a layer that is
	// not empty.
	Errors []string `json:"errors,omitempty"`
}

// Verdict sums up the evidence.
type Verdict string

const (
	// Clean means that every layer that was not waived is empty, in time.
	Clean Verdict = "clean"
	// Forced means that the controller emptied the groups and the scope, but
	// the supervisor's evidence is missing.
	Forced Verdict = "forced"
	// Unclean is anything else.
	Unclean Verdict = "unclean"
)

// State is a layer's last observation.
type State string

// The states of a layer.
const (
	Empty     State = "empty"
	Populated State = "populated"
	Unknown   State = "unknown"
	Waived    State = "waived"
)

// Layer is one independent piece of evidence.
type Layer struct {
	State State `json:"state"`
	// Error is why the state is unknown.
	Error string `json:"error,omitempty"`
}

// Group is the evidence of one process group, named by its leader.
type Group struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
	Layer
}

// Cgroup is the evidence of the run's scope.
type Cgroup struct {
	Layer
	// Backend is "systemd" or "cgroup".
	Backend string `json:"backend,omitempty"`
	// Unit is the scope's name on either back end.
	Unit string `json:"unit,omitempty"`
	// Path is relative to the cgroup2 mount.
	Path string `json:"path,omitempty"`
}

// Process names a process for a reader. The number is never authority.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// Signal is the last one that the teardown sent it.
	Signal string `json:"signal,omitempty"`
}
