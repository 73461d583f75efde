//go:build !manpages

// Cgrun runs a command so that, when it returns, nothing the command started
// is left, and shows why that is true. See "cgrun --help".
package main

import (
	"os"

	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/pkg/runner"
)

func main() {
	runner.Init()
	jobctl.DieQuietly()
	os.Exit(execute(os.Args[1:]))
}
