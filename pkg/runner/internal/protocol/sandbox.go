package protocol

import "github.com/cgrun/cgrun/pkg/bwrap"

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct {
	Plan bwrap.Plan
	// Link is for the init, whose own way to the controller it is.
	Link File
}
