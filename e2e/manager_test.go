package e2e_test

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// A manager that is stopped goes on calling the unit active, and starts no other.
func TestCgroupIsBelievedOverAStoppedManager(t *testing.T) {
	a := newArena(t, testhost.User, testhost.Systemd, testhost.Disposable)
	signalManager := func(name string) {
		a.run("0", "sudo", "systemctl", "kill", "--kill-who=main", "--signal="+name, "user@1000.service")
	}
	run := a.start("run", "cgrun", "--report=r.json", "--grace=1s", "--kill-wait=1s", "--", "watched", "leader")
	patient := a.start("patient", "cgrun", "--report=patient.json", "--kill-wait=1min", "--", "watched", "other")
	a.await("leader")
	a.await("other")
	signalManager("STOP")
	defer func() {
		signalManager("CONT")
		eventually(t, func() error { return checkRemoved(a.report("r.json")) })
		// The manager has as long to remove the unit as a process has to die.
		patient.finish("143")
		must.Do(t, checkRemoved(a.report("patient.json")))
		if warnings := a.report("patient.json").Warnings; len(warnings) > 0 {
			t.Errorf("with time to wait for the manager: %q", warnings)
		}
	}()

	a.signal("patient", unix.SIGTERM)
	a.signal("run", unix.SIGTERM)
	run.finish("143")
	a.gone("leader")
	r := a.report("r.json")
	if r.Cleanup.Verdict != report.Clean || !strings.Contains(strings.Join(r.Warnings, ""), r.Cleanup.Cgroup.Unit) {
		t.Errorf("the verdict is %s, with the warnings %q", r.Cleanup.Verdict, r.Warnings)
	}

	refusal := a.run("125", "cgrun", "--outer-timeout=7s", "--", "true").stderr
	if !strings.Contains(refusal, "systemd did not start") {
		t.Errorf("stderr: %s", refusal)
	}
}
