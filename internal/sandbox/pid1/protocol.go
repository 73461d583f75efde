package pid1

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/internal/sandbox/procattr"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// The descriptors that the init starts with.
const (
	// ControlFD carries Orders and Notices.
	ControlFD = 3 + iota
	// BridgeFD leads to the gateway, if there is one.
	BridgeFD
	// ExecutableFD is this executable.
	ExecutableFD
)

// The two paths by which bwrap can start the init. The first is ExecutableFD.
const (
	PathByDescriptor = "/proc/self/fd/5"
	PathByMount      = "/dev/.cgrun-init"
)

// Role is the init's one argument. It cannot be argv[0], which bwrap cannot set
// before 0.9.
const Role = "cgrun-init"

// Settings is what the init must do before it starts a command.
type Settings struct {
	MountChecks []MountCheck
	Network     network.Settings
	// Process is set under an OCI bundle.
	Process *procattr.Attributes `json:",omitempty"`
	// StayWhenEmpty keeps the init alive without a child, for steps to come, until an
	// order with MayExit or the loss of the launcher.
	StayWhenEmpty bool `json:",omitempty"`
	// ExitWithLauncher ends the sandbox when the launcher's socket closes. It is
	// for a launcher that has no cgroup with which to kill the sandbox.
	ExitWithLauncher bool `json:",omitempty"`
}

// An Order goes from the launcher to the init, and has at most one field set.
//
// The first order has Settings, and gets no answer. Each Ping, Listen, Start and Release
// gets one Notice as its answer. An empty order then tells the init to begin
// reaping, and to send a Notice for each command that stops or ends. After that,
// an empty order acknowledges a Notice with HungUp.
type Order struct {
	Settings *Settings `json:",omitempty"`
	Ping     bool      `json:",omitempty"`
	Start    *Start    `json:",omitempty"`
	// Listen comes with a socket, and is the path to bind it at.
	Listen string `json:",omitempty"`
	// Release is a command's index, in the order of their starts.
	Release *int `json:",omitempty"`
	// HoldGates begins the reaping as an empty order does, but lets the commands stay at their
	// gates. Release may then come during the reaping, so that steps can run first.
	HoldGates bool `json:",omitempty"`
	// Unanchor ends job control during the reaping. It is the run's stop signal.
	Unanchor *syscall.Signal `json:",omitempty"`
	// Spawner comes with a socket, on which the run's controller will order its steps. It
	// and MayExit may come at any time after the last Release or HoldGates, and get no answer.
	Spawner bool `json:",omitempty"`
	MayExit bool `json:",omitempty"`
}

// Start describes a command, as pidfdgroup.Command does. It is sent with one file
// for each of FDs, followed by the terminal and then the cgroup, if there are those.
type Start struct {
	Args, Env            []string
	PIDVariables         []string
	Path, Dir            string
	FDs                  []int
	Terminal, JobControl bool
	Cgroup, NoExec       bool
	Rlimits              map[int]unix.Rlimit
	Signals              pidfdgroup.Signals
	ExtraGateTime        time.Duration
}

// A Notice goes from the init to the launcher. The answer to a Start is sent with
// the command's pidfd, and the answer to a Ping with the sandbox's mount namespace.
type Notice struct {
	Index int
	Error string `json:",omitempty"`
	// Errno is why the exec failed.
	Errno   int                 `json:",omitempty"`
	Stopped bool                `json:",omitempty"`
	Status  *syscall.WaitStatus `json:",omitempty"`
	// HungUp is sent with the pidfd of an orphan that died of SIGHUP.
	HungUp     bool `json:",omitempty"`
	Unanchored bool `json:",omitempty"`
}
