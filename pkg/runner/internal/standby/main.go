package standby

import (
	"context"
	"io"
	"math"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/live"
	"github.com/cgrun/cgrun/internal/reexec"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
	"github.com/cgrun/cgrun/pkg/runner/internal/record"
	"github.com/cgrun/cgrun/pkg/scope"
)

// exitTime bounds the wait for a supervisor that has closed its files to leave
// its cgroup too.
const exitTime = 5 * time.Second

// Main is the whole life of a standby. It does not return.
func Main() {
	for fd := lifelineFD; fd <= reportFD; fd++ {
		unix.CloseOnExec(fd)
	}
	_ = reexec.Begin(Role)
	if _, err := io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline")); err == nil && len(os.Args) == 3 {
		removeScope(os.Args[2])
		storeReport()
	}
	// The host program's exit hooks are not this process's business.
	syscall.Exit(0)
}

// removeScope leaves a scope that has a process to gc, whole. One that somebody
// answers for is a later run's of the same name.
func removeScope(dir string) {
	if dir == "" {
		return
	}
	root, err := scope.Open(dir)
	if err != nil {
		return
	}
	if supervisor, err := root.Child("supervisor"); err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), exitTime)
		defer cancel()
		_ = supervisor.WaitEmpty(ctx)
	}
	if populated, err := root.Populated(); err == nil && !populated && !live.Held(root.Dir()) {
		_ = root.Remove()
	}
}

// storeReport carries out the last order that was written whole.
func storeReport() {
	data, _ := io.ReadAll(io.NewSectionReader(os.NewFile(ordersFD, "orders"), 0, math.MaxInt64))
	last, found := wire.DecodeLast[order](data)
	if !found {
		return
	}
	var files protocol.Files
	if last.Destination.File != 0 {
		files.Add(os.NewFile(reportFD, "report"))
	}
	if last.Report.Cleanup != nil {
		last.Report.Cleanup.ControllerLost = true
	}
	destination := record.Import(last.Destination, &files)
	destination.Store(&last.Report, time.Now().Add(record.UnattendedTime))
}
