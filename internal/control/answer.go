package control

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/pkg/report"
)

// answer carries out any request but Start.
func (s *Server) answer(conn *serverConn, client peer, request *Request) (err error) {
	// gone ends when the client leaves, or sends more than its one request.
	gone, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		_, files, _ := conn.Receive()
		fdpass.CloseAll(files)
		conn.DropPartial()
	}()
	var reply Reply
	switch {
	case request.Step != 0:
		reply, err = s.answerForStep(gone, client, request)
	case request.Events != nil:
		return s.sendEvents(gone, conn, request.Events.Follow)
	case request.Stop != nil:
		s.run.Stop()
		return s.sendEvents(gone, conn, true)
	case request.Describe:
		reply.Description = s.run.Description
	case request.Network:
		reply.Network = s.run.Network()
	case request.Update != nil:
		reply.Updated, err = s.run.Update(*request.Update)
	case request.Inspect:
		for _, st := range s.run.Steps.Live() {
			reply.Live = append(reply.Live, st.Progress())
		}
	default:
		err = errUnknownRequest()
	}
	if err == nil {
		_ = conn.Send(reply)
	}
	return err
}

func errUnknownRequest() error {
	return fault.New(report.CodeUnavailable, fault.None, "the run does not know this request", "use the cgrun that started the run")
}

func (s *Server) answerForStep(gone context.Context, client peer, request *Request) (reply Reply, err error) {
	st, ended, err := s.run.Steps.Find(request.Step, client.entrance == sandboxSocket)
	switch {
	case err != nil:
		return reply, err
	case ended != nil && (request.Wait || request.Inspect || request.Stop != nil):
		return Reply{Report: ended}, nil
	case ended != nil:
		err = os.ErrProcessDone
	case request.Wait, request.Stop != nil:
		if request.Stop != nil {
			stop(st, report.Stopped, request.Stop.Grace)
		}
		if reply.Report = st.Wait(gone); reply.Report == nil {
			err = fault.New(report.CodeNotFound, fault.None, "step "+st.Name()+" was refused", "")
		}
	case request.Inspect:
		reply.Live = []step.Progress{st.Progress()}
	case request.Signal != nil:
		err = st.Signal(request.Signal.Target, request.Signal.Number)
	case request.Freeze != nil:
		err = st.Freeze(*request.Freeze)
	default:
		err = errUnknownRequest()
	}
	if errors.Is(err, os.ErrProcessDone) {
		err = fault.New(report.CodeEnded, fault.None, "the step has ended", "")
	}
	return reply, err
}

// sendEvents waits for a slow reader, such as a pager, for as long as the run lasts.
func (s *Server) sendEvents(gone context.Context, conn *serverConn, follow bool) error {
	defer context.AfterFunc(s.closing, func() { time.AfterFunc(time.Second, func() { _ = conn.Close() }) })()
	for next := int64(0); ; {
		// The run's last event is in the log by the time that the server is closing.
		last := !follow || s.closing.Err() != nil
		events, after, grown := s.run.Events.Since(next)
		if next = after; len(events) > 0 && conn.SendBy(time.Time{}, Reply{Events: events}) != nil {
			return nil
		}
		if last {
			_ = conn.Send(Reply{})
			return nil
		}
		select {
		case <-grown:
		case <-s.closing.Done():
		case <-gone.Done():
			return nil
		}
	}
}
