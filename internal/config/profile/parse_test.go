package profile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

// show writes settings one to a line.
func show(settings []Setting) string {
	var lines []string
	for _, s := range settings {
		line := fmt.Sprintf("%s %s=%q", s.Source, s.Key, s.Values)
		if s.Table {
			line += " table"
		} else if s.List {
			line += " list"
		}
		if s.Terminal {
			line += " terminal"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

const sample = `# For tests.
timeout = 30
"grace" = '1.5s' # a comment
pids = 1_000
capture = 0x10
cpus = 1_0.5
scratch = true
env-allow = []
sidecar = [
  ["redis-server", "--port", 7000],
  '["db"]',
]
label = { team = "a", app.kubernetes = "b" }
terminal.tty = "always"

[setenv]
CI = 1

[terminal.label]
where = "desk"
`

func TestParse(t *testing.T) {
	p := Profile{File: "f"}
	if err := p.parse([]byte(sample)); err != nil {
		t.Fatal(err)
	}
	want := `f:2 timeout=["30"]
f:3 grace=["1.5s"]
f:4 pids=["1000"]
f:5 capture=["16"]
f:6 cpus=["10.5"]
f:7 scratch=["true"]
f:8 env-allow=[] list
f:9 sidecar=["[\"redis-server\",\"--port\",\"7000\"]" "[\"db\"]"] list
f:13 label=[] table
f:13 label=["team=a"] list
f:13 label=["app.kubernetes=b"] list
f:14 tty=["always"] terminal
f:16 setenv=[] table
f:17 setenv=["CI=1"] list
f:19 label=[] table terminal
f:20 label=["where=desk"] list terminal`
	if got := show(p.Settings); got != want || p.Description != "For tests." {
		t.Errorf("got %q and\n%s\nwant\n%s", p.Description, got, want)
	}
}

func TestParseErrors(t *testing.T) {
	var many strings.Builder
	for i := range maxKeys + 1 {
		fmt.Fprintf(&many, "k%d = 1\n", i)
	}
	for text, want := range map[string]string{
		"\ntimeout = 30s # why":               `f:2: TOML needs quotes around text: timeout = "30s"`,
		"oom = continue\r\n":                  `f:1: TOML needs quotes around text: oom = "continue"`,
		"pids = 1\n\npids = 2":                "f:3: key pids is already defined",
		"a = 1\nb = \"open\nc = 2":            "f:2: ",
		"a = 1\nmemory: 1G":                   "f:2: ",
		"timeout = \u201c30s\u201d":           "f:1: TOML needs straight quotes",
		"[[sidecar]]":                         "f:1: no setting takes a [[sidecar]] table",
		"a = [[[1]]]":                         "f:1: a: an array holds",
		"a = [{b = 1}]":                       "f:1: a: an array holds",
		"[terminal]\nprofile = 'x'":           "f:2: profile cannot be in [terminal]",
		"a = " + strings.Repeat("[", 500_000): "f:1: ",
		many.String():                         "f:4097: more than 4096 keys",
	} {
		p := Profile{File: "f"}
		if err := p.parse([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, "", "a = 30s", "[a]", "a = {}", "a.b.c = {d = {e = [1]}}", "[terminal]\n'' = 1979-05-27", "a = \"\xff\""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		p := Profile{File: "f"}
		if err := p.parse(text); err != nil {
			if !strings.HasPrefix(err.Error(), "f:") {
				t.Errorf("%v does not name the file", err)
			}
			return
		}
		var keys map[string]any
		if err := toml.Unmarshal(text, &struct{}{}); err != nil {
			t.Errorf("accepted what is not TOML: %v", err)
		}
		_ = toml.Unmarshal(text, &keys) // It also fails for a number or a date out of range.
		for key := range keys {
			named := func(s Setting) bool { return s.Key == key }
			if key != terminalTable && !slices.ContainsFunc(slices.Concat(p.Settings, p.bases), named) {
				t.Errorf("the key %q is passed over", key)
			}
		}
		for _, s := range p.Settings {
			if !s.List && len(s.Values) != 1 {
				t.Errorf("the plain setting %+v has not one value", s)
			}
		}
	})
}
