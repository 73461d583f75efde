package serve

import (
	"encoding/json"
	"testing"

	"github.com/cgrun/cgrun/internal/jsonout"
)

// Whatever a line holds, its response must be JSON, and its settings must be read or refused.
func FuzzRequest(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"exec","params":{"run":"a","command":["b",{"base64":"/w=="}],"setenv":{"A":1},"ro":[],"tty":true}}`)
	f.Add(`{"jsonrpc":"2.0","id":"\ud800","method":"open","params":{"sidecar":[["a"]],"\udc00":1}}`)
	f.Add("\ufeff{\"id\":[1],\"id\":2} x\r")
	f.Add("{\"id\":\"\xff\"}")
	f.Fuzz(func(t *testing.T, line string) {
		r, err := parseRequest([]byte(line))
		if r.id != nil && !json.Valid(r.id) {
			t.Fatalf("the id is %q", r.id)
		}
		if err == nil && r.method != "" && !json.Valid([]byte(line)) && line[0] != "\ufeff"[0] {
			t.Fatal("a line that is not JSON was accepted")
		}
		if err == nil {
			_, err = readStep(&params{members: r.params})
		}
		if err != nil {
			refusal := explain(err)
			if encoded, err := jsonout.Compact(refusal); err != nil || !json.Valid(encoded) || refusal.Code == otherRefusal {
				t.Fatalf("the refusal is %s; %v", encoded, err)
			}
		}
	})
}
