package controller

import (
	"time"

	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/sidecar"
	"github.com/cgrun/cgrun/pkg/report"
)

// startSidecars returns when the named sidecars are ready, or the run is to end without its
// command. Either way the supervisor then waits to be told to release the gates.
func (c *controller) startSidecars() {
	if len(c.spec.NamedSidecars) == 0 {
		return
	}
	c.steps.start(c)
	c.steps.sidecars = sidecar.Start(c.spec.NamedSidecars, c.steps.table, c.spec.Time,
		func() { c.supervisor.sendNow(protocol.Request{SidecarsReady: true}) },
		func() { c.stop.Request(report.SidecarFailed) })
	defer c.steps.sidecars.CancelStart()
	for {
		// A supervisor that is lost or overdue gives follow the same error.
		switch event, err := c.supervisor.receive(); {
		case err != nil, event.SidecarsAwaited:
			return
		case event.Updated != nil:
			c.steps.updater.answered(*event.Updated)
		}
	}
}

// stopSidecars tears the named sidecars down in the background, and tells the supervisor when
// that is over.
func (s *stepSide) stopSidecars(grace time.Duration, supervisor *supervisorConn) {
	if s.sidecars == nil || s.sidecarsStopping {
		return
	}
	s.sidecarsStopping = true
	go func() {
		s.sidecars.Stop(grace)
		supervisor.sendNow(protocol.Request{SidecarsEnded: true})
	}()
}
