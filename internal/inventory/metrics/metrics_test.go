package metrics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/pkg/report"
)

// finished is a run that starts at a Unix time and takes 1.5 s.
func finished(uid int, unit string, start int64, outcome report.Outcome, status int) inventory.Run {
	r := inventory.Run{ID: fmt.Sprint("r", start), Unit: unit, User: fmt.Sprint("u", uid), State: inventory.Finished, Outcome: outcome, ExitStatus: &status}
	r.UID, r.StartedAt, r.EndedAt = uid, time.Unix(start, 0), time.Unix(start+1, 5e8)
	return r
}

func TestEachUnitNameHasItsLastRunAndSuccess(t *testing.T) {
	overlapping := finished(1, "c.scope", 10, report.Exited, 0)
	overlapping.EndedAt = time.Unix(50, 0)
	got := Format([]inventory.Run{
		finished(1, "a.scope", 10, report.Exited, 0), finished(1, "a.scope", 20, report.Exited, 0), finished(1, "a.scope", 30, report.Timeout, 124),
		finished(2, "a.scope", 40, report.Exited, 3), finished(1, "b.scope", 10, report.Stopped, 0),
		overlapping, finished(1, "c.scope", 20, report.Refused, 125), finished(1, "cgrun-k3v9x2m7.scope", 10, report.Exited, 0),
	}, "u1")
	for _, want := range []string{
		`exit_status{user="u1",unit="a.scope"} 124`, `duration_seconds{user="u1",unit="a.scope"} 1.5`, `success_timestamp_seconds{user="u1",unit="a.scope"} 21`,
		`exit_status{user="u2",unit="a.scope"} 3`, `success_timestamp_seconds{user="u2",unit="a.scope"} 0`,
		`success_timestamp_seconds{user="u1",unit="b.scope"} 0`, `exit_status{user="u1",unit="c.scope"} 0`,
	} {
		if !strings.Contains(got, "\ncgrun_unit_last_"+want+"\n") {
			t.Errorf("no %s in:\n%s", want, got)
		}
	}
	if strings.Contains(got, "k3v9x2m7") {
		t.Errorf("a default name has series:\n%s", got)
	}
}

func TestOneUsersUnitNamesAreBounded(t *testing.T) {
	runs := []inventory.Run{finished(0, "nightly.scope", 1, report.Exited, 0)}
	for i := range int64(500) {
		runs = append(runs, finished(1, fmt.Sprint("job-", i, ".scope"), 10+i, report.Exited, 0))
	}
	got := Format(runs, "u0")
	if n := strings.Count(got, "\ncgrun_unit_last_exit_status{"); n != maxUnits+1 {
		t.Errorf("%d names have series", n)
	}
	for _, want := range []string{`unit="nightly.scope"`, `unit="job-499.scope"`, `cgrun_units_omitted{user="u1"} 300`} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s", want)
		}
	}
}
