package scope_test

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/pkg/scope"
)

// Start a command that leaves a daemon behind, then end all of it. This needs
// a writable cgroup.
func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	placement, err := scope.Place(scope.Options{Backend: scope.Direct})
	must(err)
	s, err := placement.Create()
	must(err)
	defer func() { _ = s.Close() }()
	group, err := s.NewLeaf("main")
	must(err)
	defer func() { _ = group.Close() }()
	must(s.Verify())

	cmd := exec.Command("sh", "-c", "setsid sleep 600 &")
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Dir().Fd())}
	must(cmd.Run())

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	must(s.Payload.Kill())
	must(s.Payload.WaitEmpty(ctx))
	fmt.Println("CPU seconds:", *s.Payload.Usage().CPUSeconds)
	must(s.Remove(ctx))
}

func ExampleOptions_SetProperty() {
	var options scope.Options
	for _, assignment := range []string{"CPUQuota=150%", "RuntimeMaxSec=1h 30min", "KillMode=none"} {
		stopping, err := options.SetProperty(assignment)
		switch {
		case err != nil:
			fmt.Println(err)
		case stopping.Timeout != nil:
			fmt.Println("time out after", *stopping.Timeout)
		}
	}
	fmt.Println(options.Limits.Resources.Unified)
	// Output:
	// time out after 1h30m0s
	// the property KillMode would break containment; drop it: cgrun delegates the scope and ends all of it
	// map[cpu.max:150000 100000]
}
