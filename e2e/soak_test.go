package e2e_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

var (
	soakRuns = flag.Int("soak.runs", 60, "how many runs TestSoak makes")
	soakSeed = flag.Uint64("soak.seed", 0, "the seed of a soak's first run or step; by default each host has its own")
)

// TestSoak ends random process trees at random moments by every route. A seed fixes the tree, the
// flags, the route and the moment; the scheduler adds the rest.
func TestSoak(t *testing.T) {
	const perArena = 10
	testhost.Need(t, testhost.Disposable, testhost.GroupSignals)
	first, endings := firstSeed(), newTally(t)
	for done := 0; done < *soakRuns; done += perArena {
		t.Run(fmt.Sprint(done), func(t *testing.T) {
			t.Parallel()
			a := newArena(t)
			for i := done; i < min(done+perArena, *soakRuns); i++ {
				trial := newTrial(a, first+uint64(i))
				endings.add(trial.route, trial.run())
			}
		})
	}
}

func firstSeed() uint64 {
	if *soakSeed != 0 {
		return *soakSeed
	}
	return 100000 * uint64(slices.IndexFunc(testhost.Hosts(), func(h testhost.Host) bool { return h.Name == testhost.Current().Name }))
}

// A tally counts how each route ended, and is logged at the end of the test.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func newTally(t *testing.T) *tally {
	endings := &tally{counts: map[string]int{}}
	t.Cleanup(func() {
		for _, ending := range slices.Sorted(maps.Keys(endings.counts)) {
			t.Logf("soak: %5d %s", endings.counts[ending], ending)
		}
	})
	return endings
}

func (t *tally) add(by route, ending string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[string(by)+": "+ending]++
}

// A route is a way to end a run.
type route string

const (
	byExit           route = "exit"
	byTimeout        route = "timeout"
	byTerm           route = "TERM controller"
	byKillController route = "KILL controller"
	byKillAtEnd      route = "KILL controller at the end"
	byStopController route = "STOP controller"
	byKillSupervisor route = "KILL supervisor"
	byStopSupervisor route = "STOP supervisor"
)

// A trial is one run of the soak.
type trial struct {
	*attempt
	route route
	tree  string // a Perl program
	flags []string
	outer time.Duration
	// The moment is this long after the start or, if settled is set, after the command's start.
	moment  time.Duration
	settled bool
}

func newTrial(a *arena, seed uint64) *trial {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration { return 1 + time.Duration(random.Int64N(int64(limit))) }
	routes := []route{byExit, byTimeout, byTerm, byKillController, byKillAtEnd, byStopController, byKillSupervisor, byStopSupervisor}
	tr := &trial{attempt: a.newAttempt(fmt.Sprint("seed-", seed)), route: routes[random.IntN(len(routes))], outer: 30 * time.Second}
	tr.moment = upTo([]time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond}[random.IntN(3)])
	tr.settled = random.IntN(2) == 0

	life := time.Hour
	switch tr.route {
	case byExit, byKillAtEnd:
		life = tr.moment
	case byTimeout, byStopController:
		tr.flags = append(tr.flags, "--timeout="+upTo(200*time.Millisecond).String())
	case byStopSupervisor:
		tr.outer = 2 * time.Second
	}
	tr.flags = append(tr.flags, "--outer-timeout="+tr.outer.String(), "--kill-wait=15s",
		"--exit-grace="+upTo(20*time.Millisecond).String(), "--grace="+upTo(50*time.Millisecond).String())
	for _, flag := range []string{"--sandbox", "--scratch", "--capture=4K"} {
		if random.IntN(2) == 0 {
			tr.flags = append(tr.flags, flag)
		}
	}
	tr.tree = fmt.Sprintf("%s%s select undef, undef, undef, %f", randomChildren(random, 0), []string{"", deaf}[random.IntN(2)], life.Seconds())
	return tr
}

const deaf = `$SIG{TERM} = $SIG{HUP} = "IGNORE"; `

// randomChildren returns Perl that forks a few children, each of which may have children too.
func randomChildren(random *rand.Rand, depth int) string {
	habits := []string{
		`setsid; `,
		`setpgrp; `,
		deaf,
		`close STDOUT; close STDERR; `,
		`fork and _exit 0; `,
		`$SIG{TERM} = sub { fork or setsid; sleep 600 }; `,
	}
	fates := []string{
		`sleep 600`,
		`sleep 600`,
		`kill STOP => $$; sleep 600`,
		`for (1 .. 5000) { fork and _exit 0; setsid; select undef, undef, undef, 0.005 }`,
		`for (1 .. 5000) { syswrite STDOUT, "x" x 100; select undef, undef, undef, 0.01 }`,
		`1`,
	}
	var code strings.Builder
	for range random.IntN(4 - depth) {
		code.WriteString("unless (fork) { ")
		for _, habit := range habits {
			if random.IntN(3) == 0 {
				code.WriteString(habit)
			}
		}
		if depth < 2 {
			code.WriteString(randomChildren(random, depth+1))
		}
		code.WriteString(fates[random.IntN(len(fates))] + "; _exit 0 } ")
	}
	return code.String()
}

// run makes the run and judges it. It returns how it ended, for the statistics.
func (tr *trial) run() string {
	tr.context = fmt.Sprintf("%s after %v (settled: %v)", tr.route, tr.moment, tr.settled)
	start := time.Now()
	tr.launch(nil, tr.flags, "perl", "-MPOSIX=setsid,_exit", "-e", tr.tree)
	for tr.settled && !tr.ran() && !tr.job.exitsWithin(0) {
		time.Sleep(2 * time.Millisecond)
	}
	tr.job.exitsWithin(tr.moment)
	tr.interfere()

	e, r := tr.conclude()
	if elapsed := tr.returned.Sub(start); elapsed > tr.outer+slack() {
		tr.failf("returned after %v; the outer deadline is %v", elapsed, tr.outer)
	} else if tr.route != byStopSupervisor && elapsed > tr.outer/2 {
		tr.failf("returned after %v, as if nothing had ended the run", elapsed)
	}
	if r == nil || r.Cleanup == nil {
		// Only a signal during the launch excuses that, or the short deadline of a stopped supervisor.
		harmless := tr.route == byExit || tr.route == byTimeout || tr.route == byStopController || tr.route == byKillAtEnd
		if harmless || tr.settled && tr.route != byStopSupervisor {
			tr.failf("the command did not run; the status is %s", e.status)
		}
		return "not started"
	}
	if lostSupervisor := tr.route == byKillSupervisor || tr.route == byStopSupervisor; !lostSupervisor && r.Cleanup.Verdict != report.Clean {
		tr.failf("the verdict is %s, with status %s", r.Cleanup.Verdict, e.status)
	}
	return string(r.Cleanup.Verdict)
}

// interfere ignores the errors of signals: they mean that the run has ended by itself.
func (tr *trial) interfere() {
	controller := tr.job.process
	switch tr.route {
	case byTerm:
		_ = controller.send(unix.SIGTERM)
	case byStopController:
		_ = controller.send(unix.SIGSTOP)
		time.Sleep(3 * tr.moment)
		_ = controller.send(unix.SIGCONT)
	case byKillController:
		// While it is stopped, it cannot start a supervisor that the judge would miss.
		_ = controller.send(unix.SIGSTOP)
		eventually(tr.t, func() error { return checkStopped(controller) })
		tr.supervisor = findSupervisor(tr.arena, tr.job)
		_ = controller.send(unix.SIGKILL)
	case byKillAtEnd:
		// Between the supervisor's exit and its own, the controller works alone.
		if tr.signalSupervisor(0) {
			tr.supervisor.exitsWithin(patience)
		}
		_ = controller.send(unix.SIGKILL)
	case byKillSupervisor:
		// The controller takes a death at birth for a kernel's fault, and starts another.
		for tr.signalSupervisor(unix.SIGKILL) {
			controller.exitsWithin(50 * time.Millisecond)
		}
	case byStopSupervisor:
		tr.signalSupervisor(unix.SIGSTOP)
	}
}

// signalSupervisor waits for a supervisor, and reports whether one came before the controller's exit.
func (tr *trial) signalSupervisor(sig unix.Signal) bool {
	for !tr.job.exitsWithin(time.Millisecond) {
		if supervisor := findSupervisor(tr.arena, tr.job); supervisor != nil {
			tr.supervisor = supervisor
			_ = supervisor.send(sig)
			return true
		}
	}
	return false
}

func checkStopped(p *process) error {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.pid()))
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		if !errors.Is(err, fs.ErrNotExist) && !strings.Contains(string(status), "State:\tT") && !p.exitsWithin(0) {
			return fmt.Errorf("%s still runs", thread)
		}
	}
	return err
}

// findSupervisor looks among the controller's children. The controller is not reaped yet, so its
// number is its own.
func findSupervisor(a *arena, controller *job) *process {
	pids, err := proc.PIDs()
	must.Do(a.t, err)
	is := func(pid int) bool {
		stat, err := proc.ReadStat(pid)
		if err != nil || stat.Parent != controller.cmd.Process.Pid {
			return false
		}
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return strings.HasPrefix(string(cmdline), "cgrun-supervisor")
	}
	for _, pid := range pids {
		if !is(pid) {
			continue
		}
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		if p := (&process{name: "supervisor", pidfd: pidfd, lifeline: -1, becoming: -1}); is(pid) {
			a.add(p)
			return p
		}
		unix.Close(pidfd)
	}
	return nil
}
