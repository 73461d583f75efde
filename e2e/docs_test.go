package e2e_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// eachPage runs test on the README and on every page of the manual.
func eachPage(t *testing.T, test func(t *testing.T, path, page string)) {
	t.Parallel()
	paths, err := filepath.Glob("../docs/*.md")
	must.Do(t, err)
	for _, path := range append(paths, "../README.md") {
		page, err := os.ReadFile(path)
		must.Do(t, err)
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			test(t, path, string(page))
		})
	}
}

// blocks returns the page's fenced blocks in one language.
func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

// TestDocsTranscripts runs a page's console blocks in one shell, in a fresh project. A line that
// starts with "$ " is a command, continued after a backslash or by "> "; the rest is its output.
func TestDocsTranscripts(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		a := newArena(t, testhost.Disposable, testhost.User, testhost.Systemd, testhost.Go)
		script := []string{"exec 2>&1; git init -q; git config --global user.name A; git config --global user.email a@example.com\n"}
		var want []string
		continued := false
		for line := range strings.Lines(strings.Join(blocks(page, "console"), "")) {
			command, typed := strings.CutPrefix(line, "$ ")
			if more, ok := strings.CutPrefix(line, "> "); ok {
				command, continued = more, true
			}
			if typed || continued {
				script = append(script, command)
				continued = strings.HasSuffix(line, "\\\n")
			} else {
				want = append(want, strings.TrimSpace(line))
			}
		}
		if got := a.run("0", "bash", "-c", strings.Join(script, "")+"true").stdout; !transcript(want).MatchString(got) {
			t.Errorf("the page says:\n%s\n\nbut the commands print:\n%s", strings.Join(want, "\n"), got)
		}
	})
}

// transcript matches output in which numbers, run ids and the width of spaces may differ. "…" stands
// for any part of a line or, alone, for any lines. Exit statuses on a line of their own are exact.
func transcript(lines []string) *regexp.Regexp {
	varying := regexp.MustCompile(`…|\s+|\b[0-9a-z]{8}\b|\d+(\.\d+)?|.`)
	var pattern []string
	for _, line := range lines {
		if line == "…" {
			pattern = append(pattern, `(?:.*\n)*`)
			continue
		}
		pattern = append(pattern, `[ \t]*`, varying.ReplaceAllStringFunc(line, func(part string) string {
			switch digit := strings.IndexAny(part, "0123456789"); {
			case part == "…":
				return `.*`
			case strings.TrimSpace(part) == "":
				return `[ \t]+`
			case len(part) == 8 && digit >= 0 && strings.Trim(part, "0123456789.") != "":
				return `[0-9a-z]{8}`
			case digit == 0 && part != line:
				return `[\d.]+`
			default:
				return regexp.QuoteMeta(part)
			}
		}), `[ \t]*\n`)
	}
	return regexp.MustCompile(`\A` + strings.Join(pattern, "") + `\z`)
}

// TestDocsFlags checks the lines that cannot run here, because they name the reader's own programs.
func TestDocsFlags(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		a := newArena(t)
		lines := strings.ReplaceAll(strings.Join(blocks(page, "sh"), ""), "\\\n", " ")
		for _, match := range regexp.MustCompile(`(?m)(?:^|[ (])cgrun((?: [a-z]+)*) +(-[^#|;\n]*)`).FindAllStringSubmatch(lines, -1) {
			subcommand := strings.Fields(match[1])
			topic := "flags"
			if len(subcommand) > 0 && subcommand[0] != "run" && subcommand[0] != "open" {
				topic = subcommand[0]
			}
			help := a.run("0", "cgrun", "help", topic).stdout
			flags, _, _ := strings.Cut(" "+match[2]+" ", " -- ")
			for _, flag := range regexp.MustCompile(` --?[a-zA-Z][a-z-]*`).FindAllString(flags, -1) {
				if !regexp.MustCompile(flag + `[ ,\n[=]`).MatchString(help) {
					t.Errorf("%q: the help does not list%s", match[0], flag)
				}
			}
		}
	})
}

func TestDocsProfiles(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		a := newArena(t)
		for i, profile := range blocks(page, "toml") {
			path := a.path(fmt.Sprint(i, ".toml"))
			must.Do(t, os.WriteFile(path, []byte(profile), 0o600))
			a.run("0", "cgrun", "profile", "show", path)
		}
	})
}

// TestDocsGo compiles each Go block: a main function, or some lines of one.
func TestDocsGo(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		a := newArena(t, testhost.Go)
		clone, err := filepath.Abs("..")
		must.Do(t, err)
		for _, code := range blocks(page, "go") {
			if !strings.HasPrefix(code, "func main") {
				code = "func main() {\nctx := context.Background()\n" + code + "fmt.Print(result)\nlog.Print(err)\n}"
			}
			var header strings.Builder
			header.WriteString("package main\n")
			const pkg = "github.com/cgrun/cgrun/pkg/"
			for _, path := range []string{"context", "errors", "fmt", "log", "os", "time", pkg + "bwrap", pkg + "report", pkg + "runner", pkg + "scope"} {
				if regexp.MustCompile(`\b` + filepath.Base(path) + `\.[A-Z]`).MatchString(code) {
					header.WriteString(`import "` + path + "\"\n")
				}
			}
			must.Do(t, os.WriteFile(a.path("main.go"), []byte(header.String()+code), 0o600))
			a.run("0", "go", "-C", clone, "build", "-o", os.DevNull, a.path("main.go"))
		}
	})
}

func TestDocsLinks(t *testing.T) {
	eachPage(t, func(t *testing.T, path, page string) {
		for _, match := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(prose(page), -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", match[0], err)
			} else if match[2] != "" && !slices.Contains(anchors(readText(t, target)), match[2]) {
				t.Errorf("%s: that page has no such heading", match[0])
			}
		}
	})
}

// prose returns a page without its fenced blocks.
func prose(page string) string {
	return regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(page, "")
}

// anchors returns the names by which links refer to a page's headings.
func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(prose(page), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

// runFirstCommand runs the README's first command, with program in place of "go run".
// It must find the daemon, and say what became of the groups layer.
func runFirstCommand(t *testing.T, a *arena, program, groups string) {
	t.Helper()
	readme, err := os.ReadFile("../README.md")
	must.Do(t, err)
	clone, err := filepath.Abs("..")
	must.Do(t, err)
	command := strings.Replace(blocks(string(readme), "sh")[0], goRun, program, 1)
	got := a.run("0", "sh", "-c", `cd "$0"; `+command, clone)
	evidence := regexp.MustCompile(`cgrun: clean: group \d+ ` + groups + `, reaper empty, cgroup \S+ empty`)
	if got.stdout != "started\n" || !strings.Contains(got.stderr, "sleep 600") || !evidence.MatchString(got.stderr) {
		t.Errorf("got %+v", got)
	}
}

const goRun = "go run ./cmd/cgrun"

func TestDocsFirstCommand(t *testing.T) {
	t.Parallel()
	runFirstCommand(t, newArena(t, testhost.Disposable, testhost.Go), goRun, "empty")
}

// The virtual machines have no Go, so they run the binary that was built for them.
func TestDocsFirstCommandOnAnOldKernel(t *testing.T) {
	t.Parallel()
	for name, who := range map[string]testhost.Feature{"root": testhost.Root, "user": testhost.User} {
		t.Run(name, func(t *testing.T) {
			runFirstCommand(t, newArena(t, testhost.NoGroupSignals, who), "cgrun", "waived")
		})
	}
}
