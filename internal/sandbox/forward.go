package sandbox

import (
	"os"

	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// Plan is launch.Plan.
type Plan = launch.Plan

// Instance is launch.Instance.
type Instance = launch.Instance

// Init is pid1.Init.
func Init() { pid1.Init() }

// Launch is launch.Launch.
func Launch(owner *pidfdgroup.Owner, p Plan, bridge *os.File, like pidfdgroup.Command) (*Instance, error) {
	return launch.Launch(owner, p, bridge, like)
}
