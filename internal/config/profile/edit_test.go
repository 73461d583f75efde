package profile

import (
	"slices"
	"testing"
)

const addedLine = `key = ["new"] # why`

var additions = map[string]string{
	"":                             addedLine + "\n",
	"a = 1":                        "a = 1\n" + addedLine + "\n",
	"# mine\r\na = 1 # one\r\n":    "# mine\r\na = 1 # one\r\n" + addedLine + "\r\n",
	"# key = []\n\n[t]\nkey = 1\n": "# key = []\n\n" + addedLine + "\n[t]\nkey = 1\n",
	"a = 1\n# x\n # y\n [t]\n":     "a = 1\n" + addedLine + "\n# x\n # y\n [t]\n",
	"a = '''\n[t]\n# x'''\n[u]\n":  "a = '''\n[t]\n# x'''\n" + addedLine + "\n[u]\n",
	"terminal.key = ['x']\n":       "terminal.key = ['x']\n" + addedLine + "\n",
	"key = ['old'] # mine\n":       "key = [\"new\", 'old'] # mine\n",
	"'key'\t=\t'''old''' # mine":   "'key'\t=\t[\"new\", '''old'''] # mine",
	"key=[]":                       `key=["new"]`,
	"key = [ # none\r\n]":          "key = [\"new\" # none\r\n]",
	"key = [\n  'old', # x\n]":     "key = [\"new\",\n  'old', # x\n]",
}

func TestAddWord(t *testing.T) {
	for text, want := range additions {
		if got, err := AddWord("f", []byte(text), "key", "new", "why"); err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
	if got, err := AddWord("f", []byte("a = \n"), "key", "new", "why"); err == nil {
		t.Errorf("a damaged file gives %q", got)
	}
}

// Where the key is absent or holds text, the word is added and every other setting stays.
func FuzzAddWord(f *testing.F) {
	for text := range additions {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		edited, err := AddWord("f", []byte(text), "key", "new", "why")
		var before, after Profile
		if err != nil || before.parse([]byte(text)) != nil {
			return
		}
		if err := after.parse(edited); err != nil {
			t.Fatalf("%q gives %q: %v", text, edited, err)
		}
		isKey := func(s Setting) bool { return s.Key == "key" && !s.Terminal }
		if i := slices.IndexFunc(after.Settings, isKey); i < 0 || after.Settings[i].Values[0] != "new" {
			t.Fatalf("%q gives %q", text, edited)
		}
		same := func(a, b Setting) bool {
			return a.Key == b.Key && a.Terminal == b.Terminal && slices.Equal(a.Values, b.Values)
		}
		if !slices.EqualFunc(slices.DeleteFunc(before.Settings, isKey), slices.DeleteFunc(after.Settings, isKey), same) {
			t.Errorf("%q gives %q", text, edited)
		}
	})
}
