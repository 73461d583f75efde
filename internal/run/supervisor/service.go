package supervisor

import (
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/pkg/report"
)

// This file gives a service's command each of the manager's signals exactly once.
//
// The manager sends a signal either to the service's main process, which is the
// controller, or to every process in the service. The controller cannot tell which, so
// it passes each signal to the supervisor. If the supervisor has got the same signal
// itself, then so has the command, and there is nothing to do.

const (
	// broadcastLag is how long after the controller the supervisor may get a signal
	// that goes to every process. If it comes later, the command gets it twice.
	broadcastLag = 250 * time.Millisecond
	// controllerLag is how long the controller may take to pass on such a signal.
	controllerLag = time.Second
	// signalQueue is how many signals can wait to be handled. Further ones are dropped.
	signalQueue = 256
)

// ownSignals remembers the signals that have reached the supervisor itself.
type ownSignals struct {
	arrivals chan syscall.Signal
	// unclaimed has the time of each signal that the controller has not passed on too.
	unclaimed map[syscall.Signal]time.Time
	// loneTerm fires controllerLag after a TERM.
	loneTerm <-chan time.Time
}

func (o *ownSignals) note(sig syscall.Signal) {
	o.unclaimed[sig] = time.Now()
	if sig == unix.SIGTERM && o.loneTerm == nil {
		o.loneTerm = time.After(controllerLag)
	}
}

// claim reports whether sig has just reached this process, or does within broadcastLag.
func (o *ownSignals) claim(sig syscall.Signal) bool {
	if o.arrivals == nil {
		return false
	}
	timeout := time.After(broadcastLag)
	for time.Since(o.unclaimed[sig]) > controllerLag {
		select {
		case arrived := <-o.arrivals:
			o.note(arrived)
		case <-timeout:
			return false
		}
	}
	// One CONT answers two questions, in either order: whether to pass on the controller's
	// own CONT, and whether the TERM before it came from the manager.
	if sig != unix.SIGCONT {
		delete(o.unclaimed, sig)
	}
	return true
}

// followService starts to handle signals as this file describes, if the run is a service's.
func (s *supervisor) followService() error {
	if s.plan.Service == nil {
		return nil
	}
	own := &ownSignals{unclaimed: map[syscall.Signal]time.Time{}}
	if s.plan.Service.SharesCgroup {
		own.arrivals = make(chan syscall.Signal, signalQueue)
		err := sigaction.Catch(sigaction.All, func(event sigaction.Event) {
			if event.Signal == unix.SIGTERM {
				s.signalledAt.CompareAndSwap(nil, new(time.Now()))
			}
			offer(own.arrivals, event.Signal)
		})
		if err != nil {
			return err
		}
	}
	go s.passOnSignals(own)
	return nil
}

func offer(queue chan<- syscall.Signal, sig syscall.Signal) {
	select {
	case queue <- sig:
	default:
	}
}

func (s *supervisor) passOnSignals(own *ownSignals) {
	for {
		select {
		case <-s.ctx.Done():
			return
		case sig := <-own.arrivals:
			own.note(sig)
		case <-own.loneTerm:
			// A TERM for the supervisor alone is an operator's request to stop the run.
			if _, alone := own.unclaimed[unix.SIGTERM]; alone {
				s.cancel(stopReason(report.Stopped))
			}
			own.loneTerm = nil
		case sig := <-s.passedOn:
			if sig == unix.SIGTERM {
				// The manager follows a stop's TERM with CONT. Someone who signals
				// cgrun's processes by name, and so misses the command, does not.
				s.stopService(own.claim(unix.SIGTERM) && own.claim(unix.SIGCONT))
			} else if !own.claim(sig) {
				_ = s.owner.SignalLeader(s.tree.Groups[0], sig)
			}
		}
	}
}

// stopService asks the command to end, unless the manager has, and has the teardown
// begin when the leader is gone. The wait for that is the manager's to bound.
func (s *supervisor) stopService(commandHasTerm bool) {
	s.signalledAt.CompareAndSwap(nil, new(time.Now()))
	if s.scope != nil {
		_ = s.scope.Payload.Thaw()
	}
	signals := append(slices.Clone(s.plan.StopSignals), unix.SIGCONT)
	if commandHasTerm {
		signals = slices.DeleteFunc(signals, func(sig syscall.Signal) bool { return sig == unix.SIGTERM })
	}
	if s.plan.Service.SharesCgroup || s.scope == nil {
		// The manager chose to signal only the main process, as with KillMode=mixed.
		for _, sig := range signals {
			_ = s.owner.SignalLeader(s.tree.Groups[0], sig)
		}
	} else {
		// The manager cannot reach this unit's processes. By default it signals them all.
		pids, _ := s.scope.Payload.PIDs()
		_, _ = s.scope.Payload.Signal(pids, signals...)
	}
	go func() {
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		if s.plan.Time.GraceChosen {
			defer time.AfterFunc(s.plan.Time.Grace, func() { s.graceSpent.Store(true); cancel() }).Stop()
		}
		_ = s.owner.Wait(ctx, s.tree.Groups[0])
		s.cancel(stopReason(report.Stopped))
	}()
}
