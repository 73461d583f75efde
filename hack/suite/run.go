package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/testhost"
)

// hostsAtOnce is how many hosts run side by side. Their tests mostly wait.
const hostsAtOnce = 2

// slowTestsHost runs the tests that call testhost.Once, except those that it cannot.
const slowTestsHost = "systemd-257-user"

type suite struct {
	options
	job      string // the directory of binaries
	packages []testPackage
	tally    *tally
}

// A step is one test binary's run on one host.
type step struct {
	host  testhost.Host
	pkg   testPackage
	run   string
	short bool // leave out the tests that call testhost.Once
}

// seesOtherHosts reports whether the step's tests look up runs on this machine. The cgroups of the
// namespace hosts are part of its own, so it would find their runs too, under the same names.
func (st step) seesOtherHosts() bool {
	return st.host.Machine == "" && (st.pkg.dir == "e2e" || st.pkg.dir == "internal/inventory")
}

// runAll boots each host afresh, except that a virtual machine's hosts share one boot. Those come
// last and alone: they are slow, and what they run depends on what the others could not.
func (s *suite) runAll(ctx context.Context) {
	hosts := s.hosts
	if len(hosts) == 0 {
		hosts = testhost.Hosts()
	}
	var running sync.WaitGroup
	var alone []step
	slots := make(chan struct{}, hostsAtOnce)
	for _, h := range hosts {
		if !h.Has(testhost.VM) {
			var beside []step
			for _, st := range s.steps(h) {
				if st.seesOtherHosts() {
					alone = append(alone, st)
				} else {
					beside = append(beside, st)
				}
			}
			slots <- struct{}{}
			running.Go(func() {
				s.boot(ctx, h.Machine, beside)
				<-slots
			})
		}
	}
	running.Wait()
	s.boot(ctx, "", alone)
	if len(s.hosts) == 0 && !s.short {
		for _, h := range slices.Backward(hosts) {
			if !h.Has(testhost.VM) && h.Name != slowTestsHost {
				s.boot(ctx, h.Machine, s.slowSteps(h))
			}
		}
	}
	for _, machine := range []string{testhost.Linux612, testhost.Linux61} {
		var steps []step
		for _, h := range hosts {
			if h.Machine == machine {
				steps = append(steps, s.steps(h)...)
			}
		}
		s.boot(ctx, machine, steps)
	}
}

func (s *suite) steps(h testhost.Host) []step {
	var steps []step
	for _, p := range s.packages {
		pattern := s.run
		if h.Machine != "" && !p.needsHost {
			continue
		}
		if h.Has(testhost.VM) && len(s.hosts) == 0 {
			if pattern = exactly(s.tally.leftFor(h, p.dir)); pattern == "" {
				continue
			}
		}
		short := s.short || len(s.hosts) == 0 && !h.Has(testhost.VM) && h.Name != slowTestsHost
		steps = append(steps, step{h, p, pattern, short})
	}
	return steps
}

// slowSteps gives a host the slow tests that no host has run yet.
func (s *suite) slowSteps(h testhost.Host) []step {
	var steps []step
	for _, p := range s.packages {
		if pattern := exactly(s.tally.slowLeftFor(h, p.dir)); pattern != "" {
			steps = append(steps, step{host: h, pkg: p, run: pattern})
		}
	}
	return steps
}

// boot runs the steps on a machine and records their results.
func (s *suite) boot(ctx context.Context, machine string, steps []step) {
	if len(steps) == 0 || ctx.Err() != nil {
		return
	}
	cmd := exec.CommandContext(ctx, "hack/host", "-j", s.job, machine, "sh", "-c", s.script(steps, "/job"))
	if machine == "" {
		cmd = exec.CommandContext(ctx, "sh", "-c", s.script(steps, s.job))
	}
	cmd.Env = append(os.Environ(), fmt.Sprintf("CGRUN_TEST_SECONDS=%.0f", (s.timeout+10*time.Minute).Seconds()))
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	output := newTranscript(steps, s.tally.record)
	cmd.Stdout, cmd.Stderr = output, os.Stderr
	output.close(cmd.Run())
}

func (s *suite) script(steps []step, job string) string {
	var script strings.Builder
	script.WriteString("exec 2>&1\n")
	for _, st := range steps {
		command := slices.Concat(
			[]string{"env", "-C", st.pkg.dir, testhost.Variable + "=" + st.host.Name, "CGRUN_TEST_BINARY=" + job + "/cgrun"},
			st.host.Login,
			[]string{
				job + "/" + st.pkg.binary(st.host.Machine == "" && s.raced(st.pkg)),
				"-test.v=test2json", "-test.paniconexit0", "-test.timeout=" + s.timeout.String(),
				fmt.Sprint("-test.count=", s.count), fmt.Sprint("-test.short=", st.short), "-test.run=" + st.run,
			})
		if !st.host.Has(testhost.VM) {
			command = append(command, "-test.parallel=6")
		}
		command = append(command, s.args...)
		fmt.Fprintf(&script, "echo '%s'\n", stepStart)
		for _, word := range command {
			script.WriteString("'" + strings.ReplaceAll(word, "'", `'\''`) + "' ")
		}
		fmt.Fprintf(&script, "</dev/null\necho \"%s$?\"\n", stepExit)
	}
	return script.String()
}
