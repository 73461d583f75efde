package e2e_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

var soakSteps = flag.Int("soak.steps", 100, "how many steps TestStepSoak makes")

// Each run of the step soak has this many steps. The last few are live when the run ends.
const stepsPerRun, stepsAtOnce = 50, 4

// The ways to end a step, besides byExit and byTimeout.
const (
	byCancel        route = "cancel"
	byKept          route = "stop of kept leftovers"
	byFrozen        route = "stop while frozen"
	byKillSubreaper route = "KILL subreaper"
	byStopSubreaper route = "STOP subreaper"
	byTermExec      route = "TERM exec"
	byKillExec      route = "KILL exec"
	byStopExec      route = "STOP exec"

	byClose route = "close of the run"
)

// TestStepSoak is TestSoak for steps. They run side by side, next to a step that notes every signal.
func TestStepSoak(t *testing.T) {
	testhost.Need(t, testhost.Disposable, testhost.GroupSignals)
	first, endings := firstSeed(), newTally(t)
	for done := 0; done < *soakSteps; done += stepsPerRun {
		t.Run(fmt.Sprint(done), func(t *testing.T) {
			t.Parallel()
			soakOneRun(newArena(t), first+uint64(done), endings)
		})
	}
}

func soakOneRun(a *arena, seed uint64, endings *tally) {
	random := rand.New(rand.NewPCG(seed, 1))
	c := a.serve()
	c.unchecked = true
	run := c.call("open", params{"sandbox": random.IntN(2) == 0, "grace": "50ms", "kill-wait": "15s"}).Run
	const noteSignals = `$| = 1; $SIG{$_} = sub { print "$_[0]\n" } for keys %SIG; print "ready\n"; print while <STDIN>`
	sibling := c.call("start", params{"run": run, "command": []string{"perl", "-e", noteSignals}, "grace": "50ms"}).Name
	c.awaitOutput(sibling, "ready\n")

	routes := []route{byExit, byTimeout, byCancel, byKept, byFrozen, byKillSubreaper, byStopSubreaper, byTermExec, byKillExec, byStopExec}
	lastRoute := []route{byClose, byKillController, byKillSupervisor}[random.IntN(3)]
	var trials []*stepTrial
	for i := range stepsPerRun {
		if i == stepsPerRun-stepsAtOnce {
			routes = []route{lastRoute}
		}
		trials = append(trials, newStepTrial(c, run, seed+uint64(i), routes))
	}
	var workers sync.WaitGroup
	early, last := trials[:stepsPerRun-stepsAtOnce], trials[stepsPerRun-stepsAtOnce:]
	for share := range slices.Chunk(early, len(early)/stepsAtOnce+1) {
		workers.Go(func() {
			for _, tr := range share {
				endings.add(tr.route, tr.judge(tr.run()))
			}
		})
	}
	workers.Wait()
	c.call("write", params{"step": sibling, "data": "undisturbed\n"})
	c.awaitOutput(sibling, "ready\nundisturbed\n")

	for _, tr := range last {
		tr.startExec()
		workers.Go(func() { endings.add(tr.route, tr.judge(tr.waitForExec())) })
	}
	last[0].awaitMoment()
	endRun(c, run, lastRoute)
	workers.Wait()
	for _, tr := range trials {
		if tr.held() {
			tr.failf("a process has outlived the run")
		}
	}
}

// endRun returns once the run's report is stored and its scope is gone.
func endRun(c *rpcClient, run string, by route) {
	supervisor := findSupervisor(c.arena, c.job)
	status, verdict := "0", report.Clean
	switch by {
	case byKillController:
		must.Do(c.t, c.job.send(unix.SIGKILL))
		status = "SIGKILL"
	case byKillSupervisor:
		must.Do(c.t, supervisor.send(unix.SIGKILL))
		status, verdict = "123", report.Forced
	}
	if by != byKillController {
		r := c.call("close", params{"run": run})
		if r.Cleanup.Verdict != verdict {
			shown, _ := json.Marshal(r.Cleanup)
			c.t.Errorf("after %s, the run is %s: %s", by, r.Outcome, shown)
		}
		eventually(c.t, func() error { return checkCgroupRemoved(&r.Report) })
	}
	c.finish(status)
	if !supervisor.exitsWithin(patience) {
		c.t.Error("the supervisor stays")
	}
}

// A stepTrial is one step of the soak.
type stepTrial struct {
	*rpcClient
	runID    string
	seed     uint64
	route    route
	command  []string
	settings map[string]string
	// The moment is this long after the request or, if settled is set, after the command's start.
	moment  time.Duration
	settled bool
	// viaExec chooses "cgrun exec" where the route leaves the client open.
	viaExec bool
	exec    *job
	began   time.Time

	mu sync.Mutex
	// lifeline reads a FIFO that the command opens first, writes its step's number to, and hands down.
	lifeline int
	number   string
}

// A step that is left to this deadline has returned late.
const stepOuterTimeout = 60 * time.Second

func newStepTrial(c *rpcClient, run string, seed uint64, routes []route) *stepTrial {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration { return 1 + time.Duration(random.Int64N(int64(limit))) }
	tr := &stepTrial{rpcClient: c, runID: run, seed: seed, route: routes[random.IntN(len(routes))]}
	tr.moment = upTo([]time.Duration{2 * time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond}[random.IntN(3)])
	tr.settled, tr.viaExec = random.IntN(2) == 0, random.IntN(4) == 0
	tr.settings = map[string]string{
		"outer-timeout": stepOuterTimeout.String(), "kill-wait": "15s",
		"exit-grace": upTo(20 * time.Millisecond).String(), "grace": upTo(50 * time.Millisecond).String(),
	}
	if random.IntN(2) == 0 {
		tr.settings["capture"] = "4K"
	}

	pause := fmt.Sprintf("select undef, undef, undef, %f; ", tr.moment.Seconds())
	end := "sleep 600"
	switch tr.route {
	case byExit:
		end = pause
	case byKept:
		end, tr.settings["keep-leftovers"] = pause, "true"
	case byTimeout, byStopExec:
		tr.settings["timeout"] = tr.moment.String()
	case byKillSubreaper:
		end = pause + "kill KILL => getppid; sleep 600"
	case byStopSubreaper:
		end = pause + "kill STOP => getppid"
	}
	if (tr.route == byExit || tr.route == byTimeout) && random.IntN(4) == 0 {
		tr.settings["tty"] = "always"
	}
	tree := randomChildren(random, 0) + []string{"", deaf}[random.IntN(2)] + end
	fifo := c.path(fmt.Sprint("lifeline-", seed))
	tr.command = []string{"sh", "-c", `exec 3>"$0"; echo $CGRUN_STEP >&3; exec "$@"`, fifo, "perl", "-MPOSIX=setsid,_exit", "-e", tree}

	must.Do(c.t, unix.Mkfifo(fifo, 0o600))
	var err error
	tr.lifeline, err = unix.Open(fifo, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must.Do(c.t, err)
	c.t.Cleanup(func() { unix.Close(tr.lifeline) })
	return tr
}

// held reports whether any process of the step lives.
func (tr *stepTrial) held() bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for buffer := make([]byte, 16); ; {
		n, err := unix.Read(tr.lifeline, buffer)
		if n <= 0 {
			return err != nil
		}
		tr.number = strings.TrimSpace(string(buffer[:n]))
	}
}

// name is the step's, or empty if its command has not begun.
func (tr *stepTrial) name() string {
	tr.held()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.number == "" {
		return ""
	}
	return tr.runID + "/" + tr.number
}

func (tr *stepTrial) failf(format string, args ...any) {
	tr.t.Errorf("step of seed %d: %s\n%s after %v (settled: %v), %v\n%.1500q",
		tr.seed, fmt.Sprintf(format, args...), tr.route, tr.moment, tr.settled, tr.settings, tr.command)
}

func (tr *stepTrial) awaitMoment() {
	// A step that times out may never come to write.
	if tr.settled && tr.settings["timeout"] == "" && tr.name() == "" && !ready(tr.lifeline, patience) {
		tr.failf("the command does not start")
	}
	time.Sleep(tr.moment)
}

func (tr *stepTrial) request() rpcCall {
	p := params{"run": tr.runID, "command": tr.command}
	for key, value := range tr.settings {
		p[key] = value
	}
	tr.began = time.Now()
	return tr.send("exec", p)
}

func (tr *stepTrial) file(suffix string) string { return tr.path(fmt.Sprint(tr.seed, suffix)) }

func (tr *stepTrial) startExec() {
	argv := []string{"cgrun", "exec", tr.runID, "--report=" + tr.file(".report")}
	for key, value := range tr.settings {
		argv = append(argv, "--"+key+"="+value)
	}
	tr.began = time.Now()
	tr.exec = tr.startCommand("exec", tr.file(""), tr.arena.command(slices.Concat(argv, []string{"--"}, tr.command)...))
}

// waitForExec returns the report of "cgrun exec", or nil if it has left none.
func (tr *stepTrial) waitForExec() *report.Report {
	e := tr.exec.wait()
	data, _ := os.ReadFile(tr.file(".report"))
	if strings.HasPrefix(e.status, "SIG") && !json.Valid(data) {
		return nil
	}
	r := tr.decode(data)
	if r != nil && r.Cleanup != nil && r.Cleanup.Verdict != report.Clean && e.status != "123" {
		tr.failf("the status is %s after a cleanup that is not clean", e.status)
	}
	return r
}

func (tr *stepTrial) decode(data []byte) *report.Report {
	r, err := parseReport(data)
	if err != nil {
		tr.failf("%v", err)
	}
	return r
}

// runToItsEnd runs a step that needs no help to end.
func (tr *stepTrial) runToItsEnd() *report.Report {
	if tr.viaExec {
		tr.startExec()
		return tr.waitForExec()
	}
	return tr.decode(tr.request().response().Result)
}

// verb runs a verb of cgrun on the step, and returns what it prints.
func (tr *stepTrial) verb(args ...string) []byte {
	out, _ := tr.arena.command(slices.Concat([]string{"cgrun"}, args, []string{tr.name()})...).Output()
	return out
}

// run takes the step down its route. The report is nil if the step was cut short before it had one.
func (tr *stepTrial) run() *report.Report {
	switch tr.route {
	case byCancel:
		call := tr.request()
		tr.awaitMoment()
		tr.call("cancel", params{"request": call.id})
		if m := call.response(); m.Error == nil {
			return tr.decode(m.Result)
		}
		return nil
	case byKept:
		if r := tr.runToItsEnd(); r == nil || !r.KeptLeftovers {
			tr.failf("the leftovers were not kept")
		}
		tr.verb("stop")
		return tr.decode(tr.verb("wait", "--json"))
	case byFrozen:
		call := tr.request()
		tr.settled = true
		tr.awaitMoment()
		tr.verb("freeze")
		tr.call("cancel", params{"request": call.id})
		return tr.decode(call.response().Result)
	case byTermExec, byKillExec, byStopExec:
		return tr.signalExec()
	}
	return tr.runToItsEnd()
}

// signalExec ignores the errors of signals: they mean that the step has ended by itself.
func (tr *stepTrial) signalExec() *report.Report {
	tr.startExec()
	tr.awaitMoment()
	_ = tr.exec.send(map[route]unix.Signal{byTermExec: unix.SIGTERM, byKillExec: unix.SIGKILL, byStopExec: unix.SIGSTOP}[tr.route])
	if tr.route == byStopExec {
		// The timeout must end the step while its client can do nothing.
		if tr.name() != "" && (!ready(tr.lifeline, patience) || tr.held()) {
			tr.failf("the step outlives its timeout")
		}
		_ = tr.exec.send(unix.SIGCONT)
	}
	r := tr.waitForExec()
	if tr.route == byKillExec && tr.name() != "" {
		return tr.decode(tr.verb("wait", "--json"))
	}
	return r
}

// judge checks a report the moment that it has come. It returns how the step ended, for the statistics.
func (tr *stepTrial) judge(r *report.Report) string {
	held := tr.held()
	shown, _ := json.Marshal(r)
	if elapsed := time.Since(tr.began); elapsed > stepOuterTimeout/4 {
		tr.failf("returned after %v: %s", elapsed, shown)
	}
	if r == nil || r.Cleanup == nil {
		// The step of an exec that was killed may begin at any time. The end of the run checks that one.
		mustRun := tr.route == byExit || tr.route == byTimeout || tr.route == byStopExec || tr.route == byKillSubreaper || tr.route == byStopSubreaper
		if mustRun || tr.route != byKillExec && tr.name() != "" {
			tr.failf("there is no evidence: %s", shown)
		}
		return "not started"
	}
	allowed := map[route][]report.Verdict{
		byKillSubreaper:  {report.Forced},
		byKillSupervisor: {report.Clean, report.Forced},
		byKillController: {report.Clean, report.Unclean},
	}[tr.route]
	if allowed == nil {
		allowed = []report.Verdict{report.Clean}
	}
	switch verdict := r.Cleanup.Verdict; {
	case held && verdict != report.Unclean:
		tr.failf("a process is alive, against the report: %s", shown)
	case !slices.Contains(allowed, verdict):
		tr.failf("the verdict is %s: %s", verdict, shown)
	case verdict != report.Unclean:
		if err := checkCgroupRemoved(r); err != nil {
			tr.failf("%v: %s", err, shown)
		}
	}
	return string(r.Cleanup.Verdict)
}
