package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// foreground runs the command and stands in for it: signals go on to it, and
// its end becomes cgrun's.
func (l *launch) foreground() error {
	// Signals are caught before the launch, and wait here for the command.
	catchBrokenPipes()
	l.signals = make(chan os.Signal, 16)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGABRT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// To catch an ignored signal would give the command its default
		// action, which breaks nohup.
		if !signal.Ignored(sig) {
			signal.Notify(l.signals, sig)
		}
	}
	// TERM has a channel of its own, which no other signal can fill. It stays
	// caught until cgrun exits.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	l.terminated = ctx.Done()

	// This process has no other children, and as a PID 1 it must reap strangers.
	l.Spec.Subreaper = true
	result := l.supervise(ctx)
	err := l.finish(result)
	if result.Outcome == report.Signaled && result.ExitStatus() == 128+int(syscall.SIGINT) {
		dieOfInterrupt()
	}
	return err
}

func (l *launch) supervise(ctx context.Context) *runner.Result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endHold := l.holdSignals(cancel)
	job := catchJobSignals()
	p, err := runner.Start(ctx, l.Spec)
	held := endHold()
	if err != nil {
		return p.Wait()
	}
	for _, sig := range held {
		forward(p, sig)
	}
	// A pipe's other end sees end of file when the command closes its copy.
	for _, f := range l.inherited {
		_ = f.Close()
	}
	go job.follow(p)
	defer shareInterrupt(p)
	ended := make(chan *runner.Result, 1)
	go func() { ended <- p.Wait() }()
	for {
		select {
		case result := <-ended:
			return result
		case sig := <-l.signals:
			forward(p, sig)
		}
	}
}

// holdSignals keeps signals for the command during the launch. Ctrl-C must work
// while systemd does not answer, so a launch that outlasts one is given up.
func (l *launch) holdSignals(giveUp func()) (end func() []os.Signal) {
	const patience = 2 * time.Second
	ended := make(chan []os.Signal)
	go func() {
		var held []os.Signal
		var overdue <-chan time.Time
		for {
			select {
			case sig := <-l.signals:
				if held = append(held, sig); overdue == nil && !forLeader(sig) {
					overdue = time.After(patience)
				}
			case <-overdue:
				giveUp()
			case ended <- held:
				return
			}
		}
	}()
	return func() []os.Signal { return <-ended }
}

// forLeader tells the signals that ask a program to do something from those
// that ask a job to end.
func forLeader(sig os.Signal) bool { return sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2 }

// forward takes a signal to end the job as a stop once the command's leader is
// gone: under --wait-all, nothing else would let Ctrl-C end the wait.
func forward(p *runner.Process, sig os.Signal) {
	if number, _ := sig.(syscall.Signal); forLeader(sig) {
		_ = p.SignalLeader(number)
	} else if errors.Is(p.Signal(number), os.ErrProcessDone) {
		p.Stop()
	}
}

// catchBrokenPipes makes a write to a closed stdout or stderr fail, where Go
// would end the process. To ignore the signal would reach the command too.
func catchBrokenPipes() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}

// dieOfInterrupt ends cgrun as INT ended the command: a shell stops its loop
// for that, but not for an exit with 130. It returns where INT cannot end this
// process.
func dieOfInterrupt() {
	if os.Getpid() == 1 {
		return
	}
	signal.Reset(syscall.SIGINT)
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGINT)
}
