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
	"github.com/cgrun/cgrun/internal/linux/sigaction"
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
	reexec.ExitUnlessOwnCaller(lifelineFD, ordersFD)
	sigaction.Discard()
	for fd := lifelineFD; fd < destinationFD+destinationFDs; fd++ {
		unix.CloseOnExec(fd)
	}
	_ = reexec.Begin(Role)
	// A supervisor that has stored the final report writes a byte to the lifeline.
	stored, err := io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
	if err == nil && len(os.Args) == 3 {
		data, _ := io.ReadAll(io.NewSectionReader(os.NewFile(ordersFD, "orders"), 0, math.MaxInt64))
		last := wire.DecodeLast[order](data)
		last.removeScope(os.Args[2])
		if stored == 0 {
			last.storeReport(os.Args[1])
		}
	}
	// The host program's exit hooks are not this process's business.
	syscall.Exit(0)
}

// removeScope removes the run's scope if it is empty. One that still has a process is
// left to gc. One that somebody holds locked belongs to a later run of the same name.
func (o *order) removeScope(dir string) {
	if dir == "" {
		return
	}
	root, err := scope.Open(dir)
	if err != nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(int(root.Dir().Fd()), &stat) != nil || o.Scope != 0 && o.Scope != stat.Ino {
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

func (o *order) storeReport(id string) {
	sent := o.Destination
	if sent == nil {
		return
	}
	var files protocol.Files
	for i := range max(sent.File, sent.Marker, sent.Handover) {
		files.Add(os.NewFile(destinationFD+uintptr(i), "destination"))
	}
	destination, observed := record.Import(*sent, &files), o.Observations
	if observed.Report == nil {
		// The supervisor may have left while the controller was suspended.
		observed = record.Observations{Report: destination.HandedOver(), Supervised: true, KeepScratch: true}
	}
	if observed.Report != nil {
		observed.Report.ID, observed.ControllerLost = id, true
		_ = destination.Store(observed, time.Now().Add(record.UnattendedTime))
	}
}
