package runner_test

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func sandboxed(t *testing.T, script string) runner.Spec {
	t.Helper()
	testhost.Need(t, testhost.Bwrap)
	spec := shell(t, script)
	spec.Dir, spec.Sandbox = t.TempDir(), &bwrap.Policy{AllowHosts: []string{"example.invalid"}}
	return spec
}

func TestSandboxWithoutEnvGetsOnlyHarmlessVariables(t *testing.T) {
	t.Setenv("DUMMY_TOKEN", "secret")
	t.Setenv("TERM", "vt52")
	spec := sandboxed(t, `until test -e sidecar; do sleep 0.01; done; echo "$TERM,$DUMMY_TOKEN"; cat sidecar`)
	spec.Sidecars = []runner.Command{sh(`echo "$OWN,$DUMMY_TOKEN,$https_proxy" >new; mv new sidecar`)}
	spec.Sidecars[0].Env = []string{"OWN=own"}
	if got := run(t, spec, report.Exited).Stdout.Text; !strings.HasPrefix(got, "vt52,\nown,,http://127.0.0.1:") {
		t.Errorf("the commands saw %q", got)
	}
}

func TestSandboxLeavesNoDescriptor(t *testing.T) {
	spec := sandboxed(t, "true")
	refused := spec
	refused.Sidecars = []runner.Command{{Args: []string{"true"}, Dir: "/no/such"}}
	count := func() int {
		run(t, spec, report.Exited)
		if result, _ := runner.Run(bounded(t), refused); result.Outcome != report.Refused || !strings.Contains(result.Error.Cause, "/no/such") {
			t.Fatalf("a missing directory gave %s: %v", result.Outcome, result.Err())
		}
		return descriptors(t)
	}
	if first, second := count(), count(); second > first {
		t.Errorf("%d descriptors became %d", first, second)
	}
}
