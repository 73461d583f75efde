// Compat records what a release of cgrun promised: its Go API, its command line, its JSON, and files
// that it wrote or accepted. The tests of this package hold today's code to every such baseline.
//
//	go run ./hack/compat NAME [CHECKOUT]
//
// Run it as root from the top of the repository. CHECKOUT holds the release's source, and is by
// default the repository itself. The baseline is written to hack/compat/testdata/releases/NAME.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/cgrun/cgrun"

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || len(os.Args) > 3 || !filepath.IsLocal(os.Args[1]) {
		log.Fatal("usage: go run ./hack/compat NAME [CHECKOUT]")
	}
	checkout := "."
	if len(os.Args) == 3 {
		checkout = os.Args[2]
	}
	baseline := filepath.Join("hack/compat/testdata/releases", os.Args[1])
	// Mkdir fails if the baseline exists, so one is never replaced by accident.
	if err := os.Mkdir(baseline, 0o755); err != nil {
		log.Fatal(err)
	}
	if err := record(checkout, baseline); err != nil {
		log.Fatal(errors.Join(err, os.RemoveAll(baseline)))
	}
}

// record fills the directory baseline from the source in checkout.
func record(checkout, baseline string) error {
	job, err := os.MkdirTemp("", "compat-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(job)
	cgrun, err := build(checkout, job)
	if err != nil {
		return err
	}
	source, err := load(checkout)
	if err != nil {
		return err
	}
	if err := recordSamples(job, baseline); err != nil {
		return err
	}
	commandLine, err := cgrun.describe(wordsIn(source))
	if err != nil {
		return err
	}
	return errors.Join(
		writeLines(filepath.Join(baseline, "commandline.txt"), commandLine),
		recordAPI(source, filepath.Join(baseline, "api")),
		recordFields(source, filepath.Join(baseline, "json")),
		recordProfiles(cgrun, "hack/compat/testdata/profiles", filepath.Join(baseline, "profiles")),
	)
}

// recordSamples runs samples.sh on a test host with the cgrun that is in job, and unpacks the files
// that it made into baseline. They therefore hold no path or name of this machine.
func recordSamples(job, baseline string) error {
	if err := os.Chmod(job, 0o755); err != nil {
		return err
	}
	const script = `mkdir ~/samples && cd ~/samples && /src/hack/compat/samples.sh >&2 && tar -c .`
	archive, err := output(exec.Command("hack/host", "-j", job, "systemd-257", "as-alice", "sh", "-c", script))
	if err != nil {
		return err
	}
	unpack := exec.Command("tar", "-x", "--no-same-owner", "-C", baseline)
	unpack.Stdin = bytes.NewReader(archive)
	if _, err := output(unpack); err != nil {
		return err
	}
	// Records are private to their owner, and the tests read these as another user.
	_, err = output(exec.Command("chmod", "-R", "a+rX", baseline))
	return err
}

// A binary is the path of a built cgrun.
type binary string

// build compiles the cgrun of checkout into the directory dir.
func build(checkout, dir string) (binary, error) {
	path := filepath.Join(dir, "cgrun")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", path, "./cmd/cgrun")
	cmd.Dir, cmd.Env = checkout, append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return binary(path), err
}

// command prepares a call that reads none of the user's own configuration.
func (b binary) command(args ...string) *exec.Cmd {
	cmd := exec.Command(string(b), args...)
	cmd.Env = []string{"HOME=/nonexistent", "PATH=/usr/bin:/bin", "SHELL=/bin/sh"}
	return cmd
}

// output returns what the command prints. The error includes its standard error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return stdout, err
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func writeLines(path string, lines []string) error {
	return writeFile(path, []byte(strings.Join(lines, "\n")+"\n"))
}
