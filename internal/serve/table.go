package serve

import (
	"fmt"
	"sync"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

const (
	// maxKept bounds the reports that are kept for a later wait, stop or close.
	maxKept = 64 << 20
	// maxExecs is how many execs run at once. It is just below what one run takes, so that
	// the others wait for their turn and are not refused.
	maxExecs = 1000
)

// entry is a run that the client has opened, or a step that it has started.
type entry struct {
	name string
	// streams is nil for a run.
	streams *streams
	// ended is closed once report is set.
	ended  chan struct{}
	report *report.Report

	mu sync.Mutex
	// process is dropped at the end, so that only the report stays in memory.
	process *runner.Process
}

// live returns the process, or nil once it has ended.
func (e *entry) live() *runner.Process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.process
}

// table has the server's runs and steps: all that are live, and the latest that have ended.
type table struct {
	// execs holds a token for each exec that is running.
	execs chan struct{}
	// owned counts the runs and steps that end with the server, from their request on.
	owned sync.WaitGroup
	// over is closed once the server is stopping and all of those have ended.
	over chan struct{}

	mu      sync.Mutex
	entries map[string]*entry
	// kept are the entries that have ended, oldest first.
	kept     []*entry
	keptSize int
	notClean bool
}

func newTable() *table {
	return &table{execs: make(chan struct{}, maxExecs), over: make(chan struct{}), entries: map[string]*entry{}}
}

func (t *table) add(process *runner.Process, streams *streams) *entry {
	e := &entry{name: process.ID(), streams: streams, ended: make(chan struct{}), process: process}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries[e.name] = e
	return e
}

// finish gives an entry its report, and forgets the oldest others if there is no room.
func (t *table) finish(e *entry, r *report.Report) {
	e.mu.Lock()
	e.process, e.report = nil, r
	e.mu.Unlock()
	close(e.ended)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept, t.keptSize = append(t.kept, e), t.keptSize+sizeOf(r)+overhead
	for t.keptSize > maxKept && len(t.kept) > 1 {
		oldest := t.kept[0]
		t.kept[0], t.kept = nil, t.kept[1:]
		t.keptSize -= sizeOf(oldest.report) + overhead
		delete(t.entries, oldest.name)
	}
}

// findRun returns nil unless the client has opened that run.
func (t *table) findRun(id string) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[id]; e != nil && e.streams == nil {
		return e
	}
	return nil
}

func (t *table) findStep(name string) (*entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[name]; e != nil && e.streams != nil {
		return e, nil
	}
	return nil, refuseKey(report.CodeNotFound, "step", fmt.Sprintf("this server has not started a step %.60q, or it ended too long ago", name), "")
}

// noteVerdict remembers a run that was not clean.
func (t *table) noteVerdict(r *report.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notClean = t.notClean || r.Cleanup != nil && r.Cleanup.Verdict != report.Clean
}

// waitForTeardowns is for a server whose context has ended, which has begun them all.
func (t *table) waitForTeardowns() error {
	t.owned.Wait()
	close(t.over)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.notClean {
		return ErrNotClean
	}
	return nil
}
