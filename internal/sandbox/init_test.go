package sandbox_test

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestStatusIsTheCommandsOwn(t *testing.T) {
	b := newBench(t)
	for script, want := range map[string]syscall.WaitStatus{
		"exit 1":        1 << 8,
		"exit 127":      127 << 8,
		"exit 143":      143 << 8,
		"kill -TERM $$": syscall.WaitStatus(syscall.SIGTERM),
		// An orphan that ends first is reaped, and not taken for the command.
		`orphan=$( (sh -c 'echo $$; exit 9' &) ); while [ -e /proc/$orphan ]; do sleep 0.01; done; exit 3`: 3 << 8,
	} {
		if o, err := b.run("sh", "-c", script); err != nil || o.status != want {
			t.Errorf("%s: status %#x, %v; want %#x", script, o.status, err, want)
		}
	}
}

func TestFailedExecIsNotARefusal(t *testing.T) {
	b := newBench(t)
	b.host(`touch plain`)
	for program, want := range map[string]syscall.Errno{"no-such-program": syscall.ENOENT, "./plain": syscall.EACCES} {
		_, err := b.run(program)
		if failed, ok := errors.AsType[*pidfdgroup.ExecError](err); !ok || failed.Errno != want || failed.Program != program {
			t.Errorf("%s: got %v, want %v", program, err, want)
		}
	}
}

func TestInitStaysForDescendants(t *testing.T) {
	b := newBench(t)
	b.inside(`leader=$$; (while [ -e /proc/$leader ]; do sleep 0.01; done; touch late) &`)
	b.host(`test -e late`)
}

func TestALostLauncherReleasesNothing(t *testing.T) {
	b := newBench(t)
	b.meanwhile = func(_ *pidfdgroup.Owner, instance *launch.Instance) { must.Do(t, instance.Close()) }
	if _, err := b.run("touch", "ran"); err == nil {
		t.Error("the release succeeded")
	}
	b.host(`no test -e ran`)
}

func TestBwrapAndTheInitIgnoreStopSignals(t *testing.T) {
	testhost.Need(t, testhost.GroupSignals)
	b := newBench(t)
	b.meanwhile = func(owner *pidfdgroup.Owner, instance *launch.Instance) {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1} {
			must.Do(t, owner.Signal(instance.Group(), sig))
		}
	}
	b.inside(`true`)
}

func TestInitIsOutOfTheCommandsReach(t *testing.T) {
	t.Setenv("DUMMY_TOKEN", "secret")
	b := newBench(t)
	o := b.inside(`
		grep -q cgrun-init /proc/1/cmdline
		no cat /proc/1/environ; no readlink /proc/1/exe; no readlink /proc/1/fd/3; no head -c0 /proc/1/mem
		for signal in TERM INT HUP QUIT ABRT SEGV USR1 PIPE STOP KILL; do kill -$signal 1; done
		ls /proc/$$/fd`)
	if o.output != "0\n1\n2\n" {
		t.Errorf("the command holds descriptors %q", o.output)
	}
}

func TestInitRunsFromAReadOnlyMountIfTheUserOwnsIt(t *testing.T) {
	b := newBench(t)
	self, err := os.Executable()
	must.Do(t, err)
	info, err := os.Stat(self)
	must.Do(t, err)
	stat, _ := info.Sys().(*syscall.Stat_t)
	want := "/proc/self/fd/5"
	if int(stat.Uid) == os.Getuid() || info.Mode()&0o022 != 0 {
		want = "/dev/.cgrun-init"
	}
	contains(t, b.inside(`no test -w /dev/.cgrun-init; cat /proc/1/cmdline`).output, want)
}

func TestCommandHasNoPrivilege(t *testing.T) {
	b := newBench(t)
	o := b.inside(`cat /proc/self/status; no test -w /proc/sys/kernel/core_pattern; no test -w /proc/sysrq-trigger`)
	const none = ":\t0000000000000000\n"
	contains(t, o.output, "CapEff"+none, "CapPrm"+none, "CapBnd"+none, "CapAmb"+none, "SigIgn"+none, "NoNewPrivs:\t1", "Seccomp:\t2")
}

func TestReportNamesWhatWasEnforced(t *testing.T) {
	b := newBench(t)
	const list = `for n in user mnt pid ipc uts cgroup net; do readlink /proc/self/ns/$n; done`
	b.host(list + ` >outside`)
	r := b.inside(`(` + list + `) >inside; no grep -Fxf outside inside`).report
	if want := b.host(`bwrap --version`); "bubblewrap "+r.BwrapVersion+"\n" != want || r.BwrapPath != "/usr/bin/bwrap" {
		t.Errorf("report has %s %s, want %s", r.BwrapPath, r.BwrapVersion, want)
	}
	if len(r.Namespaces) != 7 || r.Network.Mode != "none" || !r.Network.AbstractSocketsClosed {
		t.Errorf("report has %v and %+v", r.Namespaces, r.Network)
	}
	for _, want := range []report.Mount{{Path: "/usr", Kind: "ro"}, {Path: b.home, Kind: "tmpfs"}, {Path: b.project, Kind: "rw"}} {
		if !slices.Contains(r.Mounts, want) {
			t.Errorf("mounts %v lack %v", r.Mounts, want)
		}
	}
}

func TestAnotherUsersPathsAreLookedUpAsThatUser(t *testing.T) {
	testhost.Need(t, testhost.Root)
	b := newBench(t)
	b.host(`chmod 755 "$ROOT" "$ROOT/.."; chown -R 4321:4321 ~
		mkdir -m 700 "$ROOT/roots"; printf '[user]\nname = Secret\n' >"$ROOT/roots/config"; ln -s "$ROOT/roots/config" ~/.gitconfig`)
	b.request.User = &pidfdgroup.Credential{UID: 4321, GID: 4321}
	b.policy.Cache = true
	b.inside(`test "$(id -u):$(id -G)" = 4321:4321; no grep -qs Secret ~/.gitconfig; touch made ~/.cache/kept`)
	b.host(`test "$(stat -c %u made ~/.cache ~/.cache/cgrun/sandbox/*/"$PWD"/kept | uniq)" = 4321`)
	b.policy.ReadOnly = []string{b.root + "/roots/config"}
	b.refused("permission denied")
	if _, err := os.ReadFile(b.root + "/roots/config"); err != nil {
		t.Errorf("root did not get its rights back: %v", err)
	}
}
