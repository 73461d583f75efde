package controller

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/events"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/sidecar"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
)

// stepSide is a run's steps, the control socket through which they are asked for, and the
// run's events. Until a client comes, it costs a socket and a goroutine.
type stepSide struct {
	// listener is nil if the host has no place for the socket. The run then takes steps
	// only from its own process.
	listener *control.Listener
	// inSandbox is nil unless the run's sandbox may start steps.
	inSandbox *control.Listener
	// These are nil until start, which comes before the caller gets the run.
	table  *step.Table
	server *control.Server
	events *events.Log
	// sidecars is nil unless the run has named ones.
	sidecars *sidecar.Set

	updater updater
	// stopWatching ends the goroutines that start and the first client have started.
	stopWatching context.CancelFunc
	// idle counts the time in which an open run has no live step. The table's lock guards it.
	idle                       *time.Timer
	stopping, sidecarsStopping bool
}

// listen makes the control socket, and returns its path, or "" if the host has no place for
// it. Clients wait in its queue until start.
func (s *stepSide) listen(id string) string {
	if dir, err := layout.MakeRuntimeDir(); err == nil {
		s.listener, _ = control.Listen(layout.ControlSocket(dir, id))
	}
	return s.listener.Path()
}

// socketForSandbox returns a socket for the sandbox's init to listen on. It stays s's to close.
func (s *stepSide) socketForSandbox() (socket *os.File, err error) {
	s.inSandbox.Close()
	s.inSandbox, socket, err = control.NewUnbound()
	return socket, err
}

// start serves clients, once the run's command has started or its sidecars are about to.
func (s *stepSide) start(c *controller) {
	if s.table != nil {
		return
	}
	spec, tree := c.spec, c.tree
	s.events = events.New(spec.ID)
	c.sandbox.announceDenials(s.events)
	run := step.Run{
		ID: spec.ID, Origin: c.recorder.result.Origin, Scope: tree.scope, AllowNoGroups: spec.AllowNoGroups, Sandboxed: spec.Sandbox != nil,
		UID: tree.groups[0].UID, Env: stepEnvironment(spec, tree), Dir: c.recorder.result.Directory,
		OpenSpawner: func(socket *os.File) error { return c.supervisor.conn.Send(protocol.Request{Spawner: true}, socket) },
		OpenLog:     (&stepLogs{place: runlog.OfSteps(c.recorder.destination.History, spec.ID)}).open,
		LiveChanged: func(int) {}, Events: s.events, Sidecars: len(spec.NamedSidecars),
	}
	if c.sandbox != nil {
		run.Confine, run.Conceal = c.sandbox.outside.Environ, c.sandbox.outside.Secrets.Conceal
	}
	if limit := spec.Time.IdleTimeout; spec.Open && limit > 0 {
		s.idle = time.AfterFunc(limit, func() { c.stop.Request(report.IdleTimeout) })
		run.LiveChanged = func(live int) {
			if s.idle.Stop(); live == 0 {
				s.idle.Reset(limit)
			}
		}
	}
	s.table = step.NewTable(run)

	var watching context.Context
	watching, s.stopWatching = context.WithCancel(context.Background())
	u := &s.updater
	u.scope, u.deadline, u.supervisor, u.events, u.taken = tree.scope, c.deadline, c.supervisor, s.events, make(chan bool, 1)
	u.sandbox = c.sandbox
	served := control.Run{
		Steps: s.table, Events: s.events, Description: control.NewDescription(run.UID, c.recorder.result.Sandbox),
		Stop: func() { c.stop.Request(report.Stopped) }, Update: u.update, Network: c.sandbox.currentNetwork, Used: func() {},
	}
	if payload := tree.payload(); payload != nil {
		served.Payload = payload.Path()
		served.Used = sync.OnceFunc(func() {
			var seen int64
			payload.WatchOOMKills(watching, func(total int64) {
				s.events.Add(report.Event{Kind: report.OOMKill, Count: total - seen})
				seen = total
			})
		})
	}
	s.server = control.NewServer(served)
	if s.listener != nil {
		s.server.ServeOwner(s.listener)
	}
	if s.inSandbox != nil {
		s.server.ServeSandbox(s.inSandbox)
	}
}

// stepEnvironment is the main command's, without what a service manager meant for that one process.
func stepEnvironment(spec *Spec, tree *ownedTree) []string {
	env := slices.DeleteFunc(slices.Clone(spec.main().Env), func(entry string) bool {
		return strings.HasPrefix(entry, "LISTEN_") || strings.HasPrefix(entry, "WATCHDOG_")
	})
	if tree.scope != nil && tree.scope.InvocationID != "" {
		env = environ.Set(env, "INVOCATION_ID="+tree.scope.InvocationID)
	}
	return env
}

func (s *stepSide) client() *control.Client {
	if s.server == nil {
		return control.Ended()
	}
	return s.server.Client()
}

// stop begins the teardown of every step, beside the supervisor's of the rest, and tells
// the supervisor when that is over.
func (s *stepSide) stop(grace time.Duration, supervisor *supervisorConn) {
	if s.table == nil || s.stopping {
		return
	}
	if grace == 0 {
		s.sidecars.ExpectEnd()
	}
	if s.stopping = true; s.table.Stop(grace) {
		go func() {
			s.table.WaitForTeardowns(context.Background())
			supervisor.sendNow(protocol.Request{StepsEnded: true})
		}()
	}
}

// kill ends every step at once, and waits a moment for their evidence, which needs
// subreapers that are about to be killed too.
func (s *stepSide) kill(deadline *budget.Deadline) {
	if s.table != nil {
		ctx, cancel := context.WithTimeout(context.Background(), deadline.Allow(budget.ForceTime)/3)
		defer cancel()
		s.sidecars.ExpectEnd()
		s.table.Stop(0)
		s.table.WaitForTeardowns(ctx)
	}
}

// report adds the steps and the updates to the report of a run whose processes are gone.
func (s *stepSide) report(r *report.Report, deadline *budget.Deadline) {
	if s.table == nil {
		return
	}
	s.sidecars.ExpectEnd()
	s.table.Stop(0)
	s.updater.close(r)
	ctx, cancel := deadline.Within(budget.ForceTime)
	defer cancel()
	r.Steps, r.Cleanup.UncleanSteps = s.table.Close(ctx)
	s.sidecars.Report(r)
}

// close tells the clients how the run ended, and removes the socket.
func (s *stepSide) close(r *report.Report) {
	s.listener.Close()
	s.inSandbox.Close()
	if s.server == nil {
		return
	}
	s.stopWatching()
	if s.idle != nil {
		s.idle.Stop()
	}
	ended := report.Event{Kind: report.RunEnded, Outcome: r.Outcome, Status: r.Status}
	if r.Cleanup != nil {
		ended.Verdict = r.Cleanup.Verdict
	}
	s.events.Add(ended)
	ctx, cancel := context.WithTimeout(context.Background(), budget.Moment)
	defer cancel()
	s.server.Close(ctx)
}
