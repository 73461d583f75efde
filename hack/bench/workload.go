package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/cgrun/cgrun/internal/linux/proc"
)

const crowdCommand = "crowd"

// A workload prints its parent's PID when it is ready, and ends with its input.
func sleeper() []string { return []string{"sh", "-c", "echo $PPID; exec busybox cat"} }

// crowdOf is a workload of n processes that ignore TERM. They are orphans
// unless their parent stays.
func crowdOf(n int, parentStays bool) []string {
	return []string{"bench", crowdCommand, strconv.Itoa(n), strconv.FormatBool(parentStays)}
}

func crowd() error {
	if len(os.Args) != 4 {
		return errors.New("usage: bench crowd COUNT true|false")
	}
	n, err := strconv.Atoi(os.Args[2])
	if err != nil {
		return err
	}
	// A static program keeps 20,000 of them within a small machine's memory.
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGTERM)
	for i := range n {
		if _, err := syscall.ForkExec(busybox, []string{"cat"}, &syscall.ProcAttr{Files: []uintptr{0, 2, 2}}); err != nil {
			return fmt.Errorf("start process %d: %w", i+1, err)
		}
	}
	fmt.Println(os.Getppid())
	if os.Args[3] == "true" {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return err
}

// held is a launcher whose workload is ready.
type held struct {
	*exec.Cmd
	input io.Closer
	// parent is the workload's: under cgrun, the supervisor.
	parent int
}

func hold(cmd *exec.Cmd) (*held, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	h := &held{Cmd: cmd, input: input}
	if _, err := fmt.Fscanln(output, &h.parent); err != nil {
		return nil, errors.Join(fmt.Errorf("%s never got ready: %w", cmd, err), h.release())
	}
	return h, nil
}

func holdUnderCgrun(workload []string, flags ...string) (*held, error) {
	return hold(command(append(append([]string{"cgrun"}, append(flags, "--")...), workload...)...))
}

// cgrunProcesses are the controller and the supervisor.
func (h *held) cgrunProcesses() []int { return []int{h.Process.Pid, h.parent} }

// withChildren is the launcher and all that it started, a standby included.
func (h *held) withChildren() []int {
	family := []int{h.Process.Pid}
	pids, _ := proc.PIDs()
	for _, pid := range pids {
		if stat, err := proc.ReadStat(pid); err == nil && stat.Parent == h.Process.Pid {
			family = append(family, pid)
		}
	}
	return family
}

// release ends the workload's input, and waits for the launcher.
func (h *held) release() error {
	return errors.Join(h.input.Close(), h.Wait())
}

// terminate stops a run that needs KILL. Any status but 137 means that it was
// not clean.
func (h *held) terminate() error {
	if err := h.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	if err := h.Wait(); h.ProcessState.ExitCode() != 128+int(syscall.SIGKILL) {
		return errors.Join(fmt.Errorf("%s did not stop cleanly", h), err)
	}
	return nil
}
