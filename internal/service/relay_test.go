package service

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

// relayed sends the datagrams from this process through a relay, each with one
// descriptor, and returns what arrives at NOTIFY_SOCKET by the time that it has closed.
func relayed(t *testing.T, run Run, datagrams ...string) (arrived []string) {
	t.Helper()
	destination, err := listen("")
	must.Do(t, err)
	defer destination.Close()
	r, err := NewRelay(true)
	must.Do(t, err)
	t.Setenv("NOTIFY_SOCKET", r.Address())
	for _, text := range datagrams {
		must.Do(t, notifyManager(text, []int{int(os.Stdin.Fd())}))
	}
	t.Setenv("NOTIFY_SOCKET", destination.LocalAddr().String())
	dir := filepath.Dir(r.Address())
	r.access = "main"
	r.Start(run)
	must.Do(t, r.Close(t.Context()))
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is left", dir)
	}
	raw, err := destination.SyscallConn()
	must.Do(t, err)
	must.Do(t, raw.Control(func(fd uintptr) {
		for d, err := receive(int(fd)); err == nil; d, err = receive(int(fd)) {
			arrived = append(arrived, d.text+strings.Repeat(" +fd", len(d.fds)))
			for _, fd := range d.fds {
				_ = unix.Close(fd)
			}
		}
	}))
	return arrived
}

func TestRelay(t *testing.T) {
	own := Run{Leader: os.Getpid(), UID: os.Getuid()}
	// A child is sure to be in this process's cgroup, which the parent is not.
	child := exec.Command("sleep", "600")
	must.Do(t, child.Start())
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	handOver := fmt.Sprint("MAINPID=", child.Process.Pid)
	for name, c := range map[string]struct {
		run        Run
		sent, want []string
	}{
		"in order, and to the last": {own, []string{"READY=1\nSTATUS=a=b\n", "STOPPING=1\x00"}, []string{"READY=1\nSTATUS=a=b", "STOPPING=1"}},
		"descriptors where they belong": {
			own, []string{"FDSTORE=1\nFDNAME=x", "BARRIER=1", "MAINPIDFD=1\nREADY=1"},
			[]string{"FDSTORE=1\nFDNAME=x +fd", "BARRIER=1 +fd", "READY=1"},
		},
		"no other main process":          {own, []string{"STATUS=x\rMAINPID=-1\nFUTURE=1", "MAINPID=0"}, []string{"STATUS=x"}},
		"nothing malformed":              {own, []string{"READY=1\x00\nSTATUS=x", "", "READY", "STATUS=" + strings.Repeat("x", maxMessageBytes)}, nil},
		"no stranger":                    {Run{Leader: own.Leader, UID: own.UID, Cgroup: "/elsewhere"}, []string{"READY=1", "BARRIER=1"}, nil},
		"only the main process":          {Run{Leader: os.Getppid()}, []string{"READY=1", "BARRIER=1"}, []string{"BARRIER=1 +fd"}},
		"a main process that hands over": {own, []string{handOver + "\nSTATUS=over", "READY=1"}, []string{"STATUS=over"}},
		"a widened access":               {own, []string{handOver + "\nNOTIFYACCESS=all", "READY=1"}, []string{"NOTIFYACCESS=all", "READY=1"}},
		"a bound unit":                   {Run{Leader: own.Leader, BoundToService: true}, []string{"STOPPING=1\nSTATUS=bye"}, []string{"STATUS=bye"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := relayed(t, c.run, c.sent...); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func FuzzMessage(f *testing.F) {
	f.Add("READY=1\rMAINPID=1\nSTATUS=MAINPID=2\n\nMAINPIDFD=1")
	f.Fuzz(func(t *testing.T, datagram string) {
		text := "\n" + parseMessage(datagram).String()
		if strings.Contains(text, "\nMAINPID") || strings.ContainsAny(text, "\r\x00") {
			t.Errorf("%q is relayed as %q", datagram, text)
		}
	})
}
