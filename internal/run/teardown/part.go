package teardown

import (
	"context"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/pkg/scope"
)

// A Part is one command of a tree, which can be stopped ahead of the rest: its group, and its
// cgroup if it has one. A part gives no evidence. That comes from the whole tree's Stop.
type Part struct{ whole, own *Tree }

// Part returns the part for Groups[i]. leaf may be nil.
func (t *Tree) Part(i int, leaf *scope.Cgroup) Part {
	own := &Tree{Cgroup: leaf, Owner: t.Owner, Groups: t.Groups[i : i+1], OwnPIDs: t.OwnPIDs, Collect: t.reap}
	if t.Reaper != nil {
		own.Changed = t.Reaper.Wake()
	}
	return Part{whole: t, own: own}
}

// Ask sends the stop signals, and waits up to that long for the part to be empty. It kills nothing.
func (p Part) Ask(signals []syscall.Signal, wait time.Duration) {
	if p.own.reap(); !p.own.Empty() {
		p.own.askAndWait(context.Background(), Policy{Signals: signals, Grace: wait})
	}
}

// Stop is Tree.Stop for the part.
func (p Part) Stop(policy Policy) { p.own.Stop(context.Background(), policy) }

// CountAsLeftovers has the whole tree's evidence list the processes that the part has signalled.
func (p Part) CountAsLeftovers() { p.whole.signalled.take(&p.own.signalled) }
