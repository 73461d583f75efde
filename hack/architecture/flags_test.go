package architecture_test

import (
	"go/ast"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

// mayNameFlags lists the packages that speak to users of the command line, and those that serve only tests.
// All others are library code, whose callers may have no flags.
var mayNameFlags = []string{"cmd/cgrun", "cmd/cgrun/internal/headstart", "internal/config", "internal/doctor", "internal/testhost"}

// argumentsOfOtherPrograms lists, for a package that starts or recommends another program, those arguments of that
// program that are spelled like a flag of cgrun's.
var argumentsOfOtherPrograms = map[string][]string{
	"internal/sandbox/launch": {"--gid", "--setenv", "--tmpfs", "--uid"}, // bwrap
	"internal/snapshot":       {"diff --git %s %s"},                      // a patch
	"pkg/scope":               {"--user"},                                // journalctl, in a remedy
}

var (
	// flagMention matches a word that starts with one or two dashes.
	flagMention = regexp.MustCompile("(?:^|[\\s\"'`(/|\\[])(--[a-z][a-z-]*|-[A-Za-z]\\b)")
	// otherProgram matches the end of a text whose next flag is another program's, as "systemctl " does
	// before "--user", and "bwrap's " before "--tmpfs".
	otherProgram = regexp.MustCompile(`\b(bwrap|bubblewrap|git|journalctl|mount|sh|sudo|test|git commit|systemctl|systemd-run)('s)?( -[\w=-]+)* $`)
)

func TestLibraryCodeNamesNoFlag(t *testing.T) {
	s, flags := parseSource(t), flagsOfCgrun(t)
	check := func(position token.Pos, text string) {
		for _, flag := range flagsNamedIn(text, flags) {
			t.Errorf("%s names the flag %s. In a message print a fault.Field, which the command renames, and in a comment name the field.",
				s.positions.Position(position), flag)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(s.packages)) {
		if slices.Contains(mayNameFlags, dir) {
			continue
		}
		for _, file := range s.packages[dir] {
			for _, comment := range file.Comments {
				check(comment.Pos(), strings.Join(strings.Fields(comment.Text()), " "))
			}
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, err := strconv.Unquote(literal.Value)
					must.Do(t, err)
					if !slices.Contains(argumentsOfOtherPrograms[dir], strings.TrimSpace(text)) {
						check(literal.Pos(), text)
					}
				}
			}
		}
	}
}

func TestFlagsNamedIn(t *testing.T) {
	flags := []string{"--user", "--git", "--tmpfs", "--net", "-p"}
	for text, want := range map[string]string{
		"--git %q: not commit or ro":                    "--git",
		"use --net=host (or -p/--user)":                 "--net -p --user",
		`try "cgrun --user"`:                            "--user",
		"git needs --git":                               "--git",
		"run systemctl --no-pager --user, or use --net": "--net",
		"bwrap's --tmpfs, --git-dir and a sub-p":        "",
	} {
		if got := strings.Join(flagsNamedIn(text, flags), " "); got != want {
			t.Errorf("%q names %q, want %q", text, got, want)
		}
	}
}

// flagsNamedIn returns those of the flags that the text names, other than as another program's.
func flagsNamedIn(text string, flags []string) (named []string) {
	for _, match := range flagMention.FindAllStringSubmatchIndex(text, -1) {
		before, flag := text[:match[2]], text[match[2]:match[3]]
		if slices.Contains(flags, flag) && !otherProgram.MatchString(before) {
			named = append(named, flag)
		}
	}
	return named
}

// flagsOfCgrun returns the flags and short forms of every verb, except hidden ones.
func flagsOfCgrun(t *testing.T) (flags []string) {
	run := func(argv ...string) string {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		var stderr strings.Builder
		cmd.Dir, cmd.Env, cmd.Stderr = checkout, append(os.Environ(), "CGO_ENABLED=0"), &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
		}
		return string(out)
	}
	cgrun := filepath.Join(t.TempDir(), "cgrun")
	run("go", "build", "-trimpath", "-buildvcs=false", "-o", cgrun, "./cmd/cgrun")
	// The shell completion prints each verb and each flag on a line of its own, before a tab.
	offered := func(args ...string) (words []string) {
		for line := range strings.Lines(run(append([]string{cgrun, "__complete"}, args...)...)) {
			if word, _, ok := strings.Cut(line, "\t"); ok {
				words = append(words, word)
			}
		}
		return words
	}
	for _, verb := range offered("") {
		flags = append(flags, offered(verb, "-")...)
	}
	if !slices.Contains(flags, "--timeout") || !slices.Contains(flags, "--follow") {
		t.Fatalf("the completion does not offer every flag: %q", flags)
	}
	return flags
}
