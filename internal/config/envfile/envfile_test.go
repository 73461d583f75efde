package envfile

import (
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                  nil,
		"# a\n\n  A = b c \t\nB=":           {"A=b c", "B="},
		"export A=1\nexport\tB=2\nexport A": {"A=1", "B=2"},
		"export=1\nexported=2":              {"export=1", "exported=2"},
		"A=1 # one\nB=#fff\nC= # none":      {"A=1", "B=#fff", "C="},
		`A='$B \n "x" # y' # z`:             {`A=$B \n "x" # y`},
		`A="a\nb \"c\" \\ \$D \d it's"`:     {"A=a\nb \"c\" \\ $D \\d it's"},
		"A=\"one\ntwo\"\nB='3\n4'\nC=5":     {"A=one\ntwo", "B=3\n4", "C=5"},
		"A=x=y\nB=5$\nC=it's\nD={\"a\": 1}": {"A=x=y", "B=5$", "C=it's", `D={"a": 1}`},
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			if got, err := Parse("f", strings.ReplaceAll(text, "\n", end)); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q with lines that end in %q: got %q, %v; want %q", text, end, got, err, want)
			}
		}
	}
}

func TestARefusalHasTheLineAndNoSecret(t *testing.T) {
	for line, want := range map[string]string{
		"hunter2":                               "not NAME=VALUE",
		"A: hunter2":                            "not NAME=VALUE",
		"1A=hunter2":                            "not NAME=VALUE",
		"A=x$hunter2":                           "single quotes",
		`A="${hunter2}"`:                        "single quotes",
		"A=`hunter2`":                           "single quotes",
		`A=hunter2\`:                            "backslash",
		`A="hunter2`:                            "never closed",
		`A='hunter2`:                            "never closed",
		`A="a"hunter2`:                          "after its closing quote",
		"A=“hunter2”":                           "curly",
		"A=hunter2\x00":                         "NUL",
		"A=" + strings.Repeat("hunter2", 20000): "128 KiB",
	} {
		_, err := Parse("f", "# comment\r\nB='two\nlines'\n\n"+line+"\nC=1\n")
		if err == nil || !strings.HasPrefix(err.Error(), "f:5: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q", line, err, want)
		}
	}
}

// The values themselves are compared with systemd's in the end-to-end tests.
func TestParseSystemdWarns(t *testing.T) {
	entries, warnings, err := ParseSystemd("f", "export A=1\n; comment\nB=2 # two\nset -a\nC='3' # three\nD='# 4'\n")
	if want := []string{"A=1", "B=2 # two", "C=3# three", "D=# 4"}; err != nil || !slices.Equal(entries, want) {
		t.Errorf("got %q, %v", entries, err)
	}
	if !slices.EqualFunc(warnings, []string{"f:3: the #", "f:4: the line", "f:5: the #"}, strings.HasPrefix) {
		t.Errorf("got the warnings %q", warnings)
	}
	if _, _, err := ParseSystemd("f", "A=1\nB=\"2\nC=3\n"); err == nil || !strings.HasPrefix(err.Error(), "f:2: ") {
		t.Errorf("an open quote gives %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("export A=\"a\\\n\\tb\" # c\r\nB='x'\\\n y\n")
	f.Add(`A="b c" 'D=\x41\s\u00e9' E=\`)
	f.Fuzz(func(t *testing.T, text string) {
		dotenv, _ := Parse("f", text)
		unit, _, _ := ParseSystemd("f", text)
		words, _ := SplitSystemd(text)
		for _, entry := range slices.Concat(dotenv, unit, words) {
			if name, _, ok := strings.Cut(entry, "="); !ok || !isName(name) || strings.ContainsRune(entry, 0) {
				t.Errorf("%q gives %q", text, entry)
			}
		}
		// Single quotes keep any text that has none, apart from its line ends.
		if !strings.ContainsAny(text, "'\r\x00") && len(text) < 1000 {
			if got, err := Parse("f", "A='"+text+"'"); err != nil || !slices.Equal(got, []string{"A=" + text}) {
				t.Errorf("%q in quotes gives %q, %v", text, got, err)
			}
		}
	})
}
