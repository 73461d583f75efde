package live_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestLiveEncodesWithinItsBound(t *testing.T) {
	// JSON takes six bytes for each of these.
	huge := strings.Repeat("\x01", 1<<17)
	labels := map[string]string{"a": "kept", "big": huge}
	for i := range 10000 {
		labels[fmt.Sprint("k", i)] = "v"
	}
	for name, c := range map[string]struct {
		change    func(*live.Note)
		truncated bool
	}{
		"plain":          {func(*live.Note) {}, false},
		"long argument":  {func(l *live.Note) { l.Command = []string{"sh", huge} }, true},
		"many arguments": {func(l *live.Note) { l.Command = slices.Insert(make([]string, 1<<17), 0, "sh") }, true},
		"everything":     {func(l *live.Note) { l.Command, l.Labels, l.Directory = []string{"sh", huge}, labels, huge }, true},
	} {
		note := live.Note{ID: "abc", Command: []string{"sh"}, Scratch: "/tmp/s", Origin: report.Origin{Labels: map[string]string{"a": "kept"}}}
		c.change(&note)
		data := note.Encode()
		var got live.Note
		if err := json.Unmarshal(data, &got); err != nil || len(data) > 32<<10 {
			t.Fatalf("%s: %d bytes, %v", name, len(data), err)
		}
		if got.Truncated != c.truncated || got.ID != "abc" || got.Scratch != "/tmp/s" || got.Labels["a"] != "kept" || got.Command[0] != "sh" {
			t.Errorf("%s: got %.200s", name, data)
		}
	}
}
