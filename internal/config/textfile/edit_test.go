package textfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

func TestEditKeepsTheEncodingTheModeAndALink(t *testing.T) {
	for before, want := range map[string]string{
		"é\r\n":                 "é\r\nx",
		"\xef\xbb\xbf":          "\xef\xbb\xbfx",
		"\xef\xbb\xbfé":         "\xef\xbb\xbféx",
		"\xff\xfe\xe9\x00":      "\xff\xfe\xe9\x00x\x00",
		"\xfe\xff\x00\xe9":      "\xfe\xff\x00\xe9\x00x",
		"\xff\xfe\x00\xd8a\x00": "\xff\xfe\x00\xd8a\x00", // Half a surrogate pair would be lost.
	} {
		dir := t.TempDir()
		file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
		must.Do(t, os.WriteFile(file, []byte(before), 0o600))
		must.Do(t, os.Symlink("file", link))
		changed, editErr := Edit(link, func(text []byte) ([]byte, error) { return []byte(string(text) + "x"), nil })
		got, err := os.ReadFile(file)
		if must.Do(t, err); string(got) != want || changed != (want != before) || changed != (editErr == nil) {
			t.Errorf("%q became %q (%v, %v), want %q", before, got, changed, editErr, want)
		}
		info, err := os.Stat(file)
		must.Do(t, err)
		if entries, _ := os.ReadDir(dir); len(entries) != 2 || entries[1].Type() != os.ModeSymlink || info.Mode() != 0o600 {
			t.Errorf("%q: the directory has %v, and the mode is %v", before, entries, info.Mode())
		}
	}
}
