package events

import (
	"testing"

	"github.com/cgrun/cgrun/pkg/report"
)

func TestASlowReaderIsToldWhatItMissed(t *testing.T) {
	log := New("run")
	_, next, grown := log.Since(0)
	for step := 1; step <= 3*kept; step++ {
		log.Add(report.Event{Kind: report.StepStarted, Step: step})
	}
	<-grown
	got, next, _ := log.Since(next)
	if len(got) != kept+1 || got[0].Kind != report.EventsMissed || got[0].Count != 2*kept || got[1].Step != 2*kept+1 || got[kept].Run != "run" {
		t.Errorf("got %d events, beginning with %+v", len(got), got[:2])
	}
	if more, _, _ := log.Since(next); len(more) != 0 {
		t.Errorf("got %+v again", more)
	}
}
