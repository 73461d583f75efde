package sandbox_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/gateway"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestMain(m *testing.M) {
	pid1.Init()
	gateway.Init()
	os.Exit(m.Run())
}

// A bench is a user's home with a project in it, and the next sandbox to make.
type bench struct {
	*testing.T
	root, home, project string
	policy              sandbox.Policy
	request             sandbox.Request
	// meanwhile runs on the host once the sandbox is made, before its command.
	meanwhile func(*pidfdgroup.Owner, *launch.Instance)
	// early runs on the host between the policy's check and the launch.
	early func()
}

func newBench(t *testing.T) *bench {
	testhost.Need(t, testhost.Bwrap)
	root, err := filepath.EvalSymlinks(t.TempDir())
	must.Do(t, err)
	b := &bench{T: t, root: root, home: root + "/home", project: root + "/home/src/my project"}
	must.Do(t, os.MkdirAll(b.project, 0o755))
	b.request = sandbox.Request{Dir: b.project, Home: b.home, Names: config.FieldNames(), Env: []string{"PATH=/usr/bin:/bin", "HOME=" + b.home, "ROOT=" + root}}
	b.host(`mkdir ~/.ssh; echo dummy-key >~/.ssh/id`)
	return b
}

// prelude gives scripts "no", since "!" never stops a shell with -e.
const prelude = `no() { if "$@" 2>/dev/null; then echo "succeeded: $*"; exit 99; fi; }; put() { echo planted >>"$1"; }` + "\n"

// host runs a script outside any sandbox.
func (b *bench) host(script string) string {
	b.Helper()
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir, cmd.Env = b.project, b.request.Env
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("on the host: %v\n%s", err, out)
	}
	return string(out)
}

type outcome struct {
	status   syscall.WaitStatus
	output   string
	report   *report.Sandbox
	warnings string
}

// inside runs a script in a sandbox, and requires it to succeed.
func (b *bench) inside(script string) outcome {
	b.Helper()
	o, err := b.run("sh", "-ec", prelude+script)
	if err != nil || o.status != 0 {
		b.Fatalf("in the sandbox: status %#x, %v\n%s", o.status, err, o.output)
	}
	return o
}

// refused requires a refusal that has all the phrases, as the cgrun command prints it.
func (b *bench) refused(phrases ...string) {
	b.Helper()
	args := b.request.Args
	if args == nil {
		args = []string{"true"}
	}
	_, err := b.run(args...)
	if refusal, ok := errors.AsType[*report.Error](err); !ok || refusal.Code == "" || refusal.Field == "" {
		b.Fatalf("got %#v, want a refusal with a code and a field", err)
	}
	if strings.Contains(err.Error(), " --") && !strings.Contains(err.Error(), "bwrap: ") {
		b.Errorf("%q names a flag", err)
	}
	contains(b.T, config.FieldNames().Rename(err.Error()), phrases...)
}

func contains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q lacks %q", text, phrase)
		}
	}
}

func (b *bench) run(args ...string) (o outcome, err error) {
	request := b.request
	request.Args = args
	box, err := sandbox.Prepare(b.policy, request)
	if err != nil {
		return o, err
	}
	link, err := box.Open()
	if err != nil {
		return o, err
	}
	defer link.Close()
	_, err = box.StartGateway("")
	must.Do(b, err)
	encoded, err := wire.Encode(box.Plan())
	must.Do(b, err)
	sent, err := wire.Decode[launch.Plan](encoded)
	must.Do(b, err)

	if b.early != nil {
		b.early()
	}
	output, err := os.CreateTemp(b.root, "output")
	must.Do(b, err)
	defer output.Close()
	o.status, err = b.runPlan(box, sent, link, output)
	text, _ := os.ReadFile(output.Name())
	// Another process may have to finish the run first, from the plan that it was sent.
	var covered report.Sandbox
	sent.Protected.Compare(box.User, &covered)
	var warnings []string
	if o.report, warnings = box.Close(); !slices.Equal(covered.Changed, o.report.Changed) {
		b.Errorf("the plan that was sent finds the changes %q, and the sandbox %q", covered.Changed, o.report.Changed)
	}
	o.output, o.warnings = string(text), config.FieldNames().Rename(strings.Join(warnings, "\n"))
	return o, err
}

func (b *bench) runPlan(box *sandbox.Sandbox, plan launch.Plan, link, output *os.File) (syscall.WaitStatus, error) {
	ctx, cancel := context.WithTimeout(b.Context(), 5*time.Minute)
	defer cancel()
	owner := &pidfdgroup.Owner{AllowUnsupported: true}
	defer owner.Close()
	instance, err := launch.Launch(owner, plan, link, pidfdgroup.Command{Credential: box.User})
	if err != nil {
		return 0, err
	}
	defer func() {
		_ = instance.Close()
		if err := owner.Wait(ctx, instance.Group()); err != nil {
			b.Errorf("bwrap did not leave: %v", err)
			_ = owner.Signal(instance.Group(), syscall.SIGKILL)
		}
		if status, _, _ := owner.Reap(instance.Group()); status.Signaled() {
			b.Errorf("bwrap died of %v", status.Signal())
		}
	}()
	null, err := os.Open(os.DevNull)
	must.Do(b, err)
	defer null.Close()
	group, err := instance.Start(ctx, pidfdgroup.Command{
		Args: box.Args, Env: box.Env, Dir: box.Dir, Files: map[int]*os.File{0: null, 1: output, 2: output},
	})
	if err != nil {
		return 0, err
	}
	if b.meanwhile != nil {
		b.meanwhile(owner, instance)
	}
	if err := instance.Release(ctx, group); err != nil {
		return 0, err
	}
	event, err := instance.Next(ctx)
	if _, end := instance.Next(ctx); err == nil && !errors.Is(end, io.EOF) {
		b.Errorf("after the only command ended: %v", end)
	}
	return event.Status, err
}

// changed requires exactly these changes, each "kind path" from the project.
func (b *bench) changed(o outcome, want ...string) {
	b.Helper()
	var got []string
	for _, c := range o.report.Changed {
		path, _ := filepath.Rel(b.project, c.Path)
		got = append(got, c.Kind+" "+path)
	}
	if strings.Join(got, ", ") != strings.Join(want, ", ") || strings.Contains(o.warnings, "changed") != (len(want) > 0) {
		b.Errorf("changes %q with warnings %q, want %q", got, o.warnings, want)
	}
}
