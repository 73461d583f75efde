package runner

import (
	"errors"

	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
)

// sandbox is the controller's side of a run's sandbox.
type sandbox struct{}

func initSandbox() { bwrap.Init() }

// prepareSandbox may rewrite spec, which is the run's own copy and is checked
// afterwards, and sets r.Sandbox. The scratch directory does not exist yet.
func prepareSandbox(*Spec, string, *report.Report) (*sandbox, error) {
	return nil, errors.New("this build has no sandbox")
}

func (*sandbox) plan(*protocol.Files) *protocol.Sandbox { return &protocol.Sandbox{} }
func (*sandbox) start()                                 {}
func (*sandbox) finish(*report.Report)                  {}
func (*sandbox) close()                                 {}
