package journal

import (
	"strings"
	"testing"
	"unicode"

	"github.com/cgrun/cgrun/pkg/report"
)

func TestAnEntryIsBoundedText(t *testing.T) {
	hostile := "x\nPRIORITY=0\x1b[2J" + strings.Repeat("é", 1<<16)
	message, fields := entry(&report.Report{ID: "abc", Command: []string{hostile}, Outcome: report.Timeout, Cleanup: &report.Cleanup{
		Verdict: report.Unclean, Survivors: []report.Process{{PID: 7, Command: hostile}}, SurvivorsTotal: 1, Errors: []string{hostile},
	}})
	if !strings.HasPrefix(message, "run abc ended timeout with cleanup unclean") || !strings.HasPrefix(fields["CGRUN_SURVIVORS"], `7 x\nPRIORITY`) {
		t.Errorf("got %.80q and %.80q", message, fields["CGRUN_SURVIVORS"])
	}
	fields["MESSAGE"] = message
	for name, value := range fields {
		if value == "" || len(value) > fieldBytes+len("…") || strings.ContainsFunc(value, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }) {
			t.Errorf("%s has %d bytes: %.80q", name, len(value), value)
		}
	}
}
