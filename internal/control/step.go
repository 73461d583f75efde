package control

import (
	"os"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// serveStep takes a step through its life, for the client that asked for it.
func (s *Server) serveStep(conn *serverConn, client peer, request *Request, files []*os.File) error {
	caller := step.Caller{Parent: client.step, Inside: client.entrance == sandboxSocket}
	// A client that is in no step may name one, and so must any whose run has no cgroups.
	if caller.Parent == 0 && (!caller.Inside || s.run.Payload == "") {
		caller.Parent = request.Step
	}
	detached := request.Start.Detach
	st, err := s.run.Steps.Prepare(*request.Start, files, caller)
	// A reader must see the end of a pipe as soon as the command closes it.
	fdpass.CloseAll(files)
	if request.Start = nil; err != nil {
		return err
	}
	// A client that has not heard this may be sure that nothing has run.
	if conn.Send(Reply{Accepted: new(st.Accepted())}) != nil {
		st.Stop(report.Stopped)
	}

	// unattended is set once the step goes on without its client.
	var unattended atomic.Bool
	concluded := make(chan *step.Conclusion, 1)
	go func() {
		conclusion := followClient(conn, st)
		if conclusion == nil && !unattended.Load() {
			st.Stop(report.Stopped)
		}
		concluded <- conclusion
	}()
	final := st.Run(func(notice step.Notice) {
		if unattended.Load() {
			return
		}
		unattended.Store(notice.Kept != nil || detached && notice.Started)
		// Only a client that has stopped reading lets its socket fill, and it must not hold up the step.
		if conn.SendBy(time.Now(), Reply{Notice: &notice}) != nil && !notice.Paused {
			st.Stop(report.Stopped)
		}
	})
	if unattended.Load() {
		st.Finish(&step.Conclusion{})
		return nil
	}
	if conn.Send(Reply{Report: final}) != nil {
		_ = conn.Close()
	}
	select {
	case conclusion := <-concluded:
		st.Finish(conclusion)
	case <-s.closing.Done():
		st.Finish(nil)
	}
	return nil
}

// followClient carries out what a client asks of its own step. It returns the client's
// conclusion, or nil if the client leaves or sends something that cannot be read.
func followClient(conn *serverConn, st *step.Step) *step.Conclusion {
	defer conn.DropPartial()
	for {
		request, files, err := conn.Receive()
		fdpass.CloseAll(files)
		switch {
		case err != nil:
			return nil
		case request.Conclusion != nil:
			// A client that concludes early has left, as far as its step is concerned.
			st.Stop(report.Stopped)
			return request.Conclusion
		case request.Stop != nil:
			reason := request.Stop.Reason
			if reason != report.IdleTimeout && reason != report.OutputLimit {
				reason = report.Stopped
			}
			stop(st, reason, request.Stop.Grace)
		case request.Signal != nil:
			_ = st.Signal(request.Signal.Target, request.Signal.Number)
		case request.Freeze != nil:
			_ = st.Freeze(*request.Freeze)
		}
	}
}

func stop(st *step.Step, reason report.Outcome, grace *time.Duration) {
	if grace == nil {
		st.Stop(reason)
	} else {
		st.StopWithin(reason, *grace)
	}
}
