package runner

import (
	"encoding/json"

	"github.com/cgrun/cgrun/internal/live"
	"github.com/cgrun/cgrun/internal/threads"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
)

// What the controller does while its supervisor starts.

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
	_, _ = json.Marshal(&report.Report{})
	live.Note{}.Encode()
	protocol.RehearseReceiving()
}
