package runner_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/pkg/runner"
)

func TestEnvironmentIsBuiltInLayers(t *testing.T) {
	base := []string{"PATH=/bin", "LC_ALL=C", "LC=x", "TOKEN=a=b", "PATHS=no"}
	for _, c := range []struct{ allow, set, want []string }{
		{nil, nil, base},
		{[]string{}, nil, []string{}},
		{[]string{"PATH", "LC_*"}, nil, []string{"PATH=/bin", "LC_ALL=C"}},
		{[]string{"PATH"}, []string{"TOKEN", "UNSET", "PATH=", "A=1", "A=2 3"}, []string{"TOKEN=a=b", "PATH=", "A=2 3"}},
	} {
		if got, err := runner.Environment(base, c.allow, c.set); got == nil || !slices.Equal(got, c.want) || err != nil {
			t.Errorf("allowing %q and setting %q gives %q, %v", c.allow, c.set, got, err)
		}
	}
	for _, pattern := range []string{"", "*", "*_KEY", "A*B", "A**", "A?", "A=1", "A,B", "A|B", "LC_.*"} {
		if _, err := runner.Environment(base, []string{pattern}, nil); err == nil || !strings.Contains(err.Error(), `"`+pattern+`"`) {
			t.Errorf("allowing %q gives %v", pattern, err)
		}
	}
	for _, entry := range []string{"", "=secret", "A B=secret", "LC_*"} {
		if _, err := runner.Environment(base, nil, []string{entry}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("setting %q gives %v", entry, err)
		}
	}
}
