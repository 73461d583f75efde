package textfile_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/config/textfile"
)

type document struct {
	Memory struct{ Limit int64 } `json:"memory"`
	CPU    struct{ Shares uint16 }
	Args   []string `json:"args"`
	Mounts []struct{ To string }
	Notes  map[string]string `json:"notes"`
}

// In these texts, "|" stands for the end of a line.
var badDocuments = map[string]string{
	` | `:                           "it is empty",
	`{|"args": "make"|}`:            "line 2: json: cannot unmarshal string into args, which must be an array",
	`||{"args": [|"a",|{}]}`:        "line 5: json: cannot unmarshal object into args, which must be a string",
	`{|"memory": {|"Limit": 1.5|}}`: "line 3: json: cannot unmarshal number 1.5 into memory.Limit, which must be a whole number of at most 64 bits",
	`{"CPU": {"Shares": -1}}`:       "line 1: json: cannot unmarshal number -1 into CPU.Shares, which must be a whole number from 0 to 65535",
	`{|"args": [],||}`:              "line 2: invalid character '}' looking for beginning of object key string; JSON allows no comma before it",
	`{|// why|}`:                    "line 2: invalid character '/' looking for beginning of object key string; JSON allows no comments",
	`{|“args”: []}`:                 "line 2: invalid character '“'; JSON needs straight double quotes and plain spaces",
	`{|"args": []|"notes": {}}`:     `line 3: invalid character '"' after object key:value pair`,
	`{|"args": [||`:                 "line 2: unexpected EOF",
	`{}||{}`:                        "line 3: there is more after its end",
	`{}|}`:                          "line 2: there is more after its end",
	`{"Mounts": [{"To": "x"},|{"x": 1}|], "x":1}`:                                                        `line 2: unknown field "x"`,
	`{"memory": {"limit": 1},|"notes": {"limit": ""},|"CPU": {|"limit": 1e999},|"memory": {"limit": 2}}`: `line 4: unknown field "limit"`,
}

func TestAnErrorInJSONGivesItsLine(t *testing.T) {
	for text, want := range badDocuments {
		for _, newline := range []string{"\n", "\r\n"} {
			for _, mark := range []string{"", "\ufeff"} {
				text := mark + strings.ReplaceAll(text, "|", newline)
				if err := textfile.DecodeJSON([]byte(text), new(document), textfile.RefuseUnknown); err == nil || err.Error() != want {
					t.Errorf("%q: got %v, want %s", text, err, want)
				}
			}
		}
	}
}

func FuzzDecodeJSON(f *testing.F) {
	f.Add(`{"args": ["a"], "other": 1}`)
	for text := range badDocuments {
		f.Add(strings.ReplaceAll(text, "|", "\n"))
	}
	placed := regexp.MustCompile(`^(line \d+: |it is empty$)`)
	f.Fuzz(func(t *testing.T, text string) {
		if err := textfile.DecodeJSON([]byte(text), new(document), textfile.RefuseUnknown); err != nil && !placed.MatchString(err.Error()) {
			t.Errorf("no line in %q", err)
		}
		if err := textfile.DecodeJSON([]byte(text), new(document), textfile.IgnoreUnknown); err != nil && json.Unmarshal([]byte(text), new(document)) == nil {
			t.Errorf("refused what is valid: %v", err)
		}
	})
}
