// Package detach puts a run's controller in the background, where it outlives
// the shell, the terminal and the cgroup that it was launched from.
//
// The same command line runs twice. The first process, the launcher, calls
// [Launch], which starts the second. That one finds [IsController] true, and calls
// [Control]. Once the command has started, the controller sends the run's id over
// a pipe, and the launcher prints it and exits.
//
// A script may rely on the launcher's status. With 0 the run has started and its
// id was printed. With 123 something may be left. With any other, nothing runs.
package detach
