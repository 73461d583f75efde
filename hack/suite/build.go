package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const module = "github.com/cgrun/cgrun"

// A testPackage is a package with tests.
type testPackage struct {
	dir       string // relative to the checkout
	needsHost bool   // it uses internal/testhost; the others run on the local host only
}

// binary returns the name of the package's test binary below the job's directory.
func (p testPackage) binary(race bool) string {
	kind := "tests"
	if race {
		kind = "race"
	}
	return filepath.Join(kind, p.dir, filepath.Base(p.dir)+".test")
}

// raced reports whether the local host runs the package under the race detector. The end-to-end
// tests would gain nothing, because the code that they test is in another binary.
func (s *suite) raced(p testPackage) bool { return s.race && p.dir != "e2e" }

// build fills the job's directory with static binaries that any user of any host can run.
func (s *suite) build(ctx context.Context) error {
	const format = `{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.TestImports}}{{.XTestImports}}{{end}}`
	list, err := goCommand(ctx, false, append([]string{"list", "-f", format}, s.options.packages...)...).Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	var builds []*exec.Cmd
	for line := range strings.Lines(string(list)) {
		path, imports, _ := strings.Cut(line, " ")
		p := testPackage{
			dir:       strings.TrimPrefix(path, module+"/"),
			needsHost: strings.Contains(imports, module+"/internal/testhost") || len(s.hosts) > 0,
		}
		s.packages = append(s.packages, p)
		if s.raced(p) {
			builds = append(builds, goCommand(ctx, true, "test", "-c", "-race", "-o", filepath.Join(s.job, p.binary(true)), path))
		}
		if !s.raced(p) || p.needsHost {
			builds = append(builds, goCommand(ctx, false, "test", "-c", "-vet=off", "-o", filepath.Join(s.job, p.binary(false)), path))
		}
		if p.dir == "e2e" || p.dir == "hack/compat" {
			builds = append(builds, goCommand(ctx, false, "build", "-o", s.job+"/", "./cmd/..."))
		}
	}
	for _, build := range builds {
		if err := build.Run(); err != nil {
			return fmt.Errorf("%s: %w", build, err)
		}
	}
	return os.Chmod(s.job, 0o755)
}

func goCommand(ctx context.Context, cgo bool, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", append([]string{args[0], "-trimpath"}, args[1:]...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if cgo {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	cmd.Stderr = os.Stderr
	return cmd
}

// prepareImages builds missing images in the background. A host that needs one waits for it, and
// reports a failure.
func prepareImages(ctx context.Context) *sync.WaitGroup {
	var building sync.WaitGroup
	for _, image := range [][]string{{"disk", "bookworm"}, {"disk", "trixie"}, {"qemu", "trixie"}, {"agents", "trixie"}} {
		building.Go(func() {
			cmd := exec.CommandContext(ctx, "hack/image", image...)
			cmd.Stderr = os.Stderr
			_ = cmd.Run()
		})
	}
	return &building
}
