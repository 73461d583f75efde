package protocol_test

import (
	"encoding/json"
	"testing"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
)

// With another user, root reads these from a process that is not root's.
func FuzzEvent(f *testing.F) {
	for _, seed := range []string{
		`{"Started":true}`, `{"Final":{"Outcome":"exited","Statuses":[{"exit_code":0},{},{"signal":"SIGTERM"}]}}`,
		`{"Placed":{"Scope":{"Placement":{}}}}`, `{"Ready":{"Groups":[{"PID":-1}]}}`, `{"Final":{}}`, `null`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var event protocol.Event
		if json.Unmarshal(data, &event) != nil || event.Final == nil {
			return
		}
		r := report.Report{ID: "id", Scratch: &report.Scratch{Path: "/scratch"}, Sidecars: make([]report.Sidecar, 1)}
		event.Final.Into(&r)
		if r.ID != "id" || r.Scratch.Path != "/scratch" || len(r.Sidecars) != 1 || r.Cleanup == nil {
			t.Errorf("the account changed the report to %+v", r)
		}
	})
}
