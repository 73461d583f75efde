//go:build !manpages

// Cgrun runs a command so that, when it returns, nothing the command started
// is left, and shows why that is true. See "cgrun --help".
package main

import (
	"os"
	"path/filepath"
	"strings"

	_ "github.com/cgrun/cgrun/cmd/cgrun/internal/headstart" // It acts as it is initialised.
	"github.com/cgrun/cgrun/internal/jobctl"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/runner"
)

func main() {
	runner.Init()
	jobctl.DieQuietly()
	args := os.Args[1:]
	// A login shell has a dash before its name.
	if strings.TrimPrefix(filepath.Base(os.Args[0]), "-") == sandbox.ShellName {
		args = append([]string{shellVerb}, args...)
	}
	os.Exit(execute(args))
}
