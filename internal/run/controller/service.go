package controller

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/internal/linux/environ"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/internal/run/budget"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/service"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/scope"
)

// serviceSide lets the main command take this process's place before a service
// manager. It does nothing unless the program exists for this one run.
type serviceSide struct {
	handover service.Handover
	// active says that a manager started this very process.
	active bool
	// relay is nil unless the manager takes notifications.
	relay *service.Relay
	// supervisor is set by start, which comes before the caller gets the run.
	supervisor *supervisorConn
}

func newServiceSide(spec *Spec) *serviceSide {
	if !spec.Scope.InService || !spec.Subreaper {
		return &serviceSide{}
	}
	return &serviceSide{handover: service.NewHandover(), active: manager.StartedThisProcess()}
}

// listen makes the socket for notifications. It must come before the sandbox is
// planned, since the sandbox has to show it.
func (s *serviceSide) listen(spec *Spec) (err error) {
	if !s.active || !service.ManagerListens() {
		return nil
	}
	if s.relay, err = service.NewRelay(spec.Sandbox != nil); err != nil {
		return fmt.Errorf("the command cannot notify the service manager: %w", err)
	}
	if spec.Sandbox != nil {
		spec.Sandbox = new(*spec.Sandbox)
		spec.Sandbox.ReadOnly = append(slices.Clip(spec.Sandbox.ReadOnly), s.relay.Address())
	}
	return nil
}

// adapt rewrites the commands' environment and streams, once the run is placed.
func (s *serviceSide) adapt(spec *Spec, placement *scope.Placement) {
	main := spec.main()
	if len(s.handover.OwnPID) > 0 {
		main.Env = slices.DeleteFunc(environ.Set(main.Env, s.handover.Set...), func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return slices.Contains(s.handover.Unset, name)
		})
	}
	if s.relay != nil {
		for i := range spec.Commands {
			spec.Commands[i].Env = service.RedirectNotifications(spec.Commands[i].Env, s.relay)
		}
	}
	if s.active && hasOwnUnit(placement) {
		relayJournal(spec)
	}
}

func hasOwnUnit(placement *scope.Placement) bool {
	return placement != nil && placement.Backend == scope.Systemd
}

// relayJournal has this process carry the output that is bound for the journal, which
// files each line under the unit of the process that wrote it.
func relayJournal(spec *Spec) {
	// A file would be handed to the command, but any other writer is fed from a pipe.
	// Streams that have the same writer share the pipe, which keeps their order.
	var relayed io.Writer
	for i := range spec.Streams.Commands {
		streams := &spec.Streams.Commands[i]
		for _, stream := range []*io.Writer{&streams.Stdout, &streams.Stderr} {
			if file, isFile := (*stream).(*os.File); isFile && service.IsJournal(file) {
				if relayed == nil {
					relayed = &struct{ io.Writer }{file}
				}
				*stream = relayed
			}
		}
	}
}

func (s *serviceSide) addTo(plan *protocol.Plan, placement *scope.Placement) {
	plan.Commands[0].PIDVariables = s.handover.OwnPID
	if s.active {
		plan.Service = &protocol.Service{SharesCgroup: !hasOwnUnit(placement)}
	}
}

// start begins to relay. It also logs the scope's warnings, because the report that
// has them is printed only when the service ends.
func (s *serviceSide) start(spec *Spec, tree *ownedTree, supervisor *supervisorConn) {
	s.supervisor = supervisor
	if s.active && tree.scope != nil {
		service.LogWarnings(spec.Names, tree.scope.Warnings())
	}
	if s.relay == nil {
		return
	}
	run := service.Run{
		Leader: tree.groups[0].PID, UID: os.Geteuid(),
		OwnPIDNamespace: spec.Sandbox != nil, BoundToService: hasOwnUnit(tree.placement),
	}
	if spec.User != nil {
		run.UID = spec.User.UID
	}
	if payload := tree.payload(); payload != nil {
		run.Cgroup = payload.Path()
	}
	s.relay.Start(run)
}

// signal has the supervisor deliver sig. Only the supervisor can tell whether the
// manager has sent it to the command already.
func (s *serviceSide) signal(tree *ownedTree, sig syscall.Signal) error {
	return tree.withMainGroup(func(pidfdgroup.Group) error {
		s.supervisor.sendNow(protocol.Request{Signal: sig})
		return nil
	})
}

// teardownBegan turns the service's watchdog off, since the command no longer pings it.
func (s *serviceSide) teardownBegan() {
	if s.active {
		service.StopWatchdog()
	}
}

// finish relays the last notifications.
func (s *serviceSide) finish(deadline *budget.Deadline) error {
	if s.relay == nil {
		return nil
	}
	ctx, cancel := deadline.Within(budget.ForceTime)
	defer cancel()
	if err := s.relay.Close(ctx); err != nil {
		return fmt.Errorf("some of the command's notifications did not reach the service manager: %w", err)
	}
	return nil
}
