package runner

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/cgrun/cgrun/pkg/report"
)

// Streams are a command's standard streams.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Output says what becomes of the commands' output.
type Output struct{}

type streamSet struct {
	null  *os.File
	stdio [][3]*os.File
}

func openStreams(spec *Spec, _ *Process) (*streamSet, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	s := &streamSet{null: null}
	for _, command := range spec.commands() {
		stdio := [3]*os.File{null, null, null}
		for fd, stream := range []any{command.Stdin, command.Stdout, command.Stderr} {
			if file, ok := stream.(*os.File); ok {
				stdio[fd] = file
			} else if stream != nil {
				s.close()
				return nil, errors.New("a stream must be a file")
			}
		}
		s.stdio = append(s.stdio, stdio)
	}
	return s, nil
}

func (s *streamSet) files(i int) (stdio [3]*os.File, terminal *os.File) { return s.stdio[i], nil }
func (s *streamSet) start()                                             {}
func (s *streamSet) finish(report.Outcome, time.Time) (abandoned bool)  { return false }
func (s *streamSet) fill(*Result)                                       {}
func (s *streamSet) close()                                             { _ = s.null.Close() }
