package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const growthHeader = `Growth. Each size is ten times the one before, so a factor above 10 grows faster than the work.

| Work | Size | cgrun | Factor | A second | Peer | Factor | cgrun's memory | Factor |
|---|---|---|---|---|---|---|---|---|
`

// point is how one size is measured. memory is called after the trials.
type point struct{ ours, peer, memory trial }

// grow prints a row for each size that fits. One unit of work takes about this
// much memory, and this many PIDs.
func (b *bench) grow(work, memoryKind string, sizes []int, unitMiB, unitPIDs float64, at func(n int) point) error {
	var points []point
	var trials []trial
	for _, n := range sizes {
		if float64(n)*unitMiB <= number("/proc/meminfo", "MemAvailable:")/1024 && float64(n)*unitPIDs <= 0.8*number("/proc/sys/kernel/pid_max", "") {
			p := at(n)
			points, trials = append(points, p), append(trials, p.ours, p.peer)
		}
	}
	// The sizes take turns too, or a factor would show how the machine's speed drifts.
	// The smallest must not pay for what the kernel has yet to free of the largest.
	settle := func() (float64, error) {
		time.Sleep(time.Duration(b.scaled(3, 0)) * time.Second)
		return 0, nil
	}
	s, err := interleave(b.scaled(5, 1), append(trials, settle)...)
	if err != nil {
		return err
	}
	memory := make([]float64, len(points))
	for i, p := range points {
		if memory[i], err = p.memory(); err != nil {
			return err
		}
		ours, peer := s[2*i], s[2*i+1]
		var slower, peerSlower, larger string
		if i > 0 {
			slower = fmt.Sprintf("%.1f×", ours.median()/s[2*i-2].median())
			peerSlower = fmt.Sprintf("%.1f×", peer.median()/s[2*i-1].median())
			larger = fmt.Sprintf("%.1f×", memory[i]/memory[i-1])
		}
		fmt.Printf("| %s | %d | %s | %s | %.0f | %s | %s | %.1f MiB %s | %s |\n", work, sizes[i],
			ours.format("ms"), slower, float64(sizes[i])*1000/ours.median(), peer.format("ms"), peerSlower, memory[i], memoryKind, larger)
	}
	for _, n := range sizes[len(points):] {
		fmt.Printf("| %s | %d | too large for this machine | | | | | | |\n", work, n)
	}
	return nil
}

// ending is a run and a way to end it, which is the part that is measured.
type ending struct {
	workload, flags []string
	end             func(*held) error
}

func teardown(n int) ending {
	return ending{crowdOf(n, true), []string{"--quiet", "--grace", "0", "--kill-wait", "1min"}, (*held).terminate}
}

// orphans all die at once, and the run ends when the last is reaped.
func orphans(n int) ending {
	return ending{crowdOf(n, false), []string{"--wait-all"}, (*held).release}
}

func (e ending) time() (float64, error) {
	h, err := holdUnderCgrun(e.workload, e.flags...)
	if err != nil {
		return 0, err
	}
	time.Sleep(pause)
	start := time.Now()
	err = e.end(h)
	return millisecondsSince(start), err
}

// peak watches the high-water marks of cgrun's processes. That costs time, so
// it has a run of its own.
func (e ending) peak() (float64, error) {
	h, err := holdUnderCgrun(e.workload, e.flags...)
	if err != nil {
		return 0, err
	}
	pids := h.cgrunProcesses()
	peaks := make([]float64, len(pids))
	ended := make(chan error, 1)
	go func() { ended <- e.end(h) }()
	for {
		for i := range pids {
			peaks[i] = max(peaks[i], mebibytes(pids[i:i+1], "status", "VmHWM:"))
		}
		select {
		case err := <-ended:
			return peaks[0] + peaks[1], err
		case <-time.After(time.Millisecond):
		}
	}
}

func (b *bench) growCrowd(work string, of func(n int) ending, peer func(n int) (float64, error)) error {
	sizes := []int{200, 2000, 20000}
	if b.quick {
		sizes = []int{10, 100}
	}
	return b.grow(work, "peak RSS", sizes, 0.15, 1, func(n int) point {
		return point{of(n).time, func() (float64, error) { return peer(n) }, of(n).peak}
	})
}

func (b *bench) growTeardown() error {
	return b.growCrowd("processes in a teardown; the peer is `cgroup.kill`", teardown, b.bareKill)
}

func (b *bench) growOrphans() error {
	return b.growCrowd("orphans reaped; the peer is a `wait4` loop", orphans, bareReap)
}

// bareReap adopts the orphans itself, and reaps them as an init does.
func bareReap(n int) (float64, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	defer func() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) }()
	h, err := hold(command(crowdOf(n, false)...))
	if err != nil {
		return 0, err
	}
	time.Sleep(pause)
	start := time.Now()
	err = h.release()
	for reaped := 0; err == nil && reaped < n; {
		if _, err = unix.Wait4(-1, nil, 0, nil); err == nil {
			reaped++
		} else if errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	return millisecondsSince(start), err
}

func (b *bench) growRuns() error {
	return b.growConcurrent("concurrent runs, started and ended; the peer is `systemd-run --wait --pipe`", "cgrun --", inService+"--")
}

// growDirect leaves systemd out, whose work for a unit grows with their number.
func (b *bench) growDirect() error {
	return b.growConcurrent("the same on the `cgroup` back end; the peer is `timeout`", "cgrun --cgroup-parent "+b.cgroup+" --", "timeout 1h")
}

func (b *bench) growConcurrent(work, launcher, peer string) error {
	sizes := []int{b.scaled(100, 2), b.scaled(1000, 20)}
	return b.grow(work, "Pss", sizes, 5, 16, func(n int) point {
		var memory float64
		weigh := func(runs []*held) {
			memory = 0
			for _, h := range runs {
				memory += pss(h.cgrunProcesses()...)
			}
		}
		return point{allAtOnce(n, launcher, weigh), allAtOnce(n, peer, func([]*held) {}), func() (float64, error) { return memory, nil }}
	})
}

// allAtOnce starts runs until all are live, and then ends them. Meanwhile, off the
// clock, it calls look.
func allAtOnce(n int, launcher string, look func([]*held)) trial {
	return func() (float64, error) {
		runs := make([]*held, n)
		start := time.Now()
		err := eightAtATime(n, func(i int) (err error) {
			runs[i], err = hold(command(append(strings.Fields(launcher), sleeper()...)...))
			return err
		})
		starting := millisecondsSince(start)
		runs = slices.DeleteFunc(runs, func(h *held) bool { return h == nil })
		look(runs)
		start = time.Now()
		err = errors.Join(err, eightAtATime(len(runs), func(i int) error { return runs[i].release() }))
		return starting + millisecondsSince(start), err
	}
}
