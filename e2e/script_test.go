package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// A script is the state of one file of testdata while it runs.
type script struct {
	*arena
	ts        *testscript.TestScript
	jobs      map[string]*job
	stopwatch time.Time
}

// commands are what scripts can say besides testscript's own commands. A file adds its own in an
// init function. neg is set if the line starts with "!".
var commands = map[string]func(s *script, neg bool, args []string){}

// TestScripts runs testdata/TOPIC/NAME.txtar as the subtest TOPIC/NAME. It is not parallel itself,
// so an exclusive script has the host to itself.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*/*.txtar")
	must.Do(t, err)
	for _, file := range files {
		t.Run(strings.TrimSuffix(strings.TrimPrefix(file, "testdata/"), ".txtar"), func(t *testing.T) {
			runScript(t, file)
		})
	}
}

// A header is what a script declares before its first command.
type header struct {
	needs                              testhost.Feature
	once, exclusive, anyKernel, untidy bool
}

func readHeader(t *testing.T, file string) (h header) {
	text, err := os.ReadFile(file)
	must.Do(t, err)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		switch words[0] {
		case "need":
			needs, ok := testhost.ParseFeature(strings.Join(words[1:], ","))
			if !ok {
				t.Fatalf("%s: unknown feature in %q", file, line)
			}
			h.needs |= needs
		case "also-on":
			for _, machine := range words[1:] {
				testhost.AlsoOn(t, machine)
			}
		case "once":
			h.once = true
		case "exclusive":
			h.exclusive = true
		case "any-kernel":
			h.anyKernel = true
		case "untidy":
			h.untidy = true
		default:
			return h
		}
	}
	return h
}

func runScript(t *testing.T, file string) {
	h := readHeader(t, file)
	if h.once {
		testhost.Once(t)
	}
	if !h.exclusive {
		t.Parallel()
	}
	s := &script{jobs: map[string]*job{}}
	if h.anyKernel {
		s.arena = newArenaOnAnyKernel(t, h.needs)
	} else {
		s.arena = newArena(t, h.needs)
	}
	s.untidy, s.stopwatch = h.untidy, time.Now()
	// testscript's deadline ends a command, but not its wait for a leftover that holds the output.
	defer time.AfterFunc(4*patience, func() { _ = s.strays(unix.SIGKILL) }).Stop()
	testscript.RunT(inline{t, s}, testscript.Params{
		Files:       []string{file},
		WorkdirRoot: s.dir,
		Deadline:    time.Now().Add(4 * patience),
		Setup:       s.setUp,
		Condition:   condition,
		Cmds:        s.commands(),
	})
}

func (s *script) setUp(env *testscript.Env) error {
	s.dir = env.WorkDir
	env.Vars = append([]string{"WORK=" + s.dir, "$=$"}, s.env...)
	if err := os.Remove(s.path(".tmp")); err != nil {
		return err
	}
	return os.Chmod(s.dir, 0o777)
}

func condition(name string) (bool, error) {
	feature, ok := testhost.ParseFeature(name)
	if !ok {
		return false, fmt.Errorf("no host feature is called %q", name)
	}
	return testhost.Has(feature), nil
}

func (s *script) commands() map[string]func(*testscript.TestScript, bool, []string) {
	bound := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range commands {
		bound[name] = func(ts *testscript.TestScript, neg bool, args []string) {
			s.ts = ts
			command(s, neg, args)
		}
	}
	for _, name := range []string{"need", "also-on", "once", "exclusive", "any-kernel", "untidy"} {
		bound[name] = func(ts *testscript.TestScript, _ bool, _ []string) {
			if s.ts != nil {
				ts.Fatalf("%s must come before the first command", name)
			}
		}
	}
	return bound
}

// usage fails the script unless ok.
func (s *script) usage(ok bool, text string) {
	if !ok {
		s.ts.Fatalf("usage: %s", text)
	}
}

// inline makes testscript run a file in the current test, whose name and parallelism are ours.
type inline struct {
	*testing.T
	script *script
}

func (t inline) Run(_ string, f func(testscript.T)) { f(t) }
func (inline) Parallel()                            {}

// Verbose keeps the output of every command in the log.
func (inline) Verbose() bool { return true }

// Log gets the whole log when the script ends. It checks the reports and the messages in it, and
// shows it only after a failure.
func (t inline) Log(args ...any) {
	log := fmt.Sprint(args...)
	if err := validReportsIn([]byte(strings.ReplaceAll(log, "$WORK", t.script.dir))); err != nil {
		t.Error(err)
	}
	if err := namesNoField(log); err != nil {
		t.Error(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.T.Log(log)
		}
	})
}
