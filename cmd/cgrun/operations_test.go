package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/internal/inventory/metrics"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/report"
)

func oddRuns() []inventory.Run {
	started := report.Origin{StartedAt: time.Now().Add(-90 * time.Minute)}
	return []inventory.Run{
		{ID: "k3v9x2m7", Unit: "cgrun-k3v9x2m7.scope", User: "alice", State: inventory.Abandoned, Origin: started,
			Command: []string{"a\"b\\c\n\x1b[2J\xff", strings.Repeat("日本語", 50)}, MemoryBytes: new(int64(1 << 30))},
		{ID: "p0q1r2s3", Unit: strings.Repeat("u", 200) + ".scope", User: "root", State: inventory.Running, Origin: started},
		{ID: "t4v5w6x7", User: "root", State: inventory.Finished, Outcome: "x\"} 1\nevil{a=\"", EndedAt: time.Now()},
	}
}

func TestTheListFitsTheTerminal(t *testing.T) {
	for _, all := range []bool{false, true} {
		l := listing{selection: selection{filter: inventory.Filter{Include: inventory.Include{Finished: all}}}}
		for width := 1; width < 200; width++ {
			lines := l.table(oddRuns(), width)
			for _, line := range lines {
				if uniseg.StringWidth(line) > width || strings.ContainsAny(line, "\x1b\n") {
					t.Fatalf("at width %d: %q", width, line)
				}
			}
			if width >= 80 && (!strings.HasPrefix(lines[1], "k3v9x2m7") || !strings.Contains(lines[1], "abandoned") || !strings.HasSuffix(lines[0], "COMMAND")) {
				t.Fatalf("at width %d, too much is cut:\n%s", width, strings.Join(lines, "\n"))
			}
		}
		if lines := l.table(oddRuns(), 0); strings.Contains(strings.Join(lines, ""), "…") {
			t.Errorf("a pipe got a cut table:\n%s", strings.Join(lines, "\n"))
		}
	}
}

func TestOneRecordCannotWidenEveryRow(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	runs := append(oddRuns(), inventory.Run{ID: "a", State: inventory.Finished, Unit: huge, Outcome: report.Outcome(huge), Verdict: report.Verdict(huge)})
	l := listing{selection: selection{filter: inventory.Filter{Include: inventory.Include{Finished: true}}}}
	for _, line := range l.table(runs, 0) {
		if len(line) > 2000 {
			t.Fatalf("a line has %d bytes", len(line))
		}
	}
}

func TestALogIsEscapedWhereverItsWritesAreSplit(t *testing.T) {
	const raw, want = "é日\tb\r\n\x1b[2J\rx\u009b\xff\n\xe6", "é日\tb\n" + `\x1b[2J\rx\u009b\xff` + "\n" + `\xe6`
	for size := 1; size <= len(raw); size++ {
		if got := escaped(raw, size); got != want {
			t.Errorf("in writes of %d: got %q, want %q", size, got, want)
		}
	}
}

func TestPromtoolAcceptsTheMetricsAndTheAlert(t *testing.T) {
	testhost.Need(t, testhost.Disposable)
	printed := metrics.Format(oddRuns(), "bob")
	for _, want := range []string{
		`cgrun_runs{user="bob",state="abandoned"} 0`,
		`cgrun_memory_bytes{user="alice",state="abandoned"} 1073741824`,
		`program="a\"b\\c\\n\\x1b[2J\\xff"} 1`,
		`cgrun_recent_runs{user="root",outcome="other",verdict="none"} 1`,
	} {
		if !strings.Contains(printed, want+"\n") {
			t.Errorf("no %s in\n%s", want, printed)
		}
	}
	for _, args := range [][]string{{"check", "metrics"}, {"test", "rules", "testdata/rules_test.yml"}} {
		cmd := exec.Command("promtool", args...)
		cmd.Stdin = strings.NewReader(printed)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

// Whatever a run prints, and wherever its writes are split, a terminal gets the
// same printable text.
func FuzzEscaper(f *testing.F) {
	f.Add("é日\tb\r\n\x1b[2J\r\r\n\xe6\xf0\x9f\r", uint8(1))
	f.Fuzz(func(t *testing.T, raw string, size uint8) {
		got, whole := escaped(raw, int(size)+1), escaped(raw, len(raw)+1)
		if flat := strings.NewReplacer("\n", " ", "\t", " ").Replace(got); got != whole || text.Line(flat) != flat {
			t.Errorf("got %q in pieces, and %q whole", got, whole)
		}
	})
}

func escaped(raw string, writeSize int) string {
	var got strings.Builder
	e := &escaper{to: &got}
	for chunk := range slices.Chunk([]byte(raw), writeSize) {
		_, _ = e.Write(chunk)
	}
	_ = e.Close()
	return got.String()
}

func FuzzFit(f *testing.F) {
	f.Add("日本語 e\u0301\U0001F1E9\U0001F1EA\u2764\ufe0f", uint8(4))
	f.Fuzz(func(t *testing.T, s string, room uint8) {
		s, width := text.Line(s), int(room)+1
		if got := fit(s, width); displayWidth(got) > width || !strings.HasPrefix(s, strings.TrimSuffix(got, "…")) {
			t.Errorf("%q in %d cells is %q", s, width, got)
		}
	})
}
