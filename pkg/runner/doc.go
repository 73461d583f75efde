// Package runner runs a command so that nothing it started is left when the run
// returns, and reports the evidence.
//
//	func main() {
//		runner.Init()
//		result, err := runner.Run(ctx, runner.Spec{
//			Command: runner.Command{Args: []string{"make", "test"}},
//			Timeout: time.Minute,
//		})
//		fmt.Print(result.Stdout, err)
//	}
//
// Each run has a supervisor, which is this executable started again, in a cgroup
// of its own. A run is clean only if three independent layers read empty: the
// commands' process groups, the supervisor's children, and the cgroup. The
// calling program is the controller. It may have any number of runs at once, and
// gains no signal handler, subreaper flag or environment variable from them.
//
// Some runs also have a standby, a further child that acts if the program dies.
// It and the supervisor run the program's package initialisers, with a fixed
// environment, before Init takes over. Without a sandbox a command has its
// user's powers: it can ask a daemon to start work for it, raise its own limits
// or kill the supervisor. One escape is reported clean: a process that leaves its
// group and the cgroup, and enters a PID namespace from outside the run.
package runner
