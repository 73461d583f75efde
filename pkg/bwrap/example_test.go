package bwrap_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/cgrun/cgrun/pkg/bwrap"
)

// The program has called bwrap.Init first in main.
func Example() {
	result, err := bwrap.Run(context.Background(),
		bwrap.Policy{Tmpfs: []string{"/tmp"}},
		bwrap.Command{Args: []string{"sh", "-c", "ls -A ~"}, Dir: "/tmp", Stdout: os.Stdout})
	for _, warning := range result.Warnings {
		log.Print(warning)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Status.ExitStatus(), result.Report.Network.Mode)
}
