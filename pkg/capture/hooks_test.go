package capture_test

import (
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/cgrun/cgrun/pkg/capture"
)

func TestHooksRunOneAtATimeAndOnlyThePanickingOneIsDropped(t *testing.T) {
	var hooks capture.Hooks
	var callers sync.WaitGroup
	good, bad := 0, 0
	for range 50 {
		callers.Go(func() {
			hooks.Call("bad", func() { bad++; panic("oops") })
			hooks.Call("good", func() { n := good; runtime.Gosched(); good = n + 1 })
		})
	}
	callers.Wait()
	panics := hooks.Close()
	if good != 50 || bad != 1 || len(panics) != 1 || !strings.Contains(panics[0].Error(), "bad panicked and was dropped: oops") {
		t.Errorf("%d good and %d bad calls, %v", good, bad, panics)
	}
}

func TestCloseFreesThoseWhoWaitBehindABlockedHook(t *testing.T) {
	var hooks capture.Hooks
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	go hooks.Call("blocks", func() { close(entered); <-release })
	<-entered
	go hooks.Close()
	hooks.Call("waits", func() { t.Error("called beside another hook") })
}
