package e2e_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// A hintCase provokes a message, and then does what the message says.
//
// The hints that change the host are run by the scripts in testdata/hosts.
type hintCase struct {
	needs testhost.Feature
	// provoke is a shell script. The group of hint is the text to copy from its stderr.
	provoke, hint string
	// follow is a script that must succeed once that text is pasted in the place of "@".
	follow string
}

// awkward is, in a shell's quotes, a directory whose name a shell would take apart.
const awkward = `"$TMPDIR/it's a \$dir; *"`

func hintCases(server string) map[string]hintCase {
	const (
		tool   = "mkdir " + awkward + "; cp /bin/true " + awkward + "/tool; "
		detach = "cgrun --detach -u hint-$$ -- sleep 600 >id; "
	)
	fetch := " -- curl -sSf --noproxy '' " + server
	return map[string]hintCase{
		"a program without --":        {0, `cgrun touch -a 'a b'`, `to run a program: (.*)`, `@ && test -e 'a b'`},
		"a misspelt verb":             {0, `cgrun lst`, `did you mean "(.*)"\?`, `cgrun @`},
		"a misspelt flag":             {0, `cgrun --timout 1h -- true`, `did you mean (.*)\?`, `cgrun @ 1h -- true`},
		"a misspelt property":         {0, `cgrun -p RuntimeMaxSecs=1h -- true`, `did you mean (.*)\?`, `cgrun -p @=1h -- true`},
		"a misspelt process property": {0, `cgrun -p WorkingDirectroy=/ -- true`, `did you mean (.*)\?`, `cgrun -p @=/ -- true`},
		"a misspelt key":              {0, `echo 'timout = 60' >p.toml; cgrun --profile ./p.toml -- true`, `the nearest is "(.*)"`, `echo '@ = 60' >p.toml; cgrun --profile ./p.toml -- true`},
		"a leftover":                  {0, `cgrun --exit-grace 0 -- sh -c 'sleep 600 &'`, `; (--\S+) waits for leftovers`, `cgrun --exit-grace 0 @ -- sh -c '(sleep 0.2; touch late) &' && test -e late`},
		"a name in use":               {0, detach + `cgrun -u hint-$$ -- true`, `see its holder with "(.*)"`, `@ | grep "$(cat id)" && cgrun stop "$(cat id)"`},
		"a number for a run":          {0, `cgrun --detach -- sh -c 'echo $$ >pid; exec sleep 600' >id; until [ -s pid ]; do sleep 0.05; done; cgrun stop "$(cat pid)"`, `or "(.*)"`, `@ | grep "$(cat id)" && cgrun stop "$(cat id)"`},
		"a user without group":        {testhost.Root, `cgrun --uid 54321 -- true`, `give (.*) too`, `cgrun --uid 54321 @ 54321 -- true`},
		"the system's manager":        {testhost.User | testhost.Systemd, `cgrun --system -- true`, `use (\S+), or`, `cgrun @ -- true`},
		"the same, by sudo":           {testhost.Sudo | testhost.User | testhost.Systemd | testhost.Disposable, `cgrun --system -- true`, `run with sudo and (.*)`, `sudo "$(command -v cgrun)" --system @ -- true`},
		"a hidden program":            {testhost.Bwrap, tool + `ln -s ` + awkward + `/tool link; cgrun --sandbox -- ./link`, `; add (.*)`, `cgrun --sandbox @ -- ./link`},
		"a link in the project":       {testhost.Bwrap, tool + `ln -s ` + awkward + ` link; cgrun --ro link -- true`, `, write (.*)`, `cgrun @ -- link/tool`},
		"a home directory":            {testhost.Bwrap, `cd; cgrun --sandbox -- true`, `or add (.*) or `, `cd; cgrun --sandbox @ -- true`},
		"a throwaway home":            {testhost.Bwrap, `cd; cgrun --sandbox -- true`, `or add .* or (.*)`, `cd; cgrun --sandbox @ -- true`},
		"a read-only home":            {testhost.Bwrap, tool + `HOME=` + awkward + `; cd; cgrun --ro . -- true`, ` write (.*)`, `HOME=` + awkward + `; cd; cgrun @ -- true`},
		"a withheld pipe":             {testhost.Bwrap, `cgrun --sandbox -- cat <(true)`, `; add (.*) to let it in`, `cgrun --sandbox @ -- cat <(true)`},
		"a denied host":               {testhost.Bwrap, `cgrun --allow-host other.test` + fetch, `(--allow-host \S*127[^\s,;]*)`, `cgrun --allow-host other.test @` + fetch},
	}
}

func TestHintsWorkWhenPasted(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	for name, c := range hintCases(server.URL) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newArena(t, c.needs)
			said := a.run("0", "bash", "-c", c.provoke+"; true").stderr
			hint := regexp.MustCompile(`(?m)^cgrun: .*?` + c.hint).FindStringSubmatch(said)
			if hint == nil {
				t.Fatalf("no %q in %q", c.hint, said)
			}
			a.run("0", "bash", "-c", strings.ReplaceAll(c.follow, "@", hint[1]))
		})
	}
}

// TestQuotedCommandsRun finds every "cgrun …" that a message or a help text quotes, and runs it.
// It is not parallel, since one of them is gc.
func TestQuotedCommandsRun(t *testing.T) {
	testhost.Once(t)
	a := newArena(t, testhost.Disposable)
	quoted := quotedCommands(t)
	if quoted["cgrun list --all --foreign"] == "" {
		t.Fatalf("found only %q", quoted)
	}
	placeholder := regexp.MustCompile(`\bRUN(/N)?\b|%(\[\d\])?s`)
	for command, place := range quoted {
		words := strings.Fields(command)
		switch {
		case strings.Contains(command, "--fix"):
			continue // It changes the host, so testdata/hosts runs it.
		case len(words) == 2 && regexp.MustCompile(`(?m)^(Usage:)? +cgrun (\[run\]|`+words[1]+` .*(RUN|COMMAND))`).MatchString(a.run("0", "cgrun", words[1], "--help").stdout):
			continue // The text only names a verb, which exists and takes arguments.
		}
		// Each command gets a run of its own, which has ended if the command would wait for that.
		script := `run=$(cgrun open); trap 'cgrun stop $run' EXIT; `
		if words[1] == "wait" || words[1] == "logs" || words[1] == "diff" {
			script = `run=$(cgrun --detach --snapshot -- true); cgrun wait $run; `
		} else if strings.HasPrefix(command, "cgrun exec --") && !strings.Contains(command, "--help") {
			script = "cgrun -- " // It names no run, so it is meant for a command within one.
		}
		line := strings.NewReplacer("COMMAND", "true", "NAME", "agent", "TOPIC", "time", "--pid %s", "--pid $(cgrun exec $run --keep-leftovers -- sh -c 'sleep 600 >&- 2>&- & echo $!')").Replace(command)
		line = strings.Replace(line, "cgrun open", `cgrun stop "$(cgrun open)"`, 1)
		line = placeholder.ReplaceAllLiteralString(line, "$run")
		if got := a.start("hint", "bash", "-c", script+line).wait(); got.status != "0" {
			t.Errorf("%s: %q exits with %s: %s", place, command, got.status, got.stderr)
		}
	}
}

// quotedCommands returns the commands that stand between double quotes within the product's
// string literals, each with a place where it does.
func quotedCommands(t *testing.T) map[string]string {
	found, positions := map[string]string{}, token.NewFileSet()
	command := regexp.MustCompile(`"(cgrun [a-z-][^"]*)"`)
	for _, top := range []string{"../cmd", "../internal", "../pkg"} {
		must.Do(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value)
					for _, match := range command.FindAllStringSubmatch(text, -1) {
						found[strings.Join(strings.Fields(match[1]), " ")] = positions.Position(literal.Pos()).String()
					}
				}
			}
			return nil
		}))
	}
	return found
}
