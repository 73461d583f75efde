package runner

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/run/standby"
	"github.com/cgrun/cgrun/internal/run/supervisor"
	"github.com/cgrun/cgrun/internal/run/teardown"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

var initialised atomic.Bool

// Init must be the first call in main, or in TestMain. If this process was
// started as a run's supervisor or another of its helpers, Init becomes that and
// never returns. Without it, every run is refused.
func Init() {
	threads.GrowStack()
	if reexec.Is(protocol.Role) {
		supervisor.Main()
	}
	if reexec.Is(standby.Role) {
		standby.Main()
	}
	sandbox.Init()
	initialised.Store(true)
}

// Run starts a run and waits for it. The Result is never nil, and the error is
// its Err. Cancelling ctx stops the run.
func Run(ctx context.Context, spec Spec) (*Result, error) {
	p, _ := Start(ctx, spec)
	result := p.Wait()
	return result, result.Err()
}

// Start returns once the command runs. Cancelling ctx, then or later, stops it.
//
// The Process is never nil. If the command did not start, the run is over, Wait
// gives its report, and the error is that report's.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	p := newProcess(&spec)
	started := make(chan struct{})
	go func() {
		defer close(p.done)
		threads.GrowStack()
		p.control(ctx, started)
	}()
	select {
	case <-started:
		return p, nil
	case <-p.done:
	}
	select {
	case <-started:
		return p, nil
	default:
		return p, p.result.Err()
	}
}

// Refuse stores and returns the report of a run that the caller will not start.
func Refuse(spec Spec, cause error) *Result {
	p := newProcess(&spec)
	if err := p.openDestination(); err != nil {
		p.warn(err)
	}
	p.refuse(cause)
	p.store()
	return p.result
}

// Check refuses what Start would refuse before it launches anything, and says
// where the run would be placed: nowhere, if the cgroup layer would be waived.
func Check(spec Spec) (scope.Placement, error) {
	p := newProcess(&spec)
	defer p.close()
	if err := p.resolve(); err != nil || p.placement == nil {
		return scope.Placement{}, fault.Names(spec.FieldNames).RenameError(err)
	}
	return *p.placement, nil
}

// Process is a run in progress. Its methods are safe for concurrent use, and do
// no harm once the run is over. It ends and cleans up whether or not anyone waits.
type Process struct {
	spec        *Spec
	result      *Result
	destination record.Destination
	streams     *streamSet
	sandbox     *sandboxSide
	sampling    *sampling
	clock       clock
	orphanage   *orphanage
	standby     *standby.Standby
	// scratch is held against gc, which would take it once the supervisor has gone.
	scratch *os.File
	// roster has what the controller killed in place of the supervisor.
	roster teardown.Roster
	// deadline is when the Timeout runs out, if ever. It is set at release.
	deadline time.Time

	// placement and scope are nil if the cgroup layer is waived.
	placement *scope.Placement
	scope     *scope.Scope
	owner     pidfdgroup.Owner
	// groups begins with the main command's.
	groups []pidfdgroup.Group

	// mu guards link, ending and over against callers' goroutines.
	mu     sync.Mutex
	link   *link
	ending report.Outcome
	over   bool

	// paused ticks when a signal stops a main leader that has a terminal.
	paused chan struct{}
	// stopAsked is closed by the first request to end the run, however late.
	stopAsked chan struct{}
	done      chan struct{}
}

// ID is the run's id, which its commands find in CGRUN_ID.
func (p *Process) ID() string { return p.spec.ID }

// Wait returns when the run is over and its report is stored.
func (p *Process) Wait() *Result {
	<-p.done
	return p.result
}

// Stop begins the teardown, with the outcome stopped. It does not wait.
func (p *Process) Stop() { p.end(report.Stopped) }

// end asks for the teardown. The first reason counts.
func (p *Process) end(outcome report.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ending != "" {
		return
	}
	p.ending = outcome
	close(p.stopAsked)
	p.clock.stop(p.spec.teardownTime())
	p.sendStop()
}

// sendStop passes on a request to end the run, if there is one. If it cannot
// be sent, the outer deadline acts on it. The caller holds mu.
func (p *Process) sendStop() {
	if p.link != nil && p.ending != "" {
		_ = p.link.conn.SendBy(time.Now(), protocol.Request{Stop: p.ending})
	}
}

// Signal sends sig to the main command's process group. If its leader had ended
// already, the other members still get it, and the error is os.ErrProcessDone.
func (p *Process) Signal(sig syscall.Signal) error {
	return p.withMain(func(main pidfdgroup.Group) error {
		err := p.owner.Signal(main, sig)
		if !errors.Is(err, pidfdgroup.ErrUnsupported) {
			return err
		}
		if p.scope == nil {
			return p.owner.SignalLeader(main, sig)
		}
		// The group's number only chooses among the payload's own processes.
		members, err := p.scope.Payload.PIDs()
		var chosen []int
		for _, pid := range members {
			if pgid, _ := unix.Getpgid(pid); pgid == main.PGID {
				chosen = append(chosen, pid)
			}
		}
		_, signalErr := p.scope.Payload.Signal(chosen, sig)
		return errors.Join(err, signalErr)
	})
}

// SignalLeader sends sig to the main command's first process alone. Once that
// has ended, the error is os.ErrProcessDone.
func (p *Process) SignalLeader(sig syscall.Signal) error {
	return p.withMain(func(main pidfdgroup.Group) error { return p.owner.SignalLeader(main, sig) })
}

func (p *Process) withMain(op func(pidfdgroup.Group) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.over {
		return os.ErrProcessDone
	}
	lived := teardown.LeaderLives(&p.owner, p.groups[0])
	if err := op(p.groups[0]); lived {
		return err
	}
	return os.ErrProcessDone
}

// payload is nil if the cgroup layer is waived.
func (p *Process) payload() *scope.Cgroup {
	if p.scope == nil {
		return nil
	}
	return p.scope.Payload
}

func (p *Process) warn(err error) {
	if err != nil {
		p.result.Warnings = append(p.result.Warnings, err.Error())
	}
}
