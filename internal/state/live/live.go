// Package live is how a run shows itself while it lasts: a note that describes
// it, a marker file that it holds locked, and locks on its scope and its unit name.
package live

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

// The keys of a scope's notes. The first holds a Note; the second is set once the
// teardown has begun.
const (
	RunKey      = "run"
	StoppingKey = "stopping"
)

// maxBytes keeps a description well inside the kernel's 64 KiB for one
// extended attribute.
const maxBytes = 32 << 10

// Note is what a run says of itself while it lasts. It is in the run's Marker, and
// in the extended attribute user.cgrun.run of its scope's directory, where every
// user of the host can read it. The run's owner can write anything in both places,
// so a note is something to show and never grounds for a signal.
type Note struct {
	Schema  int      `json:"schema"`
	ID      string   `json:"id"`
	Command []string `json:"command"`
	report.Origin
	// Unit and Boot are as in the run's report.
	Unit string       `json:"unit,omitempty"`
	Boot *report.Boot `json:"boot,omitempty"`

	// Backend is "systemd" or "cgroup", or empty if the run has no scope.
	Backend string `json:"backend,omitempty"`
	// Leader is the PID of the main group's leader, for display. It is zero
	// until the run has been launched.
	Leader int `json:"leader,omitempty"`
	// SidecarLeaders are those of the further groups.
	SidecarLeaders []int `json:"sidecar_leaders,omitempty"`
	Detached       bool  `json:"detached,omitempty"`
	// Snapshot means that the controller takes a snapshot after the cleanup.
	Snapshot bool `json:"snapshot,omitempty"`
	// HistoryDir is where the run's report will be recorded, if anywhere.
	HistoryDir string `json:"history_dir,omitempty"`
	// Deadline is when the run times out, if ever.
	Deadline time.Time `json:"deadline,omitzero"`
	// StopSignal, a name such as "SIGTERM", and GraceSeconds are how the run
	// asked to be stopped.
	StopSignal   string          `json:"stop_signal,omitempty"`
	GraceSeconds *float64        `json:"grace_seconds,omitempty"`
	Limits       report.Limits   `json:"limits,omitzero"`
	Scratch      string          `json:"scratch,omitempty"`
	Sandbox      *report.Sandbox `json:"sandbox,omitempty"`
	// Truncated means that Encode had to shorten the description.
	Truncated bool `json:"truncated,omitempty"`
}

// Encode returns l as at most 32 KiB of JSON. To fit, it shortens the command
// first, then the sandbox's policy, then the labels and paths.
func (l Note) Encode() []byte {
	l.Schema = report.Schema
	for _, shorten := range []func(){
		func() {},
		func() { l.Command = clipCommand(l.Command, 2048) },
		func() {
			if l.Sandbox != nil {
				l.Sandbox = &report.Sandbox{BwrapPath: l.Sandbox.BwrapPath, BwrapVersion: l.Sandbox.BwrapVersion}
			}
		},
		func() { l.Labels = clipLabels(l.Labels, 1024) },
		func() { l.Directory, l.SudoUser = clip(l.Directory, 256), clip(l.SudoUser, 256) },
		func() { l.Scratch, l.HistoryDir = "", "" },
	} {
		shorten()
		if data, err := json.Marshal(l); err == nil && len(data) <= maxBytes {
			return data
		}
		l.Truncated = true
	}
	// Strings and numbers alone cannot fail to encode.
	data, _ := json.Marshal(Note{Schema: report.Schema, ID: clip(l.ID, 64), Origin: report.Origin{UID: l.UID}, Leader: l.Leader, Truncated: true})
	return data
}

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

func clipCommand(argv []string, budget int) []string {
	var kept []string
	for _, arg := range argv {
		if budget <= 0 {
			return append(kept, "…")
		}
		kept = append(kept, clip(arg, budget))
		budget -= len(arg) + 1
	}
	return kept
}

// clipLabels keeps only whole labels, since a cut one would match the wrong
// filter.
func clipLabels(labels map[string]string, budget int) map[string]string {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if cost := len(key) + len(labels[key]) + 1; cost <= budget {
			kept[key] = labels[key]
			budget -= cost
		}
	}
	return kept
}

// clippedBytes is how much of a step's command or error a run keeps.
const clippedBytes = 2048

// Clip cuts a text to the size that a run keeps for each step.
func Clip(text string) string { return strings.Clone(clip(text, clippedBytes)) }

// ClipCommand is Clip for a command. The result shares no memory with argv.
func ClipCommand(argv []string) []string {
	kept := clipCommand(argv, clippedBytes)
	for i := range kept {
		kept[i] = strings.Clone(kept[i])
	}
	return kept
}
