package capture

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestIdleClockMatchesTheModel(t *testing.T) {
	const timeout = 10
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.SampledFrom([]string{"1s", "1s", "4s", "output", "pause", "resume"})).Draw(t, "steps")
		rapid.SyncTest(t, func(t *rapid.T) {
			var calls atomic.Int32
			clock := NewIdleClock(timeout*time.Second, func() { calls.Add(1) })
			clock.Start()
			defer clock.Stop()
			var last time.Time
			silent, pauses, expired := 0, 0, false
			for _, step := range steps {
				switch wait, _ := time.ParseDuration(step); {
				case step == "output":
					clock.touch()
					silent, last = 0, time.Now()
				case step == "pause":
					clock.Pause()
					pauses++
				case step == "resume" && pauses > 0:
					clock.Resume()
					pauses--
				default:
					time.Sleep(wait)
					if pauses == 0 {
						silent += int(wait.Seconds())
					}
				}
				synctest.Wait()
				expired = expired || silent >= timeout
				if n := calls.Load(); n > 1 || expired != (n == 1) || !clock.LastActivity().Equal(last) {
					t.Fatalf("after %s: %d calls with %d s of silence", step, n, silent)
				}
			}
		})
	})
}

func TestOutputThatWaitsToBeReadIsNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := NewIdleClock(time.Second, func() { t.Error("expired") })
		relay, err := NewRelay(Sink{Clock: clock})
		if err != nil {
			t.Fatal(err)
		}
		_, _ = relay.File().WriteString("x")
		clock.Start()
		time.Sleep(time.Minute)
		clock.Stop()
		relay.Finish(t.Context(), time.Now())
	})
}
