package report_test

import (
	"testing"

	"github.com/cgrun/cgrun/pkg/report"
)

func TestExitStatus(t *testing.T) {
	code := func(n int) report.Status { return report.Status{ExitCode: &n} }
	for _, c := range []struct {
		outcome report.Outcome
		status  report.Status
		want    int
	}{
		{report.Exited, code(0), 0}, {report.Exited, code(124), 124}, {report.ExecFailed, code(127), 127},
		{report.Signaled, report.Status{Signal: "SIGSEGV"}, 139}, {report.Stopped, code(7), 7}, {report.Stopped, report.Status{}, 143},
		{report.Timeout, code(0), 124}, {report.IdleTimeout, code(0), 124}, {report.CPULimit, code(0), 124},
		{report.OutputLimit, code(0), 124}, {report.OOM, code(0), 137},
	} {
		for verdict, want := range map[report.Verdict]int{report.Clean: c.want, report.Forced: 123, report.Unclean: 123, "": 123} {
			r := report.Report{Outcome: c.outcome, Status: c.status, Cleanup: &report.Cleanup{Verdict: verdict}}
			if got := r.ExitStatus(); got != want {
				t.Errorf("%s and %q give %d, want %d", c.outcome, verdict, got, want)
			}
		}
	}
	if got := (&report.Report{Outcome: report.Refused}).ExitStatus(); got != 125 {
		t.Errorf("a refusal gives %d", got)
	}
}
