package main

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/pkg/report"
)

func TestNotices(t *testing.T) {
	empty := report.Layer{State: report.Empty}
	cleanup := func(c report.Cleanup) *report.Cleanup {
		c.Groups, c.Cgroup.Layer = []report.Group{{PID: 7, Layer: empty}}, report.Layer{State: report.Waived}
		if c.Verdict == "" {
			c.Verdict, c.Reaper = report.Clean, empty
		}
		return &c
	}
	some := []report.Process{{PID: 1, Command: "a"}, {PID: 2, Command: strings.Repeat("é", 70)}, {PID: 3, Command: "c"}, {PID: 4, Command: "d"}}
	for _, c := range []struct {
		report report.Report
		want   string
	}{
		{report.Report{Outcome: report.Exited, Status: report.Status{ExitCode: new(124)}, Cleanup: cleanup(report.Cleanup{})}, ""},
		{report.Report{Outcome: report.Signaled, Status: report.Status{Signal: "SIGKILL"}, Cleanup: cleanup(report.Cleanup{})}, ""},
		{
			report.Report{Command: []string{"make"}, Outcome: report.IdleTimeout, Limits: report.Limits{IdleTimeoutSeconds: new(90.0)}, Cleanup: cleanup(report.Cleanup{Killed: some, KilledTotal: 900})},
			"no output for 1m30s (--idle-timeout); killed 900 leftover processes: a (pid 1), " + strings.Repeat("é", 60) + "... (pid 2), c (pid 3), and 897 more",
		},
		{
			report.Report{Outcome: report.Exited, Limits: report.Limits{MemoryBytes: new(int64(64 << 20))}, Usage: report.Usage{OOMKills: new(int64(2))}},
			"out of memory (OOM) at the limit of 64M; the kernel killed 2 processes",
		},
		{
			report.Report{Outcome: report.OOM, Limits: report.Limits{MemoryBytes: new(int64(64 << 20))}, Usage: report.Usage{OOMKills: new(int64(0)), OOMDKills: new(int64(1))}},
			`out of memory (OOM); systemd-oomd killed processes of the run, and "journalctl -u systemd-oomd" says why`,
		},
		{
			report.Report{Outcome: report.Exited, Limits: report.Limits{PIDs: new(int64(9))}, Usage: report.Usage{RefusedForks: new(int64(2))}},
			"the kernel refused 2 forks at the limit of 9 processes and threads (--pids)",
		},
		{
			report.Report{Outcome: report.Exited, Limits: report.Limits{PIDs: new(int64(9))}, Usage: report.Usage{RefusedForks: new(int64(1)), PIDsPeak: new(int64(8))}},
			"the kernel refused 1 fork at the process limit of a nested run or an enclosing cgroup",
		},
		{
			report.Report{Outcome: report.Exited, Scratch: &report.Scratch{Path: "/s", Kept: true}, Warnings: []string{"w"},
				Cleanup: cleanup(report.Cleanup{Verdict: report.Unclean, Reaper: report.Layer{State: report.Populated}, Survivors: some[:1], SurvivorsTotal: 1})},
			"cleanup is unclean: 1 surviving process: a (pid 1); reaper populated\nkept the scratch directory /s\nwarning: w",
		},
	} {
		if got := strings.Join(notices(&c.report), "\n"); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}
