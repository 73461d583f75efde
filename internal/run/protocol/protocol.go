// Package protocol is what the controller and the supervisor say to each other
// on their private socket, which no command ever holds.
//
//	controller                supervisor
//	Plan + files       →
//	                   ←      Placed + the scope's files (systemd)
//	                   ←      Ready + each group's pidfd
//	SidecarsReady      →      (these two only with named sidecars)
//	                   ←      SidecarsAwaited
//	Release            →
//	                   ←      Started, Paused…, Ending, StopSidecars
//	                   ←      Final
//	Ack                →      exits
//
// Refused may take the place of Placed, Ready or Started. Stop may be sent at
// any time after the Plan. End of file means that the other party is lost.
package protocol

import (
	"slices"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	// Role is the supervisor's argv[0].
	Role = "cgrun-supervisor"
	// SocketFD is the supervisor's end of the socket.
	SocketFD = 3
	// LifelineFD is a pipe to the standby, which waits for its end. A byte on it
	// says that the supervisor has stored the report.
	LifelineFD = 4
)

// Request is a message from the controller. One field is set.
type Request struct {
	Plan    *Plan `json:",omitempty"`
	Release bool  `json:",omitempty"`
	// Stop asks for the teardown, and gives the outcome.
	Stop report.Outcome `json:",omitempty"`
	// Signal is for the command of a service; see Service.
	Signal syscall.Signal `json:",omitempty"`
	// Spawner comes with a socket, on which the controller will order the run's steps.
	// StepsEnded says, after Ending, that their teardowns are over.
	Spawner    bool `json:",omitempty"`
	StepsEnded bool `json:",omitempty"`
	// SidecarsReady says that the named sidecars are. SidecarsEnded answers StopSidecars.
	SidecarsReady bool `json:",omitempty"`
	SidecarsEnded bool `json:",omitempty"`
	// Update is answered with Updated.
	Update *Update `json:",omitempty"`
	// Ack says that the controller has Final, and will store the report.
	Ack bool `json:",omitempty"`
}

// Event is a message from the supervisor. One field is set.
type Event struct {
	Placed  *Placed       `json:",omitempty"`
	Ready   *Ready        `json:",omitempty"`
	Refused *report.Error `json:",omitempty"`
	Started bool          `json:",omitempty"`
	// SidecarsAwaited says that the named sidecars are ready, or that the run is to stop.
	SidecarsAwaited bool `json:",omitempty"`
	// StopSidecars says that the rest has been stopped, and gives the named sidecars' grace.
	StopSidecars *time.Duration `json:",omitempty"`
	// Paused says that a signal has stopped the main leader.
	Paused bool `json:",omitempty"`
	// Updated says whether an Update came before the run began to end.
	Updated *bool `json:",omitempty"`
	// Ending says that the teardown begins, with the main leader's status so far.
	Ending *report.Status `json:",omitempty"`
	Final  *Final         `json:",omitempty"`
}

// Placed says that the supervisor is in its scope, or has none.
type Placed struct {
	// Scope is set if the supervisor made it.
	Scope *scope.Handover `json:",omitempty"`
}

// Ready says that every command is owned, and waits at its gate.
type Ready struct {
	// Groups begins with the main command's.
	Groups []pidfdgroup.Group
	// Ceilings are the payload's, as read back, if it has any.
	Ceilings *report.Limits `json:",omitempty"`
	// Warnings name the scope's options that have no effect.
	Warnings []string `json:",omitempty"`
}

// Into adds the ceilings to a report's limits on time, and adds the warnings.
func (ready *Ready) Into(r *report.Report) {
	r.Warnings = append(r.Warnings, ready.Warnings...)
	if ready.Ceilings != nil {
		r.Limits.SetCeilings(*ready.Ceilings)
	}
}

// Update sums up the changes that were made to a live run's limits.
type Update struct {
	report.Update
	// Timeout, if set, replaces the plan's. It counts from the same moment.
	Timeout *time.Duration `json:",omitempty"`
}

// Into puts the changes in a report that may have them already. It accepts nil.
func (u *Update) Into(r *report.Report) {
	if u == nil {
		return
	}
	r.Limits = u.Limits
	for _, warning := range u.Warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
}

// Final is the supervisor's account of the run. Its cgroup evidence is the
// payload's, and it has no verdict.
type Final struct {
	Outcome report.Outcome
	// Statuses has one entry for each command.
	Statuses []report.Status
	// EndedEarly has the numbers of the commands, from 1, that ended before the main one.
	EndedEarly []int         `json:",omitempty"`
	Error      *report.Error `json:",omitempty"`
	Cleanup    report.Cleanup
	Usage      report.Usage
	Update     *Update `json:",omitempty"`
}

// Into copies the account into a report.
func (f *Final) Into(r *report.Report) {
	r.Outcome, r.Error, r.Cleanup, r.Usage = f.Outcome, f.Error, &f.Cleanup, f.Usage
	f.Update.Into(r)
	for i, status := range f.Statuses {
		if i == 0 {
			r.Status = status
		} else if i <= len(r.Sidecars) {
			r.Sidecars[i-1].Status, r.Sidecars[i-1].EndedEarly = status, slices.Contains(f.EndedEarly, i)
		}
	}
}

// Plan is everything that the supervisor needs to know.
type Plan struct {
	// Report is the run's report as far as it is known, in case the supervisor
	// has to finish it. It is JSON, as it will be stored, and is read only then.
	Report      []byte
	Destination Destination

	// Commands begins with the main one; the rest are sidecars.
	Commands   []Command
	Credential *pidfdgroup.Credential
	Nice       *int
	Inherited  inherit.Settings
	Signals    pidfdgroup.Signals
	TimerSlack int
	Sandbox    *Sandbox
	Service    *Service

	// Enrol is set on the systemd back end, and Scope on the other.
	Enrol *scope.Placement
	Scope *Scope
	// LaunchTimeout bounds the wait for systemd.
	LaunchTimeout time.Duration
	// AllowNoGroups and AllowNoCgroup waive a layer that the host lacks.
	AllowNoGroups, AllowNoCgroup bool

	Time        budget.Limits
	StopSignals []syscall.Signal
	// Open means that the main command is a stand-in, which exits at once. The run
	// then lasts until it is stopped.
	Open    bool
	WaitAll bool
	// NamedSidecars counts the steps that the controller starts before the release, and
	// SidecarWait is the longest that this takes.
	NamedSidecars int
	SidecarWait   time.Duration
}

// Command is one group's leader.
type Command struct {
	Args, Env []string
	Dir       string
	Files     map[int]File
	// PIDVariables are as in pidfdgroup.Command.
	PIDVariables []string
	// Terminal becomes the controlling terminal.
	Terminal File
}

// Scope is a tree that the controller made.
type Scope struct {
	Handover scope.Handover
	Files    []File
	// Enter is set if the supervisor was not born in it.
	Enter bool
}

// Destination is a record.Destination on its way to another process.
type Destination struct {
	// File is the report's file, which was opened at Path.
	File            File
	Regular, Made   bool
	Path            string
	History         *report.History
	Scratch         string
	Names           map[string]string
	Relayed, Logged bool
	ControlSocket   string
	// Marker, at MarkerPath, and UnitLock stay locked for as long as any process has them.
	Marker, UnitLock File
	MarkerPath       string
	// Handover takes a provisional report to the standby.
	Handover File
}
