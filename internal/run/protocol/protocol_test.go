package protocol_test

import (
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// With another user, root reads these from a process that is not root's.
func FuzzEvent(f *testing.F) {
	for _, seed := range []protocol.Event{
		{},
		{Started: true},
		{Placed: &protocol.Placed{Scope: &scope.Handover{}}},
		{Ready: &protocol.Ready{Groups: []pidfdgroup.Group{{PID: -1}}}},
		{Final: &protocol.Final{}},
		{Final: &protocol.Final{Outcome: report.Exited, Statuses: []report.Status{{ExitCode: new(0)}, {}, {Signal: "SIGTERM"}}}},
	} {
		data, err := wire.Encode(seed)
		must.Do(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		event, err := wire.Decode[protocol.Event](data)
		if err != nil || event.Final == nil {
			return
		}
		r := report.Report{ID: "id", Scratch: &report.Scratch{Path: "/scratch"}, Sidecars: make([]report.Sidecar, 1)}
		event.Final.Into(&r)
		if r.ID != "id" || r.Scratch.Path != "/scratch" || len(r.Sidecars) != 1 || r.Cleanup == nil {
			t.Errorf("the account changed the report to %+v", r)
		}
	})
}
