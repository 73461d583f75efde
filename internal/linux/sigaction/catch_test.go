package sigaction_test

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/linux/sigaction"
	"github.com/cgrun/cgrun/internal/must"
)

// catchAll catches everything but what "go test" uses to end a test.
func catchAll(t *testing.T) <-chan sigaction.Event {
	events := make(chan sigaction.Event, 1000)
	signals := sigaction.All &^ sigaction.Of(syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	must.Do(t, sigaction.Catch(signals, func(event sigaction.Event) { events <- event }))
	return events
}

func TestSignalsFromAnotherProcessAreCaught(t *testing.T) {
	events := catchAll(t)
	for _, sig := range []syscall.Signal{syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGURG, syscall.SIGPROF, syscall.SIGCHLD, 32, 33, 34, 64} {
		must.Do(t, exec.CommandContext(t.Context(), "sh", "-c", "kill -"+strconv.Itoa(int(sig))+" $PPID").Run())
		if got := <-events; got != (sigaction.Event{Signal: sig}) {
			t.Errorf("sent %d, got %+v", sig, got)
		}
	}
}

func TestOwnSignalsStayWithTheRuntime(t *testing.T) {
	events := catchAll(t)

	// A real fault is still a panic.
	func() {
		defer func() {
			if _, isFault := recover().(runtime.Error); !isFault {
				t.Error("a nil pointer did not panic")
			}
		}()
		var nowhere *atomic.Int32
		nowhere.Add(1)
	}()

	// The collector can stop a loop without calls only by sending it URG.
	var spinning, stop atomic.Bool
	go func() {
		for spinning.Store(true); !stop.Load(); {
			continue
		}
	}()
	for !spinning.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	stop.Store(true)

	// The kernel raises PIPE for this write, and CHLD for this child.
	r, w, err := os.Pipe()
	must.Do(t, err)
	defer w.Close()
	must.Do(t, r.Close())
	if _, err := w.WriteString("x"); err == nil {
		t.Error("a closed pipe took a write")
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	must.Do(t, exec.CommandContext(t.Context(), "true").Run())
	<-children

	if sigaction.Flush(); len(events) > 0 {
		t.Errorf("caught %+v", <-events)
	}
}
