package runner

import (
	"runtime"
	"sync"

	"github.com/cgrun/cgrun/internal/linux/threads"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// What the controller does ahead of time, so that a launch's waits overlap.

// primeAhead starts the kernel's wait before a sandbox is planned, which takes a
// while. The plan may add limits, but does not move the scope.
func (p *Process) primeAhead(priming *sync.WaitGroup) {
	where := p.spec.Scope
	placement, err := scope.Place(scope.Options{Backend: where.Backend, Manager: where.Manager, Parent: where.Parent})
	if err == nil {
		prime(priming, placement)
	}
}

// prime starts the kernel's wait at once, even with one processor.
func prime(priming *sync.WaitGroup, placement scope.Placement) {
	if placement.Backend == scope.Systemd {
		priming.Go(placement.Prime)
		runtime.Gosched()
	}
}

// reserveThreads counts the poller, control, its watch on the leader and the
// orphanage, and then whatever carries a stream or the sandbox's traffic.
func (p *Process) reserveThreads() {
	if !p.spec.Subreaper {
		return
	}
	needed := 4 + len(p.streams.inputs) + len(p.streams.outputs)
	if p.streams.terminal != nil {
		needed += 3
	}
	if p.sandbox != nil && p.sandbox.link != nil {
		needed += 8
	}
	threads.Reserve(needed)
}

// rehearse uses the supervisor's start for the first, slow encodings of what
// comes later.
func (p *Process) rehearse() {
	live.Note{}.Encode()
	protocol.RehearseReceiving()
}
