package inventory

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/report"
)

// timeline plays out the runs of one unit name, and knows which of them the name means.
type timeline struct {
	runs []Run
	// holder is the index of the run that has the name now, or -1.
	holder int
	want   string
	// wall is the time of day, which is set back and forth. uptime only grows.
	wall   time.Time
	uptime float64
}

func (l *timeline) tick(t *rapid.T) {
	l.uptime++
	l.wall = l.wall.Add(time.Duration(rapid.IntRange(-100, 100).Draw(t, "step")) * time.Hour)
}

func (l *timeline) add(t *rapid.T, state State) int {
	l.tick(t)
	r := Run{ID: fmt.Sprintf("r%d-%d", rapid.IntRange(0, 9).Draw(t, "id"), len(l.runs)), Unit: "job.scope", State: state}
	r.StartedAt, r.note.Boot = l.wall, &report.Boot{ID: "now", StartedSeconds: l.uptime}
	l.runs = append(l.runs, r)
	return len(l.runs) - 1
}

func (l *timeline) record(t *rapid.T, i int, outcome report.Outcome) {
	l.tick(t)
	r := &l.runs[i]
	r.State, r.Outcome, r.EndedAt, r.note.Boot.EndedSeconds = Finished, outcome, l.wall, l.uptime
}

// start launches a run, or refuses it if the name is in use.
func (l *timeline) start(t *rapid.T) {
	i := l.add(t, Running)
	switch r := &l.runs[i]; {
	case l.holder >= 0:
		l.record(t, i, report.Refused)
	case rapid.Bool().Draw(t, "refused"):
		l.record(t, i, report.Refused)
		if !slices.ContainsFunc(l.runs, func(r Run) bool { return r.State == Stopping && r.ID == l.want }) {
			l.want = r.ID
		}
	default:
		if r.note.Leader, l.holder, l.want = 1, i, r.ID; rapid.Bool().Draw(t, "scoped") {
			r.dir = "/job.scope"
		}
	}
}

// tearDown frees the name. The run's controller has yet to store the record.
func (l *timeline) tearDown(t *rapid.T) {
	if l.holder < 0 {
		t.Skip()
	}
	r := &l.runs[l.holder]
	r.State, r.dir, l.holder = Stopping, "", -1
}

func (l *timeline) store(t *rapid.T) {
	var unfinished []int
	for i, r := range l.runs {
		if r.State == Stopping {
			unfinished = append(unfinished, i)
		}
	}
	if len(unfinished) == 0 {
		t.Skip()
	}
	l.record(t, rapid.SampledFrom(unfinished).Draw(t, "run"), report.Exited)
}

func TestAUnitNameMeansItsLiveRunOrElseItsLatest(t *testing.T) {
	must.Do(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		// The run of an earlier boot is dated after all the others by both clocks.
		l := timeline{holder: -1, wall: time.Unix(1e9, 0), uptime: 1e6}
		old := l.add(t, Finished)
		l.record(t, old, report.Exited)
		l.runs[old].note.Boot.ID, l.want = "before", l.runs[old].ID
		l.wall, l.uptime = time.Unix(1e8, 0), 0
		t.Repeat(map[string]func(*rapid.T){"start": l.start, "tear down": l.tearDown, "store": l.store, "": func(t *rapid.T) {
			// The name is also the start of the id of a run that lives.
			runs := append(rapid.Permutation(l.runs).Draw(t, "order"), Run{ID: "jobless", State: Running, dir: "/other.scope"})
			for _, name := range []string{"job", "job.scope"} {
				if r, err := (grammar{boot: "now"}).resolve(name, runs); err != nil || r.ID != l.want {
					t.Fatalf("%s means %q, %v; want %s", name, r.ID, err, l.want)
				}
			}
		}})
	})
}

// Other users can make a name of root's ambiguous, but never make it mean their run.
func TestOtherUsersCannotTakeOverAName(t *testing.T) {
	must.Do(t, flag.Set("rapid.seed", "1"))
	word := rapid.SampledFrom([]string{"a", "ab", "abc", "b", "1", "12"})
	someRuns := func(uids ...int) *rapid.Generator[[]Run] {
		return rapid.SliceOfNDistinct(rapid.Custom(func(t *rapid.T) Run {
			r := Run{ID: word.Draw(t, "id"), Unit: word.Draw(t, "unit") + ".scope", State: Finished, Outcome: report.Exited}
			r.UID = rapid.SampledFrom(uids).Draw(t, "uid")
			if r.Cgroup = "/" + r.Unit; rapid.Bool().Draw(t, "live") {
				r.State, r.Outcome, r.dir = Running, "", r.Cgroup
			}
			return r
		}), 0, 4, func(r Run) string { return fmt.Sprint(r.UID, r.ID) })
	}
	rapid.Check(t, func(t *rapid.T) {
		var root grammar
		own, others := someRuns(0).Draw(t, "own"), someRuns(1, 2).Draw(t, "others")
		name := fmt.Sprintf(rapid.SampledFrom([]string{"%s", "%s.scope", "/%s.scope"}).Draw(t, "form"), word.Draw(t, "name"))
		all := slices.Concat(others, own)
		got, err := root.resolve(name, all)
		if err != nil {
			return
		}
		isExact := func(r Run) bool { return r.ID == name || r.Unit == name || r.Unit == name+".scope" || r.Cgroup == name }
		switch alone, _ := root.resolve(name, own); {
		case slices.ContainsFunc(own, isExact) && (got.UID != 0 || got.ID != alone.ID):
			t.Fatalf("it means %+v, and without the others %+v", got, alone)
		case got.UID != 0 && alone.ID != "":
			t.Fatalf("it means another user's %+v, and without the others %+v", got, alone)
		case isExact(got):
		case slices.ContainsFunc(all, isExact), name[0] == '1', len(matching(all, func(r Run) bool { return strings.HasPrefix(r.ID, name) })) != 1:
			t.Fatalf("it was taken for the start of the id of %+v", got)
		}
	})
}

func TestTheStepsOfTheGrammar(t *testing.T) {
	ended := func(id, unit, cgroup string, outcome report.Outcome, at int64) Run {
		return Run{ID: id, Unit: unit, Cgroup: cgroup, State: Finished, Outcome: outcome, EndedAt: time.Unix(at, 0)}
	}
	runs := []Run{
		ended("web", "", "", report.Exited, 1),
		{ID: "w1", Unit: "web.scope", Cgroup: "/web.scope", State: Running, dir: "/"},
		ended("s1", `my\x20job.scope`, "", report.Exited, 1),
		ended("s2", "-srv-db.scope", "", report.Exited, 1),
		ended("n1", "nightly.scope", "/x/nightly.scope", report.Exited, 1),
		ended("n2", "nightly.scope", "", report.Refused, 2),
		ended("t1", "theirs.scope", "", report.Exited, 1),
		{ID: "theirs.scope", Unit: "theirs.scope", State: Running, Foreign: true, dir: "/"},
		ended("l1", "lost.scope", "", report.Exited, 1),
		{ID: "l2", Unit: "lost.scope", State: Finished, Origin: report.Origin{StartedAt: time.Unix(2, 0)}},
		ended("a1", "again.scope", "", report.Exited, 1),
		{ID: "a2", Unit: "again.scope", State: starting},
		{ID: "4711abcd", State: Running, dir: "/"},
		{ID: "hers", Unit: "4711ab.scope", State: Running, Origin: report.Origin{UID: 1000}, dir: "/"},
	}
	for name, want := range map[string]string{
		"web": "web", "web.scope": "w1", "/web.scope": "w1",
		"my job": "s1", `my\x20job`: "s1", "my job.scope": "s1", "/srv/db": "s2", "/srv/db.scope": "no run matches",
		"nightly": "n2", "/x/nightly.scope": "n2", "/y/nightly.scope": "no run matches", "nightly.service": "no run matches",
		"theirs": "theirs.scope", "thei": "no run matches", "lost": "l2", "again": "a2",
		"4711": "process number", "4711a": "4711abcd", "s": "matches 2 runs", "4711ab": "matches 2 runs", "4711ab.scope": "hers",
	} {
		r, err := grammar{}.resolve(name, runs)
		if isError := strings.Contains(want, " "); err == nil && r.ID != want || err != nil && (!isError || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q means %q, %v; want %s", name, r.ID, err, want)
		}
	}
}
