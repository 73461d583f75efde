package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// samplerStopTime bounds the wait for a sampler's last call.
const samplerStopTime = 2 * time.Second

// Sampler calls Func with a run's usage at an interval.
type Sampler struct {
	Interval time.Duration
	Func     func(report.Usage)
}

// sampling is a Sampler at work.
type sampling struct {
	cancel context.CancelFunc
	done   chan error
}

// start returns nil for a nil Sampler.
func (s *Sampler) start(payload *scope.Cgroup) *sampling {
	if s == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	work := &sampling{cancel: cancel, done: make(chan error, 1)}
	started := time.Now()
	go func() {
		defer close(work.done)
		defer func() {
			if cause := recover(); cause != nil {
				work.done <- fmt.Errorf("the sampler panicked: %v", cause)
			}
		}()
		ticker := time.NewTicker(s.Interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			var usage report.Usage
			if payload != nil {
				usage = payload.Usage()
			}
			usage.WallSeconds = new(time.Since(started).Seconds())
			if ctx.Err() == nil {
				s.Func(usage)
			}
		}
	}()
	return work
}

// stop reports whether the sampler has stopped, and anything amiss with it. It accepts nil.
func (s *sampling) stop(within time.Duration) (bool, error) {
	if s == nil {
		return true, nil
	}
	s.cancel()
	select {
	case err := <-s.done:
		return true, err
	case <-time.After(within):
		return false, fmt.Errorf("the sampler did not stop within %v", within.Round(time.Millisecond))
	}
}
