package serve

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/jsonin"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// stepParams are what exec and start have in common.
type stepParams struct {
	run      string
	command  []string
	input    string
	hasInput bool
	settings []config.Setting
}

// readStep must come last, since it takes all the remaining params for settings.
func readStep(p *params) (wanted stepParams, err error) {
	wanted.run = required(p, "run", decodeName)
	wanted.command = required(p, "command", decodeCommand)
	wanted.hasInput = optional(p, "input", &wanted.input, jsonin.Bytes)
	var tty string
	hasTTY := optional(p, "tty", &tty, decodeTTY)
	if wanted.settings, err = p.settings(); hasTTY {
		wanted.settings = append(wanted.settings, config.Setting{Key: "tty", Value: tty})
	}
	return wanted, err
}

// buildStep returns the step, and the run to start it in. Unless it fails, the caller must
// call closeInput when the step is over.
func (s *server) buildStep(wanted stepParams) (config.Run, *runner.Control, error) {
	control, err := s.control(wanted.run)
	if err != nil {
		return config.Run{}, nil, err
	}
	built, err := config.BuildStep(wanted.run, s.request(wanted.command, wanted.settings))
	switch {
	case err != nil:
	case !wanted.hasInput:
	case built.Detach:
		err = refuseKey(report.CodeInvalid, "input", "nothing stays to feed a detached step", `name a file with "stdin"`)
	case built.Step.Stdin != nil || built.Stdin == "null":
		err = refuseKey(report.CodeInvalid, "input", `"input" and "stdin" both give the command's input`, "use one")
	default:
		built.Step.Stdin = strings.NewReader(wanted.input)
	}
	if err != nil {
		closeInput(&built)
	}
	return built, control, err
}

// closeInput closes the file that the setting "stdin" has opened, if it has.
func closeInput(built *config.Run) {
	if file, opened := built.Spec.Stdin.(io.Closer); opened {
		_ = file.Close()
	}
}

func (s *server) exec(p *params) (call, error) {
	wanted, err := readStep(p)
	if err != nil {
		return call{}, err
	}
	s.table.owned.Add(1)
	// The turn lasts until the response is written, so that unread reports cannot pile up.
	endTurn := func() {}
	return call{answered: func() { endTurn() }, run: func(ctx context.Context) (result, error) {
		defer s.table.owned.Done()
		select {
		case s.table.execs <- struct{}{}:
			endTurn = func() { <-s.table.execs }
		case <-ctx.Done():
			return result{}, errCancelled()
		}
		s.out.waitForRoom(ctx)
		built, control, err := s.buildStep(wanted)
		if err != nil {
			return result{}, err
		}
		defer closeInput(&built)
		if built.Step.Detach {
			return result{}, refuseKey(report.CodeInvalid, "detach", "exec waits for its step, which therefore cannot be detached", "use the method start")
		}
		// The report has all that the error would say.
		ended, _ := control.Exec(ctx, *built.Step)
		if ended.Outcome == report.Refused {
			return result{}, refusalIn(ended)
		}
		ended.Warnings = append(built.Warnings, ended.Warnings...)
		return reportResult(&ended.Report), nil
	}}, nil
}

type started struct {
	Step     string   `json:"step"`
	Warnings []string `json:"warnings,omitempty"`
}

func (s *server) start(p *params) (call, error) {
	size := terminalSize{rows: 24, columns: 80}
	hasRows, hasColumns := optional(p, "rows", &size.rows, decodeExtent), optional(p, "columns", &size.columns, decodeExtent)
	wanted, err := readStep(p)
	if err != nil {
		return call{}, err
	}
	streams := newStreams(s.out)
	s.table.owned.Add(1)
	return call{answered: streams.announced, run: func(ctx context.Context) (result, error) {
		defer s.table.owned.Done()
		built, control, err := s.buildStep(wanted)
		if err != nil {
			return result{}, err
		}
		if (hasRows || hasColumns) && built.Step.Terminal != runner.TerminalAlways {
			err = refuseKey(report.CodeInvalid, "tty", "only a terminal has rows and columns", `add "tty": true`)
		} else {
			err = streams.connect(&built, size)
		}
		if err != nil {
			closeInput(&built)
			return result{}, err
		}
		// A command that cannot be executed has a report, as one that fails does.
		process, err := control.StartStep(ctx, *built.Step)
		if err != nil && process.Wait().Outcome == report.Refused {
			closeInput(&built)
			streams.close(nil)
			return result{}, refusalIn(process.Wait())
		}
		streams.start(process.ID())
		// A detached step in a run of someone else's goes on without the server.
		owned := !built.Step.Detach || s.table.findRun(wanted.run) != nil
		e := s.table.add(process, streams)
		s.follow(e, owned, func() { closeInput(&built) })
		return startedResult(e, started{process.ID(), built.Warnings}), nil
	}}, nil
}

// follow waits in the background for a step to end. An owned step is one that ends with the server.
func (s *server) follow(e *entry, owned bool, ended func()) {
	if owned {
		s.table.owned.Add(1)
	}
	go func() {
		r := &e.live().Wait().Report
		ended()
		e.streams.close(s.ctx.Done())
		if s.table.finish(e, r); owned {
			s.table.owned.Done()
		}
	}()
}

// namedStep reads the name of a step that the client has started. It must come last.
func (s *server) namedStep(p *params) (*entry, error) {
	name := required(p, "step", decodeName)
	if err := p.end(); err != nil {
		return nil, err
	}
	return s.table.findStep(name)
}

func (s *server) write(p *params) (call, error) {
	var data string
	var thenClose bool
	optional(p, "data", &data, jsonin.Bytes)
	optional(p, "close", &thenClose, decodeBool)
	e, err := s.namedStep(p)
	if err != nil {
		return call{}, err
	}
	write := e.streams.queueWrite(data, thenClose)
	return call{run: func(context.Context) (result, error) { return emptyResult(), write() }}, nil
}

func (s *server) resize(p *params) (call, error) {
	size := terminalSize{required(p, "rows", decodeExtent), required(p, "columns", decodeExtent)}
	e, err := s.namedStep(p)
	if err != nil {
		return call{}, err
	}
	// This is done at once, so that of two sizes the later one stays.
	if err := e.streams.resize(size); err != nil {
		return call{}, err
	}
	return call{run: func(context.Context) (result, error) { return actOn(e, (*runner.Process).Resize) }}, nil
}

func (s *server) signal(p *params) (call, error) {
	sig := required(p, "signal", decodeSignal)
	e, err := s.namedStep(p)
	if err != nil {
		return call{}, err
	}
	return call{run: func(context.Context) (result, error) {
		return actOn(e, func(process *runner.Process) error {
			// If only the leader has ended, the rest of its group has got the signal.
			if err := process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
				return err
			}
			return nil
		})
	}}, nil
}

func actOn(e *entry, act func(*runner.Process) error) (result, error) {
	err := os.ErrProcessDone
	if process := e.live(); process != nil {
		err = act(process)
	}
	if errors.Is(err, os.ErrProcessDone) {
		err = errStepEnded(e.name)
	}
	return emptyResult(), err
}

// wait is the method of that name or, with stop, the method stop.
func (s *server) wait(p *params, stop bool) (call, error) {
	e, err := s.namedStep(p)
	if err != nil {
		return call{}, err
	}
	return call{run: func(ctx context.Context) (result, error) {
		if process := e.live(); stop && process != nil {
			process.Stop()
		}
		return s.reportOf(ctx, e)
	}}, nil
}
