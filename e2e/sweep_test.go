package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

var untouched = regexp.MustCompile(`(?s)State:\t[RSD].*SigPnd:\t0+\nShdPnd:\t0+\n`)

// watchBystander starts a process of the test's own user and process group, and fails the test if
// it is ever signalled. It blocks all signals, so that even one that it would ignore stays visible.
func watchBystander(t *testing.T) {
	cmd := exec.Command("env", "--block-signal", "sleep", "3600")
	must.Do(t, cmd.Start())
	t.Cleanup(func() {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if !untouched.Match(status) {
			t.Errorf("the bystander was signalled: %v\n%s", err, status)
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// sweep fails the test if any of its processes stays, enlisted or not, and kills those that do.
func (a *arena) sweep() {
	if !a.untidy && !a.t.Failed() {
		// A supervisor whose controller was killed may still be at work.
		if err := poll(30*time.Second, func() error { return a.strays(0) }); err != nil {
			a.t.Errorf("the test left processes: %v", err)
		}
	}
	if err := poll(10*time.Second, func() error { return a.strays(unix.SIGKILL) }); err != nil {
		a.t.Errorf("cannot kill what the test left: %v", err)
	}
}

// strays sends sig to the test's live processes, and returns an error that names them. It knows one
// that was never enlisted by its environment or its directory.
func (a *arena) strays(sig unix.Signal) error {
	entries, found := os.ReadDir("/proc")
	note := func(p *process) {
		if !p.exitsWithin(0) && !errors.Is(p.send(sig), unix.ESRCH) {
			found = errors.Join(found, fmt.Errorf("%q (pid %d)", p.name, p.pid()))
		}
	}
	for _, p := range a.all() {
		note(p)
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The handle comes first: if the number is reused after it, the handle shows an exit.
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		dir := "/proc/" + entry.Name()
		environ, _ := os.ReadFile(dir + "/environ")
		cwd, _ := os.Readlink(dir + "/cwd")
		if bytes.Contains(environ, []byte("JUDGE="+a.socket+"\x00")) || strings.HasPrefix(cwd, a.root+"/") {
			cmdline, _ := os.ReadFile(dir + "/cmdline")
			note(&process{name: string(cmdline), pidfd: pidfd})
		}
		unix.Close(pidfd)
	}
	return found
}
