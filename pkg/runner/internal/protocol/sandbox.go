package protocol

// Sandbox is the plan of a sandbox for all of a run's commands.
type Sandbox struct{}
