package main

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

func host(t testing.TB, name string) testhost.Host {
	t.Helper()
	hosts, err := hostsCalled([]string{name})
	if err != nil {
		t.Fatal(err)
	}
	return hosts[0]
}

// feed records one step's output, in which "^" stands for the framing byte.
func feed(tl *tally, h testhost.Host, output string) {
	tr := newTranscript([]step{{host: h, pkg: testPackage{dir: "p"}}}, tl.record)
	_, _ = io.WriteString(tr, strings.ReplaceAll(output, "^", framing))
	tr.close(errors.New("it was killed"))
}

func skip(name, log string) string {
	return "^=== RUN   " + name + "\n    " + log + "\n^--- SKIP: " + name + " (0.00s)\n"
}

const (
	pass = "^=== RUN   TestA\n^--- PASS: TestA (0.00s)\n"
	exit = "^=== EXIT 0\n"
)

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		output, want string
		everyHost    bool
	}{
		"pass":                  {pass + exit, "1 passed, 0 failed, 0 skipped", true},
		"failure":               {"^=== RUN   TestA\nwhy\n^--- FAIL: TestA (0.00s)\n^=== EXIT 1\n", "0 passed, 1 failed, 0 skipped", false},
		"expected skip":         {skip("TestB", testhost.NeedsPrefix+"vm (no)") + exit, "0 passed, 0 failed, 1 skipped", false},
		"unexpected skip":       {skip("TestB", "flaky") + exit, "0 passed, 1 failed, 0 skipped", false},
		"skipped on every host": {skip("TestB", testhost.NeedsPrefix+"vm (no)") + exit, "0 passed, 1 failed, 1 skipped", true},
		"crash":                 {pass + "panic: oh\n^=== EXIT 2\n", "1 passed, 1 failed, 0 skipped", false},
		"lost host":             {pass, "1 passed, 1 failed, 0 skipped", false},
		"unframed verdict":      {pass + "--- FAIL: TestInner (0.00s)\n" + exit, "1 passed, 0 failed, 0 skipped", false},
	} {
		var out strings.Builder
		tl := &tally{out: &out}
		feed(tl, host(t, "local"), c.output)
		err := tl.summarise(c.everyHost)
		if !strings.HasSuffix(out.String(), "\n"+c.want+"\n") || (err == nil) != strings.Contains(c.want, " 0 failed") {
			t.Errorf("%s: got %v and\n%swant %s", name, err, &out, c.want)
		}
	}
}

func TestTheSummarySaysWhyATestFailed(t *testing.T) {
	var out strings.Builder
	tl := &tally{out: &out}
	feed(tl, host(t, "local"), "^=== RUN   TestA\n"+strings.Repeat("early\n", 50)+"why\n^--- FAIL: TestA (0.00s)\n^=== EXIT 1\n")
	out.Reset()
	if err := tl.summarise(false); !errors.Is(err, errFailed) || !strings.Contains(out.String(), "    why\n") || strings.Count(out.String(), "\n") > 20 {
		t.Errorf("got %v and\n%s", err, &out)
	}
}

func TestVirtualMachinesTakeWhatIsLeft(t *testing.T) {
	tl := &tally{out: io.Discard}
	feed(tl, host(t, "systemd-257-root"), pass+
		skip("TestLimit", testhost.NeedsPrefix+"root,controllers (no)")+
		skip("TestOld", testhost.NeedsPrefix+"no-group-signals (no)")+
		"^=== RUN   TestMarked/a.b\n    "+testhost.AlsoOnPrefix+"linux-6.12\n^--- PASS: TestMarked/a.b (0.00s)\n"+exit)
	check := func(name string, want ...string) {
		t.Helper()
		if got := tl.leftFor(host(t, name), "p"); !slices.Equal(got, want) {
			t.Errorf("%s takes %q, want %q", name, got, want)
		}
	}
	check("linux-6.12-root", "TestLimit", "TestMarked/a.b")
	check("linux-6.12-user", "TestMarked/a.b")
	feed(tl, host(t, "linux-6.12-root"), "^--- PASS: TestLimit (0.00s)\n"+exit)
	check("linux-6.1-root", "TestOld")

	if got, want := exactly([]string{"TestA", "TestB/a.b"}), `^TestA$|^TestB$/^a\.b$`; got != want {
		t.Errorf("the pattern is %s, want %s", got, want)
	}
}

func TestASlowTestGoesToOneHost(t *testing.T) {
	slow := func(name, needs string) string {
		return skip(name, testhost.OnceLine+"\n"+testhost.NeedsPrefix+needs+" (no)")
	}
	tl := &tally{out: io.Discard}
	tl.record(step{host: host(t, "no-systemd"), pkg: testPackage{dir: "p"}, short: true}, 0,
		[]result{{name: "TestAny", status: skipped, log: testhost.OnceLine}})
	feed(tl, host(t, slowTestsHost), "^=== RUN   TestAny\n"+testhost.OnceLine+"\n^--- PASS: TestAny (0.00s)\n"+
		slow("TestRoot", "root,group-signals")+slow("TestLimit", "controllers")+slow("TestDisk", "root,vm")+exit)
	check := func(left func(testhost.Host, string) []string, name string, want ...string) {
		t.Helper()
		if got := left(host(t, name), "p"); !slices.Equal(got, want) {
			t.Errorf("%s takes %q, want %q", name, got, want)
		}
	}
	check(tl.slowLeftFor, "systemd-257-root", "TestRoot")
	feed(tl, host(t, "systemd-257-root"), "^--- PASS: TestRoot (0.00s)\n"+exit)
	check(tl.slowLeftFor, "systemd-252-root")
	check(tl.leftFor, "linux-6.12-root", "TestDisk")
	check(tl.leftFor, "linux-6.12-user", "TestLimit")
	if len(tl.failures) > 0 {
		t.Errorf("failures: %q", tl.failures)
	}
}

// Whatever a host prints, a step that never reports its exit has failed.
func FuzzTranscript(f *testing.F) {
	for _, seed := range []string{"", pass, "^", "^--- PASS: ", "a^=== NAME  \nb", skip("T", testhost.NeedsPrefix+"nonsense")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		tl := &tally{out: io.Discard}
		feed(tl, host(t, "local"), strings.ReplaceAll(output, "EXIT", "exit"))
		if err := tl.summarise(false); !errors.Is(err, errFailed) {
			t.Errorf("got %v", err)
		}
	})
}
