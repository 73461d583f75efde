package sandbox

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// settings are what the init does before it starts a command.
type settings struct {
	Landmarks []landmark
	// Link says that linkFD is open, and ProxyPort where to listen, if not 0.
	Link      bool   `json:",omitempty"`
	ProxyPort uint16 `json:",omitempty"`
	// CloseAbstract asks for Landlock's bar on the host's abstract sockets.
	CloseAbstract bool `json:",omitempty"`
	Umask         *int `json:",omitempty"`
	// Terminal says that some command will have one.
	Terminal bool `json:",omitempty"`
	// Tethered ends the sandbox when the launcher's socket closes, for a
	// launcher that has no cgroup to end it by.
	Tethered bool `json:",omitempty"`
}

// An order goes to the init. The first has Settings and no answer. Each Start
// and Release has one answer. An empty order says to go on: to reaping, with a
// notice for each command that stops or ends, and later from a notice of a
// hang-up.
type order struct {
	Settings *settings `json:",omitempty"`
	Start    *start    `json:",omitempty"`
	// Release is a command's index, in the order of their starts.
	Release *int `json:",omitempty"`
	// Unanchor comes during the reaping, and is the stop signal.
	Unanchor *syscall.Signal `json:",omitempty"`
}

// A start travels with a file for each of FDs, and then with the terminal.
type start struct {
	Args, Env            []string
	Path, Dir            string
	FDs                  []int
	Terminal, JobControl bool
	Rlimits              map[int]unix.Rlimit
	Signals              pidfdgroup.Signals
}

// A notice comes from the init. The answer to a start travels with the pidfd.
type notice struct {
	Index int
	Error string `json:",omitempty"`
	// Errno is why the exec failed.
	Errno   int                 `json:",omitempty"`
	Stopped bool                `json:",omitempty"`
	Status  *syscall.WaitStatus `json:",omitempty"`
	// HungUp travels with an orphan's pidfd.
	HungUp     bool `json:",omitempty"`
	Unanchored bool `json:",omitempty"`
}

// A socketOrder asks the init for a TCP socket of the sandbox's network, over
// the link. The answer is the error's text, or "" with the socket. The link's
// first message is unasked, and has the proxy's listener if there is one.
type socketOrder struct{ Family int }
