package protocol

import "github.com/cgrun/cgrun/internal/sandbox"

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct {
	Plan sandbox.Plan
	// GatewaySocket is the init's own socket to the gateway, if there is one.
	GatewaySocket File
}
