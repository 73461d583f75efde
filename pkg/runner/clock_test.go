package runner

import (
	"testing"
	"time"
)

func TestForceTakesNoneOfTheCommandsTime(t *testing.T) {
	for _, c := range []struct{ outer, timeout, margin time.Duration }{
		{7 * time.Second, 5 * time.Second, time.Second},
		{2 * time.Second, 1500 * time.Millisecond, 250 * time.Millisecond},
		{time.Minute, 0, time.Second},
	} {
		if b := boundIn(c.outer, c.timeout); b.end.Sub(b.force) != c.margin {
			t.Errorf("%+v: forces %v before the end", c, b.end.Sub(b.force))
		}
	}
}
