package protocol

import "github.com/cgrun/cgrun/internal/sandbox"

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct {
	Plan sandbox.Plan
	// Link is for the init, whose own way to the controller it is.
	Link File
}
