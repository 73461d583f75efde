package snapshot_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/snapshot"
)

const undoRole = "snapshot-test-undo"

// init runs on the main thread, which is the only one that is traced.
func init() {
	if os.Args[0] != undoRole {
		return
	}
	run, err := snapshot.Open(context.Background(), os.Args[1], os.Args[2])
	if err == nil {
		_, err = run.Undo(context.Background(), snapshot.UndoOptions{})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// undoUntil runs an undo in a process of its own, and kills that just before the nth system
// call that changes a file. It reports false if the undo finished first.
func (p *project) undoUntil(id string, n int) (killed bool) {
	changing := []uint64{
		unix.SYS_WRITE, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_SYMLINKAT,
		unix.SYS_MKNODAT, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT,
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	child, err := os.StartProcess("/proc/self/exe", []string{undoRole, p.store, id},
		&os.ProcAttr{Files: []*os.File{nil, nil, os.Stderr}, Sys: &syscall.SysProcAttr{Ptrace: true}})
	p.must(err)
	defer func() { _ = child.Release() }()
	for first := true; ; first = false {
		var status unix.WaitStatus
		_, err := unix.Wait4(child.Pid, &status, 0, nil)
		p.must(err)
		signal := 0
		switch {
		case status.Signaled(), status.Exited() && status.ExitStatus() == 0:
			return status.Signaled()
		case status.Exited():
			p.t.Fatalf("the undo failed")
		case first:
			p.must(unix.PtraceSetOptions(child.Pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
		case status.StopSignal() != unix.SIGTRAP|0x80:
			signal = int(status.StopSignal())
		case slices.Contains(changing, callEntered(child.Pid)):
			if n--; n == 0 {
				p.must(child.Kill())
				continue
			}
		}
		// This fails if the process is exiting, which the next wait shows.
		_ = unix.PtraceSyscall(child.Pid, signal)
	}
}

// callEntered returns the number of the system call that a stopped tracee is about to make.
func callEntered(pid int) uint64 {
	var info struct {
		op     uint8
		_      [23]byte
		number uint64
	}
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if info.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return ^uint64(0)
	}
	return info.number
}

func TestUndoCanBeKilledAtAnyPoint(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.sh(`mkdir -p gone/deep dir-to-file dir-to-link read-only locked
		for f in edited removed file-to-dir gone/deep/f dir-to-file/f dir-to-link/a read-only/f locked/f; do echo $f >$f; done
		ln -s edited link; mkfifo fifo; chmod 555 read-only; chmod 750 gone`)
	original := p.state()
	id := p.run(`rm -r removed gone file-to-dir dir-to-file dir-to-link link fifo
		mkdir -p new/deep file-to-dir; ln -s $OUTSIDE dir-to-link
		for f in edited new/deep/f file-to-dir/f dir-to-file read-only/f locked/f; do echo new >$f; done
		chmod 0 locked/f locked; chmod 555 new/deep`)
	edited, outside := p.state(), p.stateOf(p.outside)

	points := 0
	for ; p.undoUntil(id, points+1); points++ {
		when := fmt.Sprintf("after a kill before change %d", points+1)
		undone := p.undo(id, snapshot.UndoOptions{})
		p.expect(when, p.state(), original)
		if undone.ID == "" {
			t.Fatalf("%s, the second try gave no id by which to take the undo back", when)
		}
		p.undo(undone.ID, snapshot.UndoOptions{})
		// A user's scan that is killed may leave a locked file readable by that user.
		p.sh("chmod u+x locked; chmod 0 locked/f locked")
		p.expect(when+", and the undo of the undo", p.state(), edited)
	}
	p.expect("after an undo that was not killed", p.state(), original)
	p.expect("outside the project", p.stateOf(p.outside), outside)
	if t.Logf("killed at %d points", points); points < 50 {
		t.Errorf("the undo was killed at only %d points", points)
	}
}
