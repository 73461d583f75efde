package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/testhost"
)

var (
	errFailed = errors.New("tests failed")
	needsLine = regexp.MustCompile(testhost.NeedsPrefix + `(\S+)`)
)

type testID struct{ pkg, name string }

// history is what the hosts so far have shown of one test.
type history struct {
	ranAsRoot, ranAsUser bool
	once                 bool               // it calls testhost.Once
	needs                []testhost.Feature // one for each skip
	log                  string             // the first log that names a further machine
}

func (h *history) ran() bool { return h.ranAsRoot || h.ranAsUser }

// A tally prints results as they come, and remembers them.
type tally struct {
	out     io.Writer
	verbose bool

	mu       sync.Mutex
	tests    map[testID]*history
	results  []result // without their logs
	failures []string
}

func count(results []result, s status) int {
	n := 0
	for _, r := range results {
		if r.status == s {
			n++
		}
	}
	return n
}

func counts(results []result) string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", count(results, passed), count(results, failed), count(results, skipped))
}

func (t *tally) record(st step, elapsed time.Duration, results []result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := len(t.results)
	for _, r := range results {
		t.remember(st, &r)
		if r.status == failed {
			t.failures = append(t.failures, fmt.Sprintf("%s %s %s%s", st.host.Name, st.pkg.dir, r.name, lastLines(r.log)))
		}
		if r.status == failed || t.verbose {
			fmt.Fprintf(t.out, "--- %s: %s on %s (%s)\n%s", r.status, r.name, st.host.Name, r.elapsed, r.log)
		}
		t.results = append(t.results, result{status: r.status})
	}
	word := "ok  "
	if count(t.results[first:], failed) > 0 {
		word = "FAIL"
	}
	fmt.Fprintf(t.out, "%s %-17s %-32s %6.1fs  %s\n", word, st.host.Name, st.pkg.dir, elapsed.Seconds(), counts(t.results[first:]))
}

// lastLines returns the end of a failed test's log, each line after a line break. The summary
// repeats it, because a CI service may show only the end of the output.
func lastLines(log string) string {
	const most, width = 12, 400
	var lines []string
	for line := range strings.Lines(log) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, fmt.Sprintf("\n    %.*s", width, line))
		}
	}
	return strings.Join(lines[max(len(lines)-most, 0):], "")
}

// remember adds a result to its test's history, and turns an unexpected skip into a failure.
func (t *tally) remember(st step, r *result) {
	if t.tests == nil {
		t.tests = map[testID]*history{}
	}
	id := testID{st.pkg.dir, r.name}
	if t.tests[id] == nil {
		t.tests[id] = new(history)
	}
	h := t.tests[id]
	if h.log == "" && strings.Contains(r.log, testhost.AlsoOnPrefix) {
		h.log = r.log
	}
	h.once = h.once || strings.Contains(r.log, testhost.OnceLine)
	if r.status == skipped {
		if m := needsLine.FindStringSubmatch(r.log); m != nil {
			needs, _ := testhost.ParseFeature(m[1])
			h.needs = append(h.needs, needs)
			return
		}
		if h.once && st.short {
			return
		}
		r.status = failed
		r.log += "    unexpected skip: only testhost.Need and Once may skip a test\n"
	}
	if st.host.Has(testhost.User) {
		h.ranAsUser = true
	} else {
		h.ranAsRoot = true
	}
}

// leftFor names the tests of a package that a virtual machine's host should run: those that asked
// for it, and those that it can run and that no earlier host could with the same privilege. A slow
// test is run with one privilege only, as an ordinary user if it can be.
func (t *tally) leftFor(host testhost.Host, pkg string) []string {
	return t.names(pkg, func(h *history) bool {
		asked := strings.Contains(h.log, testhost.AlsoOnPrefix+host.Machine+"\n")
		if h.once {
			needsRoot := slices.ContainsFunc(h.needs, func(f testhost.Feature) bool { return f&testhost.Root != 0 })
			return needsRoot == host.Has(testhost.Root) && (asked || !h.ran() && slices.ContainsFunc(h.needs, host.Has))
		}
		ran := h.ranAsRoot
		if host.Has(testhost.User) {
			ran = h.ranAsUser
		}
		return asked || !ran && slices.ContainsFunc(h.needs, host.Has)
	})
}

// slowLeftFor names the slow tests of a package that have not run yet, and that a host other than
// a virtual machine can run. Those hosts have group signals if this machine has them.
func (t *tally) slowLeftFor(host testhost.Host, pkg string) []string {
	return t.names(pkg, func(h *history) bool {
		return h.once && !h.ran() && slices.ContainsFunc(h.needs, func(needs testhost.Feature) bool {
			if host.Machine == "" {
				return needs&testhost.Outer != 0
			}
			return host.Has(needs &^ testhost.GroupSignals)
		})
	})
}

func (t *tally) names(pkg string, selected func(*history) bool) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var names []string
	for id, h := range t.tests {
		if id.pkg == pkg && selected(h) {
			names = append(names, id.name)
		}
	}
	slices.Sort(names)
	return names
}

// exactly returns the -test.run pattern for these tests and their subtests.
func exactly(names []string) string {
	var patterns []string
	for _, name := range names {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")+"$")
	}
	return strings.Join(patterns, "|")
}

// summarise prints the totals. After a run on every host, a test that none could run has failed.
func (t *tally) summarise(everyHost bool) error {
	for id, h := range t.tests {
		if everyHost && !h.ran() {
			t.failures = append(t.failures, fmt.Sprintf("%s %s: skipped on every host; it needs %s", id.pkg, id.name, h.needs[:min(1, len(h.needs))]))
			t.results = append(t.results, result{status: failed})
		}
	}
	slices.Sort(t.failures)
	for _, failure := range t.failures {
		fmt.Fprintln(t.out, "failed:", failure)
	}
	fmt.Fprintln(t.out, counts(t.results))
	switch {
	case len(t.failures) > 0:
		return errFailed
	case len(t.results) == 0:
		return errors.New("no test matches")
	}
	return nil
}
