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
func RehearseSending() { sample() }

// RehearseReceiving is for the controller.
func RehearseReceiving() { _, _ = wire.Decode[Event](sample()) }

func sample() []byte {
	data, _ := wire.Encode(Event{
		Placed: &Placed{Scope: &scope.Handover{}},
		Ready:  &Ready{Groups: make([]pidfdgroup.Group, 1)},
		Ending: &report.Status{},
		Final:  &Final{Cleanup: report.Cleanup{Groups: make([]report.Group, 1)}},
	})
	return data
}
