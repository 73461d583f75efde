package report

import (
	"syscall"

	"github.com/cgrun/cgrun/internal/config/units"
)

// The exit statuses that are cgrun's own.
const (
	statusSidecar  = 121
	statusLeaked   = 122
	statusNotClean = 123
	statusLimit    = 124
	statusRefused  = 125
	signalBase     = 128
)

// ExitStatus is what the cgrun command exits with after this run: 123 if the
// cleanup is not clean, 124 at a limit of time or output, 125 for a refusal,
// 121 if a sidecar failed, and otherwise the command's own status, or 128 plus its signal. A 0 becomes
// 125 if cgrun lost some of the command's input or output, and 122 if the run
// [Report.FailedOnLeak].
func (r *Report) ExitStatus() int {
	switch {
	case r.Outcome == Refused:
		return statusRefused
	case !r.KeptLeftovers && (r.Cleanup == nil || r.Cleanup.Verdict != Clean):
		return statusNotClean
	case r.Outcome == Timeout, r.Outcome == IdleTimeout, r.Outcome == CPULimit, r.Outcome == OutputLimit:
		return statusLimit
	case r.Outcome == SidecarFailed:
		return statusSidecar
	case r.Outcome == OOM:
		return signalBase + int(syscall.SIGKILL)
	case r.ExitCode != nil && *r.ExitCode == 0 && r.Error != nil:
		return statusRefused
	case r.FailedOnLeak():
		return statusLeaked
	case r.ExitCode != nil:
		return *r.ExitCode
	}
	sig, err := units.ParseSignal(r.Signal)
	if err != nil {
		// The run was stopped before the command was released.
		sig = syscall.SIGTERM
	}
	return signalBase + int(sig)
}

// FailedOnLeak reports whether the command exited with 0, but left processes that
// had to be killed, in a run with FailOnLeak.
func (r *Report) FailedOnLeak() bool {
	succeeded := r.Outcome == Exited && r.ExitCode != nil && *r.ExitCode == 0
	return r.FailOnLeak && succeeded && r.Cleanup != nil && r.Cleanup.KilledTotal > 0
}
