package protocol

import (
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Rehearse is for a party that waits during the launch. A type's first encoding
// costs far more than later ones, and the real ones keep the other party waiting.
func Rehearse() {
	data, _ := wire.Encode(Event{
		Placed: &Placed{Scope: &scope.Handover{}},
		Ready:  &Ready{Groups: make([]pidfdgroup.Group, 1)},
		Ending: &report.Status{},
		Final:  &Final{Cleanup: report.Cleanup{Groups: make([]report.Group, 1)}},
	})
	_, _ = wire.Decode[Event](data)
}
