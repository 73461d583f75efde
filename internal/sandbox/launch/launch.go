// Package launch starts bubblewrap, and talks to the sandbox's init.
//
// [NewPlan] turns a view into bwrap's options. The plan can be sent to another
// process, where [Launch] starts bwrap. The [Instance] then has the init start and
// release commands, and reports how they end.
package launch

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Launch starts bwrap as a group of owner, and leaves it at its gate until the
// first Start. bridge is the socket from network.Bridge.Open, or nil. Of like,
// only Cgroup, Credential, Nice and Terminal are used, for the whole sandbox. That
// cgroup becomes the root of its cgroup namespace.
func Launch(owner *pidfdgroup.Owner, p Plan, bridge *os.File, like pidfdgroup.Command) (*Instance, error) {
	if !pid1.Available() {
		return nil, fault.New(report.CodeInvalid, fault.Sandbox, "this program cannot be the sandbox's init", "call runner.Init or bwrap.Init first in main")
	}
	conn, peer, err := fdpass.Pair[pid1.Order, pid1.Notice]()
	if err != nil {
		return nil, err
	}
	defer peer.Close()
	in := &Instance{owner: owner, conn: conn, rlimits: p.Rlimits, links: p.Git.LinkMounts(), user: like.Credential, unanchored: make(chan struct{}, 1)}
	p.Options = p.withCgroup(like)
	files, err := p.files()
	defer fdpass.CloseAll(slices.Collect(maps.Values(files)))
	if err == nil {
		in.stderr, err = memoryFile("")
	}
	if err == nil {
		err = conn.Send(pid1.Order{Settings: &p.Settings})
	}
	if err == nil {
		files[2], files[pid1.ControlFD] = in.stderr, peer
		if bridge != nil {
			files[pid1.BridgeFD] = bridge
		}
		// bwrap shows the terminal on its stdout as /dev/console, which is how
		// ttyname finds it.
		if like.Terminal != nil {
			files[1] = like.Terminal
		}
		in.group, err = owner.Start(pidfdgroup.Command{
			Path: p.Bwrap, Args: []string{"bwrap", "--args", strconv.Itoa(optionsFD), p.InitPath, pid1.Role},
			Dir: "/", Files: files, Cgroup: like.Cgroup, Credential: like.Credential, Nice: like.Nice,
			Rlimits: raisedLimits(p.Rlimits),
			// bwrap ignores signals. It would otherwise die of the stop signal, and the
			// init would become an orphan.
			Signals: pidfdgroup.Signals{Ignored: ^uint64(1 << (unix.SIGCHLD - 1))},
		})
	}
	if err != nil {
		_ = in.Close()
		return nil, err
	}
	return in, nil
}

// files opens what bwrap reads. The caller closes them, even on failure.
func (p *Plan) files() (map[int]*os.File, error) {
	files := map[int]*os.File{}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return files, err
	}
	files[0], files[1], files[pid1.BridgeFD] = null, null, null
	if files[pid1.ExecutableFD], err = os.OpenFile(reexec.Path, unix.O_PATH, 0); err != nil {
		return files, err
	}
	for i, content := range append([]string{strings.Join(p.Options, "\x00") + "\x00"}, p.Data...) {
		if content == "" {
			files[optionsFD+i] = null
		} else if files[optionsFD+i], err = memoryFile(content); err != nil {
			return files, err
		}
	}
	return files, nil
}

// memoryFile is a file that, unlike a pipe, never makes its writer wait.
func memoryFile(content string) (*os.File, error) {
	file, err := reexec.MemoryFile("bwrap")
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteAt([]byte(content), 0); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// raisedLimits returns the hard limits that must go up before the sandbox
// takes away the power to raise them.
func raisedLimits(wanted map[int]unix.Rlimit) map[int]unix.Rlimit {
	raised := map[int]unix.Rlimit{}
	for resource, limit := range wanted {
		var current unix.Rlimit
		if unix.Getrlimit(resource, &current) == nil && limit.Max > current.Max {
			raised[resource] = unix.Rlimit{Cur: current.Cur, Max: limit.Max}
		}
	}
	return raised
}
