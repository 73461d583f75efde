package runner

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// The teardown's waits, where a Spec leaves them zero.
const (
	DefaultExitGrace = 2 * time.Second
	DefaultGrace     = 5 * time.Second
	DefaultKillWait  = 5 * time.Second
	// NoWait, or any negative duration, turns one of them off.
	NoWait time.Duration = -1
)

// Command is the leader of one process group.
type Command struct {
	// Args is the exact argv. Args[0] is looked for in the PATH of Env.
	Args []string
	// Env is the exact environment. Nil is the caller's, or for a sidecar the
	// main command's. The run adds CGRUN_ID, CGRUN_SCRATCH and INVOCATION_ID.
	Env []string
	// Dir is the working directory. Empty is the caller's, or for a sidecar
	// the main command's.
	Dir string
	Streams
	// Files are further descriptors, by number from 3 up. They stay the
	// caller's, who may close them once Start has returned.
	Files map[int]*os.File
}

// Spec describes a run. Only Args is required.
type Spec struct {
	Command
	// NamedSidecars start first, each when the one before is ready. Sidecars, which
	// have streams as the main command does, follow and are not waited for. All share
	// the run's deadline, limits and scratch directory, and are stopped in reverse order
	// once the main command has ended. There may be 64 in all.
	NamedSidecars []Sidecar
	Sidecars      []Command
	Output

	// Timeout ends the run this long after the command is released.
	// IdleTimeout ends it after this long without output, and CPUTime once its
	// processes have used this much between them. Zero is no limit.
	Timeout, IdleTimeout, CPUTime time.Duration
	// OuterTimeout is when the run returns, counted from Start, even if the
	// supervisor hangs. Zero is Timeout plus the three waits plus 2 s.
	OuterTimeout time.Duration
	// ExitGrace is the time that leftovers have to leave by themselves, Grace
	// the time from StopSignal to KILL, and KillWait the time for KILL to take
	// effect. Zero is the default; see NoWait.
	ExitGrace, Grace, KillWait time.Duration
	// StopSignal is TERM if zero. With Scope.SendSIGHUP, HUP follows it.
	StopSignal syscall.Signal
	// WaitAll ends the run when its last process does, not its leader.
	WaitAll bool
	// FailOnLeak makes it a failure, ErrLeaked, if a command that exits with 0 leaves
	// processes that have to be killed.
	FailOnLeak bool

	// Scope is the run's placement and limits. The run sets its ID, RuntimeMax
	// and StopTimeout.
	Scope scope.Options
	// AllowMissing waives layers of evidence, but only those the host lacks.
	AllowMissing Layers
	// Sandbox, if set, confines all of the run's commands together. A nil Env
	// then has only bwrap.HarmlessVariables. Limits in Scope overrule a bundle's.
	Sandbox *bwrap.Policy
	// AllowSteps lets the commands in a Sandbox start steps of this run, through
	// Connect(""). A step has the run's sandbox, and not an inner one that its caller was
	// in. StepsProgram, if set, is the absolute path of a cgrun executable for them to find
	// on their PATH.
	AllowSteps   bool
	StepsProgram string
	// User, if set, is who the commands run as. It needs root.
	User *User
	// Nice, if set, is the commands' absolute nice value.
	Nice *int
	// Rlimits replace the commands' resource limits, by RLIMIT_ constant. Infinity
	// stands for the most that the caller may have.
	Rlimits map[int]unix.Rlimit
	// IOPriority, if set, is the commands' I/O class and level, as ioprio_set takes them.
	IOPriority *int
	// OOMScoreAdjust, if set, is the commands' oom_score_adj.
	OOMScoreAdjust *int
	// Scratch makes a directory, named in CGRUN_SCRATCH, that is removed only
	// after a clean verdict.
	Scratch bool
	// Snapshot records the files under Dir before the command starts, and again
	// after the cleanup, for "cgrun diff" and "cgrun undo". If the first snapshot
	// fails, the run is refused. The second takes at most a minute. Their time
	// counts against no limit but an OuterTimeout that is set.
	Snapshot bool
	// Subreaper is for a program that exists for this one run, as the cgrun
	// command does. While the run lasts, the program adopts and reaps every
	// orphan, so it can be a container's PID 1. If the supervisor is lost, it
	// also kills them, provided that they can only be the run's.
	//
	// Meanwhile the program must start no other process and keep its user, and
	// its package initialisers must take no lock. It gains a few idle threads,
	// so that with a GOMAXPROCS of 1 it outlives a command that uses up a limit
	// on processes.
	//
	// With Scope.InService too, a program that is a service's own process lets the
	// main command take its place. The command gets the service's socket variables
	// and watchdog, and its notifications are relayed. Signal and SignalLeader then
	// reach only the leader, unless the manager has sent it the same signal. TERM
	// stops the run when the leader has ended, or after Grace if that is set.
	Subreaper bool
	// Sampler, if set, reports usage while the run lasts.
	Sampler *Sampler

	// ID is from NewID if empty: at most 32 lower-case letters and digits.
	ID string
	// Labels, at most 64 of 1 KiB each, are for finding the run again. Every
	// user of the host can read them while it lasts.
	Labels map[string]string
	// Detached tells operators that no one is waiting for the run.
	Detached bool
	// ReportFile, if set, gets the report as JSON, even if the caller is killed.
	ReportFile string
	// History, if set, gets a record of the run.
	History *report.History
	// FieldNames is for a program whose users never see a Spec. Messages mention
	// a field as in "add Spec.Sandbox.ReadOnly=/opt". With an entry such as
	// "Sandbox.ReadOnly": "--show", the report says "add --show /opt" instead.
	FieldNames map[string]string
}

// Layers names the layers of evidence that a host may lack.
type Layers struct{ Groups, Cgroup bool }

// Sampler reports a run's usage at an interval.
type Sampler struct {
	Interval time.Duration
	// Func is called from one goroutine. If it panics it is not called again.
	// If it has not returned 2 s after the teardown, the scratch directory,
	// which it may be reading, is kept.
	Func func(report.Usage)
}

// NewID returns a random id for a run.
func NewID() string { return runid.New() }
