package report_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/cgrun/cgrun/pkg/report"
)

// This reads what "cgrun --report" or "cgrun --json" wrote.
func Example() {
	written := []byte(`{
		"schema": 1, "id": "k3v9x2m7", "command": ["make", "test"], "outcome": "timeout", "signal": "SIGTERM",
		"cleanup": {"verdict": "clean", "killed": [{"pid": 4340, "command": "node server.js"}], "killed_total": 1}
	}`)
	var r report.Report
	if err := json.Unmarshal(written, &r); err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Outcome, r.ExitStatus())
	// A refusal has no cleanup.
	if r.Cleanup != nil && r.Cleanup.Verdict == report.Clean {
		fmt.Println("nothing is left; killed:", r.Cleanup.Killed[0].Command)
	}
	// Output:
	// timeout 124
	// nothing is left; killed: node server.js
}

func ExampleHistory() {
	history := report.DefaultHistory()
	if history == nil {
		log.Fatal("no home directory")
	}
	ids, err := history.IDs()
	if err != nil {
		log.Fatal(err)
	}
	for _, id := range ids {
		// A record may be damaged, or pruned since it was listed.
		if r, err := history.Load(id); err == nil {
			fmt.Println(r.ID, r.Outcome, r.Command)
		}
	}
}
