package live

// ControllerKey is the key of a note on the scope of a detached run's controller.
// It is set once the controller is inside.
const ControllerKey = "controller"

// ControllerUnit names the scope of a detached run's controller.
func ControllerUnit(id string) string { return "cgrun-" + id + "-controller.scope" }
