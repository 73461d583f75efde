package budget

import (
	"testing"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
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

func TestADeadlineOnlyComesNearer(t *testing.T) {
	d := NewDeadline(Limits{Timeout: time.Hour, Grace: time.Minute})
	d.Released()
	atRelease := d.ForceAt()
	d.TeardownBegan()
	atTeardown := d.ForceAt()
	NewStop(d).Request(report.Stopped)
	d.TeardownBegan()
	if !atTeardown.Before(atRelease) || !d.ForceAt().Equal(atTeardown) {
		t.Errorf("the deadline went from %v by %v to %v", atRelease, atTeardown, d.ForceAt())
	}
}

func TestTheFirstReasonToStopIsForwardedEvenIfItCameEarly(t *testing.T) {
	stop := NewStop(NewDeadline(Limits{}))
	stop.Request(report.IdleTimeout)
	var got []report.Outcome
	stop.ForwardTo(func(reason report.Outcome) { got = append(got, reason) })
	stop.Request(report.Stopped)
	if len(got) != 1 || got[0] != report.IdleTimeout {
		t.Errorf("forwarded %v", got)
	}
}
