package teardown

import (
	"errors"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// StatusOf puts the way that a leader ended in the report's form.
func StatusOf(status syscall.WaitStatus) report.Status {
	if status.Signaled() {
		return report.Status{Signal: units.SignalName(status.Signal()), CoreDumped: status.CoreDump()}
	}
	return report.Status{ExitCode: new(status.ExitStatus())}
}

// SignalGroup passes a signal on to a command's group. Where the kernel cannot signal a
// group, it reaches the members that are in cgroup, or if that is nil the leader alone.
func SignalGroup(owner *pidfdgroup.Owner, group pidfdgroup.Group, cgroup *scope.Cgroup, sig syscall.Signal) error {
	if sig == syscall.SIGHUP && cgroup != nil {
		// A frozen command could not act on a hang-up, and would outlive its terminal.
		// The kernel continues a stopped job for the same reason.
		defer cgroup.Thaw() //nolint:errcheck // The caller asked only for the signal.
	}
	err := owner.Signal(group, sig)
	if !errors.Is(err, pidfdgroup.ErrUnsupported) {
		return err
	}
	if cgroup == nil {
		return owner.SignalLeader(group, sig)
	}
	// The group's number is no authority here. It only chooses among processes that are
	// then shown, by pidfd, to be in the cgroup.
	members, err := cgroup.PIDs()
	var chosen []int
	for _, pid := range members {
		if pgid, _ := unix.Getpgid(pid); pgid == group.PGID {
			chosen = append(chosen, pid)
		}
	}
	_, signalErr := cgroup.Signal(chosen, sig)
	return errors.Join(err, signalErr)
}

// OOMWatch tells the OOM killer's SIGKILL from any other. The kernel counts its kills in
// each cgroup, but does not say who the victims were. So the caller looks at a leader after
// each kill, and this keeps count of the kills that the leader has outlived.
type OOMWatch struct{ outlived atomic.Int64 }

// Note takes the number of kills so far in the leader's cgroup. vital are other processes
// whose death kills the leader too, such as a sandbox's init.
//
// The kernel counts a kill and sends the signal under the victim's task lock, which a
// reader of /proc/PID/status takes too, so a victim whose kill was counted cannot pass.
func (w *OOMWatch) Note(total int64, owner *pidfdgroup.Owner, group pidfdgroup.Group, vital ...int) {
	for _, pid := range append(vital, group.PID) {
		if killed, err := proc.KillPending(pid); killed || err != nil {
			return
		}
	}
	// If the leader still lives, those numbers were the ones meant.
	if LeaderLives(owner, group) {
		w.outlived.Store(total)
	}
}

// KilledLeader reports whether a leader that has just ended was a victim of the kernel's
// OOM killer or of systemd-oomd. leaf is its cgroup, and parent the one above.
func (w *OOMWatch) KilledLeader(status syscall.WaitStatus, leaf, parent *scope.Cgroup) bool {
	if status.Signal() != unix.SIGKILL {
		return false
	}
	usage := leaf.Usage()
	if usage.OOMKills == nil {
		// The leaf has no memory controller, so its parent counts for it.
		usage = parent.Usage()
	}
	return usage.OOMDKills != nil || usage.OOMKills != nil && *usage.OOMKills > w.outlived.Load()
}
