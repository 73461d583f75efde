package step

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/events"
	"github.com/cgrun/cgrun/internal/run/spawner"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

const (
	// MaxLive bounds the steps that a run has at one time.
	MaxLive = 1024
	// MaxLiveFromInside bounds those of them that its sandbox asked for.
	MaxLiveFromInside = 256
	// MaxDepth bounds how deeply steps nest.
	MaxDepth = 16

	// remembered is how many ended steps a live run can still give the report of.
	remembered = 1000
	// listed is how many steps the run's report lists. Up to half may be old ones that
	// were not clean.
	listed = 100
)

// Run is what steps need of the run that they are in.
type Run struct {
	ID     string
	Origin report.Origin
	// Scope is nil if the cgroup layer is waived.
	Scope         *scope.Scope
	AllowNoGroups bool
	Sandboxed     bool
	// Sidecars is how many numbers, from 1, are kept for the steps that are named sidecars.
	Sidecars int
	// UID is who the commands run as.
	UID int
	// Env and Dir are the main command's.
	Env []string
	Dir string
	// Confine, in a sandbox, puts the sandbox's own variables in an environment from outside.
	Confine func(env []string) []string
	// Conceal, in a sandbox, puts stand-ins for the real values of secrets in arguments.
	Conceal func(args []string) []string

	// OpenSpawner passes socket to the run's spawner. It is called before the first step.
	OpenSpawner func(socket *os.File) error
	// OpenLog returns the log for the output of a step that has no client to take it.
	OpenLog func(number int) io.WriteCloser
	// LiveChanged is told the number of live steps, whenever that changes.
	LiveChanged func(live int)
	Events      *events.Log
}

// Table holds the steps of one run. Its methods are safe for concurrent use.
type Table struct {
	run Run
	// ending is closed when the run takes no more steps.
	ending chan struct{}

	mu      sync.Mutex
	spawner *spawner.Conn
	last    int
	// live has the steps from their Prepare to their Finish.
	live map[int]*Step
	// ended has the latest steps to finish, and notClean the first that were not clean.
	ended                  []endedStep
	notClean               []*report.Report
	total, failed, unclean int
}

type endedStep struct {
	report     *report.Report
	fromInside bool
}

// NewTable returns a table with no steps. It starts nothing until the first.
func NewTable(run Run) *Table {
	return &Table{run: run, ending: make(chan struct{}), live: map[int]*Step{}, last: run.Sidecars}
}

// Caller says who asks for a step.
type Caller struct {
	// Parent is the number of the step that the caller is part of, or 0.
	Parent int
	// Inside means that the caller is in the run's sandbox.
	Inside bool
	// Sidecar is the number of the named sidecar that the step is, or 0. Output then gets
	// a copy of what goes to its log.
	Sidecar int
	Output  io.Writer
	// Unlisted keeps a step out of the run's events and report, if it ends clean.
	Unlisted bool
}

// add gives a step its number and its place, or says why there is none.
func (t *Table) add(s *Step, caller Caller) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if channel.IsClosed(t.ending) {
		return fault.New(report.CodeEnded, fault.None, "run "+t.run.ID+" is ending, and takes no more steps", "")
	}
	if caller.Parent != 0 {
		if s.parent = t.live[caller.Parent]; s.parent == nil || s.parent.tearingDown {
			return fault.New(report.CodeEnded, fault.None, fmt.Sprintf("step %s/%d is ending, and takes no more steps", t.run.ID, caller.Parent), "")
		}
		s.depth = s.parent.depth + 1
	}
	if err := t.checkRoom(s.depth, caller.Inside); err != nil {
		return err
	}
	if t.spawner == nil {
		conn, socket, err := spawner.Pair()
		if err != nil {
			return err
		}
		defer socket.Close()
		if err := t.run.OpenSpawner(socket); err != nil {
			_ = conn.Close()
			return fault.Tag(report.CodeLost, fault.None, fmt.Errorf("cannot reach the run's supervisor: %w", err))
		}
		t.spawner = conn
	}
	if s.number = caller.Sidecar; s.number == 0 {
		t.last++
		s.number = t.last
	}
	s.caller, s.spawner, t.live[s.number] = caller, t.spawner, s
	s.describe()
	t.announceLive()
	return nil
}

// announceLive does not count sidecars, which live as long as the run does.
func (t *Table) announceLive() {
	live := len(t.live)
	for number := 1; number <= t.run.Sidecars; number++ {
		if t.live[number] != nil {
			live--
		}
	}
	t.run.LiveChanged(live)
}

func (t *Table) checkRoom(depth int, inside bool) error {
	full := func(limit int, what string) error {
		return fault.New(report.CodeTooMany, fault.None, fmt.Sprintf("a run can have at most %d %s", limit, what), "wait for one to end")
	}
	fromInside := 0
	for _, s := range t.live {
		if s.caller.Inside {
			fromInside++
		}
	}
	switch {
	case depth >= MaxDepth:
		return full(MaxDepth, "steps one inside another")
	case len(t.live) >= MaxLive:
		return full(MaxLive, "live steps")
	case inside && fromInside >= MaxLiveFromInside:
		return full(MaxLiveFromInside, "live steps that were started from inside its sandbox")
	}
	return nil
}

// remove takes a step off the table, and keeps its report unless that is nil.
func (t *Table) remove(s *Step, r *report.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.live[s.number] == nil {
		return
	}
	delete(t.live, s.number)
	t.announceLive()
	if r == nil || s.caller.Unlisted && r.Cleanup.Verdict == report.Clean {
		return
	}
	t.total++
	if r.ExitStatus() != 0 && (s.caller.Sidecar == 0 || r.Outcome != report.Stopped) {
		t.failed++
	}
	if r.Cleanup.Verdict == report.Unclean {
		t.unclean++
		if s.parent != nil {
			s.parent.uncleanSteps++
		}
	}
	if r.Cleanup.Verdict != report.Clean && len(t.notClean) < listed/2 {
		t.notClean = append(t.notClean, r)
	}
	t.ended = append(t.ended[max(len(t.ended)-remembered+1, 0):], endedStep{r, s.caller.Inside})
	t.run.Events.Add(report.Event{
		Kind: report.StepEnded, Step: s.number, Command: r.Command, Outcome: r.Outcome, Status: r.Status, Verdict: r.Cleanup.Verdict,
		Count: int64(r.Cleanup.KilledTotal),
	})
}

// Find returns the step with that number if it is live, and otherwise its report. A
// caller from inside the sandbox finds only steps that were started from there.
func (t *Table) Find(number int, inside bool) (*Step, *report.Report, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.live[number]; s != nil && (s.caller.Inside || !inside) {
		return s, nil, nil
	}
	for _, e := range slices.Backward(t.ended) {
		if e.report.Step == number && (e.fromInside || !inside) {
			return nil, e.report, nil
		}
	}
	if i := slices.IndexFunc(t.notClean, func(r *report.Report) bool { return r.Step == number }); i >= 0 && !inside {
		return nil, t.notClean[i], nil
	}
	cause := fmt.Sprintf("run %s has no step %d", t.run.ID, number)
	if !inside && number >= 1 && number <= t.last {
		cause = fmt.Sprintf("step %s/%d was refused, or is not among the latest %d to end", t.run.ID, number, remembered)
	}
	return nil, nil, fault.New(report.CodeNotFound, fault.None, cause, "")
}

// Live returns the steps that have not finished, in order.
func (t *Table) Live() []*Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.live), func(a, b *Step) int { return cmp.Compare(a.number, b.number) })
}

// closeToChildren lets s take no more steps, and returns those that it has.
func (t *Table) closeToChildren(s *Step) (children []*Step) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.tearingDown = true
	for _, other := range t.live {
		if other.parent == s {
			children = append(children, other)
		}
	}
	return children
}

// Stop refuses further steps, and begins the teardown of every live one, with at most that
// grace. Sidecars are left running, unless the grace is zero. It reports whether the run ever had a step.
func (t *Table) Stop(grace time.Duration) (hadSteps bool) {
	t.mu.Lock()
	if !channel.IsClosed(t.ending) {
		close(t.ending)
	}
	hadSteps = t.spawner != nil
	t.mu.Unlock()
	live := t.Live()
	if len(live) > 0 && t.run.Scope != nil {
		// A frozen step could not act on its stop signal, nor its subreaper reap it.
		_ = t.run.Scope.Payload.Thaw()
	}
	for _, s := range live {
		if s.caller.Sidecar == 0 || grace == 0 {
			s.StopWithin(report.Stopped, grace)
		}
	}
	return hadSteps
}

// WaitForTeardowns returns once Stop's teardowns are over, or ctx ends.
func (t *Table) WaitForTeardowns(ctx context.Context) {
	for _, s := range t.Live() {
		if s.stopping.Err() == nil {
			continue
		}
		select {
		case <-s.tornDown:
		case <-ctx.Done():
		}
	}
}

// Close gives the clients of stopped steps until ctx ends to conclude them, and sums up
// the steps. One whose teardown is still not over counts as unclean. The summary is nil
// for a run that had no step.
func (t *Table) Close(ctx context.Context) (summary *report.Steps, unclean int) {
	for _, s := range t.Live() {
		s.finishBy(ctx)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spawner != nil {
		_ = t.spawner.Close()
	}
	if t.total == 0 {
		return nil, 0
	}
	chosen := slices.Clone(t.notClean)
	for _, e := range slices.Backward(t.ended) {
		if len(chosen) < listed && !slices.Contains(t.notClean, e.report) {
			chosen = append(chosen, e.report)
		}
	}
	slices.SortFunc(chosen, func(a, b *report.Report) int { return cmp.Compare(a.Step, b.Step) })
	summary = &report.Steps{Total: t.total, Failed: t.failed}
	for _, r := range chosen {
		summary.Listed = append(summary.Listed, *r)
	}
	return summary, t.unclean
}
