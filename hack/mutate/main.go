// Mutate shows that the tests can fail. It removes one safeguard at a time, in a
// build overlay that leaves the checkout alone, and expects a red test.
//
// From the checkout's root: go run ./hack/mutate [SAFEGUARD...]
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	chosen := safeguards()
	if names := os.Args[1:]; len(names) > 0 {
		chosen = slices.DeleteFunc(chosen, func(s safeguard) bool { return !slices.Contains(names, s.name) })
		if len(chosen) != len(names) {
			log.Fatalf("mutate: not all of %q are in hack/mutate/safeguards.go", names)
		}
	}
	missed := 0
	for _, s := range chosen {
		if noticedBy, err := s.remove(); err != nil {
			missed++
			fmt.Printf("MISSED  %-16s %v\n", s.name, err)
		} else {
			fmt.Printf("noticed %-16s %s\n", s.name, noticedBy)
		}
	}
	if missed > 0 {
		log.Fatalf("mutate: %d of %d removals went unnoticed", missed, len(chosen))
	}
}

// mutant returns the safeguard's file without it.
func (s safeguard) mutant(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, s.file))
	if err != nil {
		return nil, err
	}
	if n := bytes.Count(source, []byte(s.code)); n != 1 {
		return nil, fmt.Errorf("%s has %q %d times, not once", s.file, s.code, n)
	}
	return bytes.Replace(source, []byte(s.code), []byte(s.without), 1), nil
}

// remove returns the first test that fails without the safeguard. A build that
// fails is no such test.
func (s safeguard) remove() (string, error) {
	dir, err := os.MkdirTemp("", "mutate-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	overlay, err := s.overlay(dir)
	if err != nil {
		return "", err
	}
	if output, err := s.test("").CombinedOutput(); err != nil {
		return "", fmt.Errorf("the test fails with the safeguard too:\n%s", output)
	}
	output, _ := s.test("-overlay=" + overlay).CombinedOutput()
	failed := regexp.MustCompile(`(?m)^--- FAIL: (Test\S+)`).FindSubmatch(output)
	if failed == nil {
		return "", fmt.Errorf("no test failed:\n%s", output)
	}
	return string(failed[1]), nil
}

func (s safeguard) test(buildFlag string) *exec.Cmd {
	test := exec.Command("hack/test", "-run", s.tests, s.host, s.pkg)
	if s.pkg == "./e2e" {
		// Without a deadline a test fails by waiting, and these hosts are quick.
		test.Args = append(test.Args, "-arg", "-patience=15s")
	}
	test.Env = append(os.Environ(), "GOFLAGS="+strings.TrimSpace(os.Getenv("GOFLAGS")+" "+buildFlag))
	return test
}

func (s safeguard) overlay(dir string) (string, error) {
	mutant, err := s.mutant(".")
	if err != nil {
		return "", err
	}
	replacement, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(replacement, mutant, 0o600); err != nil {
		return "", err
	}
	data, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{s.file: replacement}})
	if err != nil {
		return "", err
	}
	return overlay, os.WriteFile(overlay, data, 0o600)
}
