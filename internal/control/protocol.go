// Package control is the socket through which other processes start steps in a live run,
// follow its events, change its limits and stop it. The run's controller is the [Server].
//
// A connection carries one request, and is closed after the last reply:
//
//	client                        server
//	Start + files          →
//	                       ←      Accepted, once the step is owned
//	                       ←      Notice…
//	Stop, Signal, Freeze   →      at any time, for this step, with no reply
//	                       ←      Report
//	Conclusion             →
//
// Error may take the place of any first reply. If the client closes its connection early,
// its step is stopped. Every other request gets one reply, but for Events.
//
// Only the run's owner and root may connect, and never from a sandbox. A run may also have
// a second socket inside its sandbox. That one starts steps, and waits for and stops those
// that were started through it. It has no other power.
package control

import (
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Version is that of these messages. Fields may be added without changing it, since a
// receiver ignores those that it does not know.
const Version = 1

// Conn is a client's connection.
type Conn = fdpass.Conn[Request, Reply]

// Request is a message from a client. Of the fields from Start on, one is set.
type Request struct {
	// Version is in the first request. That also has, as its first file, the client's PID
	// namespace, which a process in a sandbox cannot open for the one outside.
	Version int `json:",omitempty"`
	// Step is the step that the request is about, or 0 for the run. For Start it is the
	// step that the new one goes below, unless the client's cgroup says otherwise.
	Step int `json:",omitempty"`

	Start      *step.Spec       `json:",omitempty"`
	Conclusion *step.Conclusion `json:",omitempty"`
	// Stop is answered with a step's report. For the run, it is answered as Events with Follow is.
	Stop   *Stop   `json:",omitempty"`
	Signal *Signal `json:",omitempty"`
	Freeze *bool   `json:",omitempty"`
	// Wait is answered with the step's report.
	Wait bool `json:",omitempty"`
	// Inspect is answered with the step's progress or its report, or for the run with the
	// progress of every live step.
	Inspect bool    `json:",omitempty"`
	Events  *Events `json:",omitempty"`
	// Describe, Network and Update are about the run.
	Describe bool    `json:",omitempty"`
	Network  bool    `json:",omitempty"`
	Update   *Update `json:",omitempty"`
}

// Update asks for changes to the run's limits and allowed hosts.
type Update struct {
	Limits                scope.Limits
	Timeout               *time.Duration `json:",omitempty"`
	AllowHosts, DenyHosts []string       `json:",omitempty"`
}

// Stop asks for a teardown.
type Stop struct {
	// Reason is the outcome. Only the step's own client may give one but stopped.
	Reason report.Outcome `json:",omitempty"`
	// Grace, if set, shortens a step's own.
	Grace *time.Duration `json:",omitempty"`
}

// Signal asks for a signal to a step.
type Signal struct {
	Target step.Target
	Number syscall.Signal
}

// Events asks for the events so far. With Follow, more replies come until the run ends.
type Events struct{ Follow bool }

// Reply is a message from the server. An empty one says that a request is done.
type Reply struct {
	Error    *report.Error   `json:",omitempty"`
	Accepted *step.Progress  `json:",omitempty"`
	Notice   *step.Notice    `json:",omitempty"`
	Report   *report.Report  `json:",omitempty"`
	Live     []step.Progress `json:",omitempty"`
	Events   []report.Event  `json:",omitempty"`
	Network  *report.Network `json:",omitempty"`
	Updated  *report.Update  `json:",omitempty"`

	Description Description `json:",omitzero"`
}
