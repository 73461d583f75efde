package e2e_test

import (
	"strings"

	"github.com/cgrun/cgrun/pkg/runner"
)

func init() {
	commands["save-stdout"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "save-stdout VARIABLE")
		s.ts.Setenv(args[0], strings.TrimSpace(s.ts.ReadFile("stdout")))
	}
	commands["new-unit-name"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "new-unit-name VARIABLE")
		s.ts.Setenv(args[0], "test-"+runner.NewID())
	}
}
