package e2e_test

import "github.com/cgrun/cgrun/internal/testhost"

func init() {
	// new-cgroup VARIABLE makes an empty cgroup that lasts as long as the script.
	commands["new-cgroup"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "new-cgroup VARIABLE")
		s.ts.Setenv(args[0], testhost.NewCgroup(s.t))
	}
}
