package protocol

// Service is set in the Plan if the controller is a service's own process. The
// controller then sends every signal for the command in a Request.
type Service struct {
	// SharesCgroup says that the run is in the service's cgroup, so the manager may
	// signal the command, and the supervisor, without the controller's help.
	SharesCgroup bool
}
