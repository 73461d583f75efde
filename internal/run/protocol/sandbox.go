package protocol

import "github.com/cgrun/cgrun/internal/sandbox/launch"

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct {
	Plan launch.Plan
	// GatewaySocket is the init's own socket to the gateway, if there is one.
	GatewaySocket File
}
