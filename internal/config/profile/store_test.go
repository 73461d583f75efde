package profile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/testhost"
)

// enter makes the files in a fresh working directory.
func enter(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// outcome is the files' origins in order, or the error.
func outcome(files []Profile, err error) string {
	if err != nil {
		return err.Error()
	}
	var origins []string
	for _, p := range files {
		origins = append(origins, p.origin())
	}
	return strings.Join(origins, ", ")
}

func TestLoad(t *testing.T) {
	enter(t, map[string]string{
		"etc/config.toml":            "",
		"etc/profiles/ci.toml":       "",
		"etc/profiles/fixture.toml":  "profile = 'fixture'",
		"home/config.toml":           "profile = 'ci'",
		"home/profiles/ci.toml":      "",
		"home/profiles/fixture.toml": "profile = 'fixture'",
		"home/profiles/a.toml":       "profile = 'b'",
		"home/profiles/b.toml":       "\nprofile = 'a'",
		"project/run.toml":           "profile = ['query', 'base.toml']",
		"project/base.toml":          "",
		"base.toml":                  "not read",
		"query":                      "not read",
		"stray":                      "not read",
		"full.toml":                  strings.Repeat("\n", textfile.MaxBytes),
		"over.toml":                  strings.Repeat("\n", textfile.MaxBytes+1),
	})
	store := Store{Dirs: []string{"etc", "missing", "home"}}
	for name, want := range map[string]string{
		"query":            "built-in query",
		"ci":               "home/profiles/ci.toml",
		"fixture":          "built-in fixture, etc/profiles/fixture.toml, home/profiles/fixture.toml",
		"project/run.toml": "built-in query, project/base.toml, project/run.toml",
		"full.toml":        "full.toml",
		"over.toml":        "over.toml is larger than 1 MiB",
		"/dev/zero":        "/dev/zero is larger than 1 MiB",
		"./etc":            "read ./etc: is a directory",
		"./none":           "open ./none: no such file or directory",
		"a":                "home/profiles/a.toml:1: home/profiles/b.toml:2: home/profiles/a.toml builds on itself",
	} {
		if got := outcome(store.Load(name)); got != want {
			t.Errorf("%s gives %s, want %s", name, got, want)
		}
	}
	if got := outcome(store.Load("stray")); !strings.HasPrefix(got, `no profile "stray"; there are a, `) {
		t.Errorf("a file in the working directory gives %s", got)
	}
	if got, want := outcome(store.Defaults()), "etc/config.toml, home/profiles/ci.toml, home/config.toml"; got != want {
		t.Errorf("the defaults are %s, want %s", got, want)
	}
	listed, err := store.List()
	if got := outcome(listed, nil); !strings.Contains(got, "home/profiles/ci.toml, built-in claude, built-in codex, built-in coding, home/profiles/fixture.toml, built-in gemini, built-in query") ||
		err == nil || strings.Contains(got, "a.toml") {
		t.Errorf("the list is %s, with %v", got, err)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	var want string
	for _, text := range []string{sample, crlf, "\ufeff" + crlf, utf16, strings.TrimSpace(sample)} {
		enter(t, map[string]string{"f.toml": text})
		files, err := Store{}.Load("f.toml")
		if err != nil {
			t.Fatalf("%.20q: %v", text, err)
		}
		if got := files[0].Description + show(files[0].Settings); want == "" {
			want = got
		} else if got != want {
			t.Errorf("%.20q gives\n%s\nwant\n%s", text, got, want)
		}
	}
}

func TestDefaultStoreNeverUsesTheWorkingDirectory(t *testing.T) {
	enter(t, map[string]string{"cgrun/config.toml": "", ".config/cgrun/config.toml": ""})
	here, _ := os.Getwd()
	for _, c := range []struct{ home, xdg, want string }{
		{here, "", here + "/.config/cgrun"},
		{here, here, here + "/cgrun"},
		{here, ".", here + "/.config/cgrun"},
		{".", ".", "/etc/cgrun"},
		{"", "", "/etc/cgrun"},
	} {
		t.Setenv("HOME", c.home)
		t.Setenv("XDG_CONFIG_HOME", c.xdg)
		if dirs := DefaultStore().Dirs; dirs[len(dirs)-1] != c.want {
			t.Errorf("%+v gives %q", c, dirs)
		}
	}
}

func TestRootSkipsAnotherUsersDirectory(t *testing.T) {
	testhost.Need(t, testhost.Root)
	for _, theirs := range []string{"home", "home/.config", "home/.config/cgrun"} {
		enter(t, map[string]string{"home/.config/cgrun/config.toml": "uid = 0"})
		home, _ := filepath.Abs("home")
		t.Setenv("HOME", home)
		t.Setenv("XDG_CONFIG_HOME", "")
		if err := os.Chown(theirs, 12345, 12345); err != nil {
			t.Fatal(err)
		}
		if dirs := DefaultStore().Dirs; !slices.Equal(dirs, []string{"/etc/cgrun"}) {
			t.Errorf("with %s another user's, root reads %q", theirs, dirs)
		}
	}
}
