package jsonout_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/internal/text"
)

func FuzzWrite(f *testing.F) {
	for _, seed := range []string{"<plain & é>", "\x1b[2J\x7f\u009b2J", "\\\u202e\U000E0001\U0001F600", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		var out strings.Builder
		if err := jsonout.Write(&out, s); err != nil {
			t.Fatal(err)
		}
		line := strings.TrimSuffix(out.String(), "\n")
		if text.Line(line) != line {
			t.Errorf("not printable: %q", line)
		}
		var again string
		if err := json.Unmarshal([]byte(line), &again); err != nil || utf8.ValidString(s) && again != s {
			t.Errorf("%s reads back as %q, %v", line, again, err)
		}
	})
}
