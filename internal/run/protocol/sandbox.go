package protocol

import "github.com/cgrun/cgrun/internal/sandbox/launch"

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct {
	Plan launch.Plan
	// StepSocket, if the sandbox may start steps, is for the init to bind at StepSocketPath.
	StepSocket     File
	StepSocketPath string `json:",omitempty"`
	// GatewaySocket is the init's own socket to the gateway, if there is one.
	GatewaySocket File
}
