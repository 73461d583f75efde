package e2e_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// A workload is a shell script that leaves something awkward behind. What it leaves enlists as
// "leftover", and something enlists as "ready" once it is as awkward as it gets.
type workload struct {
	name, script string
	needs        testhost.Feature
	named        string // part of the name under which the report must list it
	// delicate marks a workload that leans on the kernel, so that every kernel should see it.
	delicate bool
}

func workloads() []workload {
	const stay = `sh -c 'enlist ready; exec sleep 600'`
	return []workload{
		{name: "background child", named: "sleep 600", script: `watched leftover ` + stay + ` &`},
		{
			name: "setpgid grandchild", named: "perl",
			script: `sh -c 'watched leftover perl -e "setpgrp; system qw(enlist ready); sleep 600" & wait' &`,
		},
		{name: "setsid daemon", named: "sleep 600", script: `setsid watched leftover ` + stay + ` </dev/null >/dev/null 2>&1 &`},
		{name: "double fork that holds stdout", named: "sleep 600", script: `(setsid -f watched leftover ` + stay + ` &)`},
		{
			name: "tree that ignores TERM and HUP", named: "sleep 601",
			script: `watched leftover sh -c 'trap "" TERM HUP; (sleep 601 & wait) & setsid sh -c "sleep 602 & enlist ready; wait" & wait' &`,
		},
		{
			name: "stopped child", named: "kill -STOP",
			script: `setsid watched leftover sh -c 'kill -STOP $$; sleep 600' &
				until grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done; enlist ready`,
		},
		{
			name: "process that keeps changing its PID", needs: testhost.Disposable, delicate: true,
			script: `watched leftover perl -MPOSIX -e '$SIG{TERM} = "IGNORE";
				for ($n = 0; time < $^T + 300; $n++) { fork and _exit 0; setsid; system qw(enlist ready) if $n == 20 }' &`,
		},
		{
			name: "steady forker", needs: testhost.Disposable, delicate: true, named: "sleep 600",
			script: `watched leftover sh -c 'trap "" TERM; for n in $(seq 2000); do setsid sleep 600 & [ $n != 10 ] || enlist ready; sleep 0.002; done' &`,
		},
		{name: "process whose main thread has exited", named: "headless", delicate: true, script: `setsid watched leftover headless &`},
		{
			name: "name with a parenthesis and a newline", named: "a) Z 1",
			script: `name=$(printf 'a) Z 1\n) b'); cp /bin/sh "$name"; setsid watched leftover "./$name" -c 'trap "" TERM; enlist ready; sleep 600; :' &`,
		},
		{
			name: "root's child through sudo", needs: testhost.Sudo | testhost.User, named: "sleep 600",
			script: `sudo env "JUDGE=$JUDGE" "PATH=$PATH" setsid -f watched leftover ` + stay,
		},
		{
			name: "nested PID namespace", needs: testhost.Bwrap, named: "sleep 600",
			script: `setsid unshare --map-root-user --pid --fork watched leftover sh -c 'setsid sleep 600 & enlist ready; exec sleep 600' &`,
		},
		{
			name: "child in another scope", needs: testhost.Systemd, named: "sleep 600",
			script: `[ $(id -u) = 0 ] || manager=--user
				setsid systemd-run $manager --scope --quiet --collect watched leftover sh -c 'trap "" TERM; sleep 600 & enlist ready; wait' &`,
		},
		{
			name: "frozen sub-cgroup", named: "sleep 600", delicate: true,
			script: `cd "$(findmnt -nf -t cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)"; mkdir -p cold/deeper
				setsid sleep 600 & enlist leftover $!
				until grep -qz ^600 /proc/$!/cmdline && grep -qx sleep /proc/$!/comm; do sleep 0.01; done
				echo $! >cold/deeper/cgroup.procs; echo 1 >cold/cgroup.freeze
				until grep -q 'frozen 1' cold/cgroup.events; do sleep 0.01; done
				chmod 0 cold/deeper/cgroup.* cold/cgroup.* cold/deeper cold; cd "$OLDPWD"; enlist ready`,
		},
	}
}

// On a kernel without group signals, the workloads run with that layer waived.
func TestNothingIsLeft(t *testing.T) {
	t.Parallel()
	for _, w := range workloads() {
		t.Run(w.name+"/exit", func(t *testing.T) {
			testhost.AlsoOn(t, testhost.Linux61)
			if w.delicate {
				testhost.AlsoOn(t, testhost.Linux612)
			}
			w.check(t, report.Exited, "0", func(a *arena) { must.Do(t, os.WriteFile(a.path("finish"), []byte("\n"), 0)) })
		})
		t.Run(w.name+"/stop", func(t *testing.T) {
			w.check(t, report.Stopped, "143", func(a *arena) { a.signal("cgrun", unix.SIGTERM) })
		})
	}
}

func (w workload) check(t *testing.T, outcome report.Outcome, status string, end func(*arena)) {
	t.Parallel()
	a := newArenaOnAnyKernel(t, w.needs)
	argv, groups := []string{"cgrun", "--report=r.json", "--exit-grace=0", "--grace=300ms", "--kill-wait=60s"}, report.Empty
	if !testhost.Has(testhost.GroupSignals) {
		argv, groups = append(argv, "--allow-missing=groups"), report.Waived
	}
	must.Do(t, unix.Mkfifo(a.path("finish"), 0o666))
	run := a.start("cgrun", append(argv, "--", "sh", "-ec", "exec 9<>finish\n"+w.script+"\nenlist leader; read _ <&9")...)
	a.await("leader")
	a.await("ready")
	if a.checkGone("leftover") == nil {
		t.Fatal("the workload left nothing for cgrun to find")
	}
	end(a)
	run.finish(status)
	a.reaped("leader", "leftover")

	r := a.clean("r.json")
	if r.Outcome != outcome || r.Cleanup.Groups[0].State != groups || r.Cleanup.KilledTotal == 0 {
		t.Errorf("outcome %s with %+v; want %s, a group that is %s, and something killed", r.Outcome, r.Cleanup, outcome, groups)
	}
	if !slices.ContainsFunc(r.Cleanup.Killed, func(p report.Process) bool { return strings.Contains(p.Command, w.named) }) {
		t.Errorf("%q is not among the killed: %+v", w.named, r.Cleanup.Killed)
	}
}

func init() {
	if filepath.Base(os.Args[0]) == "headless" {
		runtime.LockOSThread() // keeps main on the main thread
	}
	// headless ends its main thread, which makes /proc show a zombie while it goes on running.
	programs["headless"] = func([]string) error {
		go func() {
			err := poll(patience, func() error {
				if status, _ := os.ReadFile("/proc/self/status"); !bytes.Contains(status, []byte("State:\tZ")) {
					return errors.New("the main thread is alive")
				}
				return enlist("ready", os.Getpid())
			})
			if err != nil {
				panic(err)
			}
			time.Sleep(10 * time.Minute)
			os.Exit(0)
		}()
		_, _, errno := unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
		return errno
	}
}
