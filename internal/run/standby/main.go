package standby

import (
	"context"
	"io"
	"math"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/run/record"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/internal/wire"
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
	// A supervisor that has stored the report says so.
	said, err := io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
	if err == nil && len(os.Args) == 3 {
		data, _ := io.ReadAll(io.NewSectionReader(os.NewFile(ordersFD, "orders"), 0, math.MaxInt64))
		last := wire.DecodeLast[entry](data)
		last.removeScope(os.Args[2])
		if said == 0 {
			last.storeReport()
		}
	}
	// The host program's exit hooks are not this process's business.
	syscall.Exit(0)
}

// removeScope leaves a scope that has a process to gc, whole. One that somebody
// answers for is a later run's of the same name.
func (e *entry) removeScope(dir string) {
	if dir == "" {
		return
	}
	root, err := scope.Open(dir)
	if err != nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(int(root.Dir().Fd()), &stat) != nil || e.Scope != 0 && e.Scope != stat.Ino {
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

func (e *entry) storeReport() {
	r := e.Order.Report
	if r == nil {
		return
	}
	var files protocol.Files
	if e.Destination.File != 0 {
		files.Add(os.NewFile(reportFD, "report"))
	}
	destination := record.Import(*e.Destination, &files)
	if e.Order.KeepScratch {
		destination.Scratch = ""
	}
	if e.Order.Sandbox != nil {
		r.Warnings = append(r.Warnings, e.Order.Sandbox.Compare(r.Sandbox)...)
	}
	if r.Cleanup != nil {
		r.Cleanup.ControllerLost = true
	}
	destination.Store(r, time.Now().Add(record.UnattendedTime))
}
