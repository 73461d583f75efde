package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const comparisonHeader = `Medians, with the quartiles in brackets.

| Work | cgrun | Peer | Peer's figure | Ratio |
|---|---|---|---|---|
`

// compare prints one row.
func compare(work, peerName, unit string, n int, ours, peer trial) error {
	s, err := interleave(n, ours, peer)
	if err != nil {
		return err
	}
	fmt.Printf("| %s | %s | %s | %s | %.2f× |\n", work, s[0].format(unit), peerName, s[1].format(unit), s[0].median()/s[1].median())
	return nil
}

const (
	inScope   = "systemd-run --user --quiet --scope "
	inService = "systemd-run --user --quiet --wait --pipe "
)

func timedLine(line string) trial { return timed(strings.Fields(line)...) }

func (b *bench) launch() error {
	return compare("`true`, runs 100 ms apart", "`systemd-run --scope`", "ms", b.scaled(150, 3),
		timedLine("cgrun -- true"), timedLine(inScope+"true"))
}

// reported has no target. It is what a harness pays, the standby included.
func (b *bench) reported() error {
	return compare("`true` with `--report` and `--scratch`", "`systemd-run --scope`", "ms", b.scaled(150, 3),
		timedLine("cgrun --report report.json --scratch -- true"), timedLine(inScope+"true"))
}

func (b *bench) sandbox() error {
	return compare("`true` in the default sandbox", "`systemd-run --scope timeout tini bwrap`", "ms", b.scaled(150, 3),
		timedLine("cgrun --sandbox --timeout 60 -- true"),
		timedLine(inScope+"timeout 60 tini -s -- bwrap --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp "+
			"--unshare-all --new-session --die-with-parent true"))
}

func (b *bench) direct() error {
	return compare("`true` on the `cgroup` back end", "`systemd-run --scope`", "ms", b.scaled(150, 3),
		timed("cgrun", "--cgroup-parent", b.cgroup, "--", "true"), timedLine(inScope+"true"))
}

func (b *bench) parallel() error {
	runs := b.scaled(200, 16)
	batch := func(one trial) trial {
		return func() (float64, error) {
			start := time.Now()
			err := eightAtATime(runs, func(int) error {
				_, err := one()
				return err
			})
			return millisecondsSince(start) / float64(runs), err
		}
	}
	return compare(fmt.Sprintf("%d runs, 8 at a time", runs), "`systemd-run --wait --pipe`", "ms a run", b.scaled(7, 1),
		batch(timedLine("cgrun -- true")), batch(timedLine(inService+"true")))
}

func eightAtATime(n int, work func(i int) error) error {
	var errs [8]error
	var taken atomic.Int64
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			for errs[w] == nil {
				i := int(taken.Add(1)) - 1
				if i >= n {
					return
				}
				errs[w] = work(i)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs[:]...)
}

func (b *bench) stop() error {
	n := b.scaled(2000, 50)
	return compare(fmt.Sprintf("stop %d TERM-deaf processes, `--grace 0`", n), "a write to `cgroup.kill`, until empty", "ms", b.scaled(9, 1),
		teardown(n).time, func() (float64, error) { return b.bareKill(n) })
}

// bareKill takes a new cgroup each time, since some kernels kill a process
// that is cloned into one that was killed before.
func (b *bench) bareKill(n int) (float64, error) {
	dir, err := os.MkdirTemp(b.cgroup, "bare")
	if err != nil {
		return 0, err
	}
	cgroup, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(cgroup) }()
	cmd := command(crowdOf(n, true)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: cgroup}
	h, err := hold(cmd)
	if err != nil {
		return 0, err
	}
	// It dies of KILL.
	defer func() { _ = h.release() }()
	time.Sleep(pause)
	start := time.Now()
	if err := os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0); err != nil {
		return 0, err
	}
	// Notifications come 10 ms apart, which would flatter cgrun.
	for field(dir+"/cgroup.events", "populated") == "1" {
		time.Sleep(time.Millisecond)
	}
	return millisecondsSince(start), os.Remove(dir)
}

func (b *bench) memory() error {
	whileAsleep := func(launcher string) trial {
		return func() (float64, error) {
			h, err := hold(command(append(strings.Fields(launcher), sleeper()...)...))
			if err != nil {
				return 0, err
			}
			time.Sleep(5 * pause)
			return pss(h.withChildren()...), h.release()
		}
	}
	return compare("memory (Pss) while the command sleeps", "`systemd-run --wait`", "MiB", b.scaled(5, 1),
		whileAsleep("cgrun --report report.json --"), whileAsleep(inService+"--"))
}

func (b *bench) wakeups() error {
	h, err := holdUnderCgrun(sleeper(), "--timeout", "1h")
	if err != nil {
		return err
	}
	// It covers the launch's deadline. Go's own monitor wakes once a minute.
	window := time.Duration(b.scaled(40, 1)) * time.Second
	time.Sleep(2 * time.Second)
	before := switches(h.cgrunProcesses())
	if before == 0 {
		return errors.Join(errors.New("the kernel gives no count of context switches"), h.release())
	}
	time.Sleep(window)
	fmt.Printf("| wake-ups while the command sleeps | %.0f in %s | | | |\n", switches(h.cgrunProcesses())-before, window)
	return h.release()
}

// switches counts the times that the processes' threads have gone to sleep.
func switches(pids []int) (sum float64) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, status := range threads {
			sum += number(status, "voluntary_ctxt_switches:")
		}
	}
	return sum
}
