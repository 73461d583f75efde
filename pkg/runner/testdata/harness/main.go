// Harness is built as a module of its own. Its argument is a parent cgroup, or
// empty.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

func main() {
	runner.Init()
	result, err := runner.Run(context.Background(), runner.Spec{
		Command:   runner.Command{Args: []string{"sh", "-c", "setsid sleep 600 & echo hello"}},
		ExitGrace: runner.NoWait,
		Scope:     scope.Options{Parent: os.Args[1]},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Stdout)
	fmt.Println(result.Cleanup.Verdict, result.Cleanup.KilledTotal)
}
