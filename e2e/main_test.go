// Package e2e_test runs the built cgrun on the real kernel, systemd, sudo and bubblewrap, and
// judges it from outside. docs/testing.md describes the script commands.
package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cgrun/cgrun/pkg/runner"
)

// programs are the test binary's other identities, chosen by the name that it is started under.
// They are on every test's PATH. A file adds its own in an init function.
var programs = map[string]func(args []string) error{}

// kit is a directory that every user can read. It holds cgrun, the programs and the judges'
// sockets, so a sandbox needs only "--ro $KIT".
var kit string

func TestMain(m *testing.M) {
	name := filepath.Base(os.Args[0])
	// A program that makes runs through the Go API is started again as their helpers.
	runner.Init()
	program := programs[name]
	if program == nil {
		program = func([]string) error { return runTests(m) }
	}
	if err := program(os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if kit, err = os.MkdirTemp("", "e2e-kit-"); err != nil {
		return err
	}
	defer os.RemoveAll(kit)
	if err := fillKit(); err != nil {
		return err
	}
	// Go looks a command up in this process's PATH, not in the one that the command is given.
	if err := os.Setenv("PATH", kit+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	m.Run()
	return validHistories(kit + "/cgrun")
}

func fillKit() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A child process copies, because a file that is open for writing during a fork cannot be run.
	install := exec.Command("install", os.Getenv("CGRUN_TEST_BINARY"), kit+"/cgrun")
	if os.Getenv("CGRUN_TEST_BINARY") == "" {
		install = exec.Command("go", "build", "-o", kit+"/cgrun", "../cmd/cgrun")
		install.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	for _, cmd := range []*exec.Cmd{install, exec.Command("install", self, kit+"/programs")} {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
	}
	for name := range programs {
		err = errors.Join(err, os.Symlink("programs", filepath.Join(kit, name)))
	}
	return errors.Join(err, os.Chmod(kit, 0o755), os.Chmod(kit+"/cgrun", 0o755))
}
