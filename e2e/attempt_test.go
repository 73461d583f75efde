package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

// An attempt is a run under conditions in which it may be refused, interrupted or forced. It is
// judged by what must hold however it ends.
type attempt struct {
	*arena
	name    string // of its directory, and the end of its unit's name
	context string // for messages
	job     *job
	// supervisor is set if it may outlive the controller.
	supervisor *process
	// lifeline reads a FIFO that the command opens first and hands down. cgrun never has it.
	lifeline int
	started  bool
	returned time.Time
}

func (a *arena) newAttempt(name string) *attempt {
	at := &attempt{arena: a, name: name}
	for _, dir := range []string{"", "project", "tmp"} {
		must.Do(a.t, errors.Join(os.Mkdir(at.file(dir), 0), os.Chmod(at.file(dir), 0o777)))
	}
	fifo := at.file("project/lifeline")
	must.Do(a.t, errors.Join(unix.Mkfifo(fifo, 0), os.Chmod(fifo, 0o666)))
	var err error
	at.lifeline, err = unix.Open(fifo, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must.Do(a.t, err)
	a.t.Cleanup(func() { unix.Close(at.lifeline) })
	return at
}

func (at *attempt) file(name string) string { return filepath.Join(at.dir, at.name, name) }

func (at *attempt) unit() string { return filepath.Base(at.socket) + "-" + at.name + ".scope" }

// launch starts cgrun, behind the wrapper if there is one.
func (at *attempt) launch(wrapper, flags []string, command ...string) {
	cmd := at.command(slices.Concat(wrapper,
		[]string{"cgrun", "--unit=" + at.unit(), "--report=" + at.file("r.json")}, flags,
		[]string{"--", "sh", "-c", `exec 3>lifeline; echo >&3; exec "$@"`, "sh"}, command)...)
	cmd.Dir, cmd.Env = at.file("project"), append(cmd.Env, "TMPDIR="+at.file("tmp"))
	at.job = at.startCommand("controller", at.file("cgrun"), cmd)
}

// held reports whether any process of the command lives.
func (at *attempt) held() bool {
	for {
		n, err := unix.Read(at.lifeline, make([]byte, 16))
		if n <= 0 {
			return err != nil
		}
		at.started = true
	}
}

// ran reports whether the command has started.
func (at *attempt) ran() bool { return at.held() || at.started }

func (at *attempt) failf(format string, args ...any) {
	at.t.Helper()
	stderr, _ := os.ReadFile(at.file("cgrun.err"))
	stored, _ := os.ReadFile(at.file("r.json"))
	at.t.Errorf("%s: %s\n%s\n%.1500q\nstderr: %.1500s\nreport: %s", at.name, fmt.Sprintf(format, args...), at.context,
		at.job.cmd.Args, stderr, strings.Join(strings.Fields(string(stored)), " "))
}

// stored returns the report, or nil if there is none yet.
func (at *attempt) stored() *report.Report {
	writing := at.supervisor != nil && !at.supervisor.exitsWithin(0)
	data, _ := os.ReadFile(at.file("r.json"))
	// The file is written in place, so a supervisor that still runs may be half way through it.
	if len(data) == 0 || !json.Valid(data) && writing {
		return nil
	}
	r, err := parseReport(data)
	must.Do(at.t, err)
	return r
}

// conclude waits for the run's last word, and judges it. The report may be nil.
func (at *attempt) conclude() (ending, *report.Report) {
	at.t.Helper()
	e := at.job.wait()
	at.returned = time.Now()
	lost := strings.HasPrefix(e.status, "SIG") || e.status == "2" // killed, or the Go runtime gave up
	// The report is judged the moment that it appears. A command that ran must get one.
	for deadline := time.Now().Add(patience); lost && at.stored() == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if (at.supervisor == nil || at.supervisor.exitsWithin(0)) && !at.ran() {
			break
		}
	}
	r := at.stored()
	held := at.held()
	switch {
	case r == nil && at.started:
		at.failf("the command ran, but there is no report")
	case r == nil:
	case r.Cleanup == nil && at.started:
		at.failf("the command ran, but the report has no cleanup")
	case held && (r.Cleanup == nil || r.Cleanup.Verdict != report.Unclean):
		at.failf("a process is alive, against the report")
	case !lost && r.Cleanup != nil && r.Cleanup.Verdict != report.Clean && e.status != "123":
		at.failf("the status is %s after a cleanup that is not clean", e.status)
	}
	if at.supervisor != nil && !at.supervisor.exitsWithin(patience) {
		at.failf("the supervisor stays")
	}
	if err := poll(20*time.Second, func() error { return at.leaks(at.stored()) }); err != nil {
		at.failf("status %s; %v", e.status, err)
	}
	return e, r
}

// leaks names what is left and not in the report.
func (at *attempt) leaks(r *report.Report) error {
	if at.held() {
		return errors.New("a process is left")
	}
	temporary, err := filepath.Glob(at.file("tmp/*"))
	if err != nil {
		return err
	}
	for _, path := range temporary {
		if r == nil || r.Scratch == nil || *r.Scratch != (report.Scratch{Path: path, Kept: true}) {
			return fmt.Errorf("%s is left", path)
		}
	}
	if r != nil && r.Cleanup != nil && r.Cleanup.Verdict == report.Unclean && r.Cleanup.Cgroup.Unit == at.unit() {
		return nil
	}
	mount, err := testhost.CgroupMount()
	if err != nil {
		return err
	}
	// The manager has a file for each transient unit, for as long as it knows the unit.
	for _, dir := range []string{mount, "/run/systemd/transient", "/run/user"} {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry == nil || entry.Name() != at.unit() {
				return nil
			}
			return fmt.Errorf("%s is left", path)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
