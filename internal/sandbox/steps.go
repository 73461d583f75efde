package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// What a sandbox that may start steps has for that.
const (
	stepsDir = "/run/cgrun"
	// StepSocket is where it asks for them.
	StepSocket = stepsDir + "/steps"
	// ShellName is the name under which cgrun stands in for a shell.
	ShellName = "cgrun-shell"
	stepsBin  = stepsDir + "/bin"
)

// addSteps makes room for StepSocket, and shows cgrun beside it.
func (s *Sandbox) addSteps(b *view.Builder) error {
	if !s.AllowSteps {
		return nil
	}
	b.View.Add(view.Entry{Kind: view.Tmpfs, Path: stepsDir})
	if s.StepsProgram == "" {
		return nil
	}
	program, err := b.Files.Resolve(s.StepsProgram)
	if err == nil && (program.Info == nil || !program.Info.Mode().IsRegular()) {
		err = os.ErrNotExist
	}
	if err != nil {
		return invalid(fault.AllowSteps, fmt.Sprintf("%s: cannot show %s: %v", fault.AllowSteps, s.StepsProgram, err), "")
	}
	b.View.Add(view.Entry{Kind: view.ReadOnly, Path: stepsBin + "/cgrun", Source: program.Path, IsFile: true})
	b.View.Add(view.Entry{Kind: view.Symlink, Path: stepsBin + "/" + ShellName, Source: "cgrun"})
	return nil
}

// withStepsProgram puts cgrun first on env's PATH, if the sandbox has it.
func (s *Sandbox) withStepsProgram(env []string) []string {
	path, _ := lookupEnv(env, "PATH")
	if !s.AllowSteps || s.StepsProgram == "" || slices.Contains(filepath.SplitList(path), stepsBin) {
		return env
	}
	return overlay(env, []string{"PATH=" + stepsBin + ":" + cmp.Or(path, "/usr/local/bin:/usr/bin:/bin")})
}
