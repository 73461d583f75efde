package stdio

import (
	"runtime"
	"strings"
	"sync"
	"testing"
)

func TestHooksRunOneAtATimeAndOnlyThePanickingOneIsDropped(t *testing.T) {
	hooks := newHooks()
	var callers sync.WaitGroup
	good, bad := 0, 0
	for range 50 {
		callers.Go(func() {
			hooks.call("bad", func() { bad++; panic("oops") })
			hooks.call("good", func() { n := good; runtime.Gosched(); good = n + 1 })
		})
	}
	callers.Wait()
	panics := hooks.close()
	if good != 50 || bad != 1 || len(panics) != 1 || !strings.Contains(panics[0].Error(), "bad panicked and was dropped: oops") {
		t.Errorf("%d good and %d bad calls, %v", good, bad, panics)
	}
}

func TestClosingHooksFreesThoseWhoWaitBehindABlockedHook(t *testing.T) {
	hooks := newHooks()
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	go hooks.call("blocks", func() { close(entered); <-release })
	<-entered
	go hooks.close()
	hooks.call("waits", func() { t.Error("called beside another hook") })
}
