package report

import "time"

// Steps sums up the further commands that were started in a run.
type Steps struct {
	// Total counts every step that was started, and Failed those whose ExitStatus was
	// not 0.
	Total  int `json:"total"`
	Failed int `json:"failed"`
	// Listed has the reports of at most 100 steps, in order: the first that were not
	// clean, and the latest. They have no captured text, and long commands are cut.
	Listed []Report `json:"listed"`
}

// Update is the result of a change to a live run.
type Update struct {
	// Limits are all that are now in force, with the ceilings as they were read back.
	Limits Limits `json:"limits"`
	// AllowedHosts are all that are now allowed, if the update changed them.
	AllowedHosts []string `json:"allowed_hosts,omitzero"`
	Warnings     []string `json:"warnings,omitempty"`
}

// SetCeilings replaces every limit but those on time.
func (l *Limits) SetCeilings(ceilings Limits) {
	ceilings.TimeoutSeconds, ceilings.IdleTimeoutSeconds, ceilings.CPUTimeSeconds = l.TimeoutSeconds, l.IdleTimeoutSeconds, l.CPUTimeSeconds
	*l = ceilings
}

// Event is something that happened in a live run.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"event"`
	Run  string    `json:"run"`
	// Step is the number of the step that the event is about, if it is about one.
	Step int `json:"step,omitempty"`
	// Command is that step's. A long one is cut.
	Command []string `json:"command,omitempty"`

	// Outcome, Status and Verdict say how a step or the run ended.
	Outcome Outcome `json:"outcome,omitempty"`
	Status
	Verdict Verdict `json:"verdict,omitempty"`
	// Limits are those now in force, after a change.
	Limits *Limits `json:"limits,omitempty"`
	// Host and MissingRule are as in a Denial.
	Host        string `json:"host,omitempty"`
	MissingRule string `json:"missing_rule,omitempty"`
	// AllowedHosts are those now in force, after a change.
	AllowedHosts []string `json:"allowed_hosts,omitzero"`
	// Count is the number of processes that were killed, of denials, or of events that were missed.
	Count int64 `json:"count,omitempty"`
}

// EventKind says what an Event is about. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	StepStarted      EventKind = "step_started"
	StepEnded        EventKind = "step_ended"
	OOMKill          EventKind = "oom_kill"
	LimitsChanged    EventKind = "limits_changed"
	ConnectionDenied EventKind = "denied"
	HostsChanged     EventKind = "hosts_changed"
	RunEnded         EventKind = "run_ended"
	// EventsMissed stands for events that were too old to be kept for the reader.
	EventsMissed EventKind = "missed"
)
