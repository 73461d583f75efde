// Bench measures cgrun beside its peers. hack/bench/run starts it in a
// delegated scope of an ordinary user, on a test host.
//
// A cgroup migration waits for the kernel's RCU, so timings taken back to back
// swing widely. Contenders therefore take turns, with a pause before each.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

type bench struct {
	quick bool
	// cgroup is an empty cgroup that the benchmark may make others in.
	cgroup string
}

// scaled returns the full figure, or the small one for -quick.
func (b *bench) scaled(full, quick int) int {
	if b.quick {
		return quick
	}
	return full
}

// part prints rows of the table that header starts.
type part struct {
	name, header string
	run          func() error
}

func (b *bench) parts() []part {
	return []part{
		{"launch", comparisonHeader, b.launch},
		{"reported", comparisonHeader, b.reported},
		{"sandbox", comparisonHeader, b.sandbox},
		{"parallel", comparisonHeader, b.parallel},
		{"direct", comparisonHeader, b.direct},
		{"serve", comparisonHeader, b.serve},
		{"exec", comparisonHeader, b.exec},
		{"stop", comparisonHeader, b.stop},
		{"capture", comparisonHeader, b.capture},
		{"relay", comparisonHeader, b.relay},
		{"terminal", comparisonHeader, b.terminal},
		{"gateway", comparisonHeader, b.gateway},
		{"snapshot", comparisonHeader, b.snapshot},
		{"memory", comparisonHeader, b.memory},
		{"wakeups", comparisonHeader, b.wakeups},
		{"phases", phasesHeader, b.phases},
		{"floor", floorHeader, b.floor},
		{"grow-teardown", growthHeader, b.growTeardown},
		{"grow-orphans", growthHeader, b.growOrphans},
		{"grow-runs", growthHeader, b.growRuns},
		{"grow-direct", growthHeader, b.growDirect},
	}
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	run := measure
	if len(os.Args) > 1 && os.Args[1] == crowdCommand {
		run = crowd
	} else if len(os.Args) > 1 && os.Args[1] == clientCommand {
		run = client
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func measure() error {
	var b bench
	var names []string
	for _, p := range b.parts() {
		names = append(names, p.name)
	}
	flag.BoolVar(&b.quick, "quick", false, "few samples at small sizes")
	only := flag.String("only", strings.Join(names, ","), "the parts to run")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("no part %q; there are %s", name, strings.Join(names, ", "))
		}
	}
	if err := b.prepare(); err != nil {
		return err
	}
	describeMachine()

	var errs []error
	var header string
	for _, p := range b.parts() {
		if !slices.Contains(chosen, p.name) {
			continue
		}
		if p.header != header {
			header = p.header
			fmt.Print("\n", header)
		}
		if err := p.run(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", p.name, err))
		}
	}
	return errors.Join(errs...)
}

// prepare moves to a directory that a sandbox may have, and makes b.cgroup. The
// host is thrown away afterwards, with both.
func (b *bench) prepare() error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	scope := "/sys/fs/cgroup" + field("/proc/self/cgroup", "0::")
	b.cgroup = scope + "/runs"
	return errors.Join(os.Chdir(dir), os.Mkdir(b.cgroup, 0o755))
}

func describeMachine() {
	fmt.Printf("%d × %s, %.0f GiB; Linux %s; %s; %s; load average %s\n",
		runtime.NumCPU(), strings.TrimPrefix(field("/proc/cpuinfo", "model name"), ": "),
		number("/proc/meminfo", "MemTotal:")/(1<<20), field("/proc/sys/kernel/osrelease", ""),
		versionOf("systemd-run"), versionOf("cgrun"), firstWord(field("/proc/loadavg", "")))
}

func versionOf(program string) string {
	out, err := exec.Command(program, "--version").Output()
	if err != nil {
		return program + ": " + err.Error()
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}
