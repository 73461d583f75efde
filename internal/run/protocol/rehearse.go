package protocol

import (
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// A type's first encoding, and its first decoding, cost far more than later ones.
// A party that has nothing else to do pays for them then, so that the real
// messages do not keep the other waiting.

// RehearseSending is for the supervisor.
func RehearseSending() {
	_, _ = wire.Encode(Event{Placed: &Placed{Scope: &scope.Handover{}}, Ready: &Ready{Groups: make([]pidfdgroup.Group, 1)}})
	RehearseEnding()
}

// RehearseEnding is the part of that which follows Started.
func RehearseEnding() {
	_, _ = wire.Encode(Event{Ending: &report.Status{}, Final: &Final{Cleanup: report.Cleanup{Groups: make([]report.Group, 1)}}})
}

// RehearseReceiving is for the controller.
func RehearseReceiving() {
	wire.Rehearse[Event]()
	wire.Rehearse[Ready]()
	wire.Rehearse[pidfdgroup.Group]()
	wire.Rehearse[Final]()
	wire.Rehearse[report.Cleanup]()
	wire.Rehearse[report.Cgroup]()
	wire.Rehearse[report.Group]()
	wire.Rehearse[report.Usage]()
}
