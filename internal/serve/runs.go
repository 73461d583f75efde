package serve

import (
	"context"
	"fmt"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

type opened struct {
	Run      string   `json:"run"`
	Warnings []string `json:"warnings,omitempty"`
}

func (s *server) open(p *params) (call, error) {
	settings, err := p.settings()
	if err != nil {
		return call{}, err
	}
	s.table.owned.Add(1)
	return call{run: func(ctx context.Context) (result, error) {
		process, warnings, err := s.openRun(ctx, settings)
		if err != nil {
			s.table.owned.Done()
			return result{}, err
		}
		e := s.table.add(process, nil)
		go func() {
			defer s.table.owned.Done()
			r := &process.Wait().Report
			s.table.noteVerdict(r)
			s.table.finish(e, r)
		}()
		return startedResult(e, opened{e.name, warnings}), nil
	}}, nil
}

func (s *server) openRun(ctx context.Context, settings []config.Setting) (*runner.Process, []string, error) {
	request := s.request(nil, settings)
	request.Open = true
	run, err := config.Build(request)
	if err == nil && run.Detach {
		err = fault.New(report.CodeInvalid, fault.Detached, "a run cannot be detached, since it ends with the server that opened it", `use "cgrun open"`)
	}
	if err != nil {
		return nil, nil, refusalIn(runner.Refuse(run.Spec, err))
	}
	process, err := runner.Open(ctx, run.Spec)
	if err != nil {
		failed := process.Wait()
		s.table.noteVerdict(&failed.Report)
		return nil, nil, refusalIn(failed)
	}
	return process, run.Warnings, nil
}

// refusalIn says why a run or a step did not start.
func refusalIn(r *runner.Result) error {
	if r.Error != nil {
		return r.Error
	}
	return r.Err()
}

// control reaches a run that the client has opened, or any other of the same user's.
func (s *server) control(id string) (*runner.Control, error) {
	e := s.table.findRun(id)
	if e == nil {
		control, err := runner.Connect(id)
		if err != nil {
			refusal := explain(err)
			refusal.Data.Key = "run"
			return nil, refusal
		}
		return control, nil
	}
	if process := e.live(); process != nil {
		return process.Control, nil
	}
	return nil, refuseKey(report.CodeEnded, "run", fmt.Sprintf("run %s has ended (%s)", id, e.report.Outcome), "")
}

func (s *server) update(p *params) (call, error) {
	id := required(p, "run", decodeName)
	settings, err := p.settings()
	if err != nil {
		return call{}, err
	}
	return call{run: func(ctx context.Context) (result, error) {
		update, warnings, err := config.BuildUpdate(s.request(nil, settings))
		if err != nil {
			return result{}, err
		}
		control, err := s.control(id)
		if err != nil {
			return result{}, err
		}
		updated, err := control.Update(ctx, update)
		updated.Warnings = append(warnings, updated.Warnings...)
		return resultOf(updated), err
	}}, nil
}

func (s *server) close(p *params) (call, error) {
	id := required(p, "run", decodeName)
	if err := p.end(); err != nil {
		return call{}, err
	}
	e := s.table.findRun(id)
	if e == nil {
		return call{}, refuseKey(report.CodeNotFound, "run", fmt.Sprintf("this server has not opened a run %.60q, or it ended too long ago", id), "")
	}
	return call{run: func(ctx context.Context) (result, error) {
		if process := e.live(); process != nil {
			process.Stop()
		}
		return s.reportOf(ctx, e)
	}}, nil
}
