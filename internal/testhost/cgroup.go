package testhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// NewCgroup makes an empty cgroup and returns its directory. On a host with [Controllers] they are
// available in it, and not yet enabled for its children. When the test ends, whatever is in it is
// killed and it is removed. The test is skipped unless the host has [Cgroup].
func NewCgroup(t testing.TB) string {
	t.Helper()
	Need(t, Cgroup)
	dir, err := makeCgroup()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := removeCgroup(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// CgroupMount returns the directory at which cgroup2 is mounted.
func CgroupMount() (string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil {
		return "", err
	}
	if len(mounts) == 0 {
		return "", errors.New("cgroup2 is not mounted")
	}
	return mounts[0].Mountpoint, nil
}

// parentCgroup is the one that hack/test prepared, or else the test's own.
func parentCgroup() (string, error) {
	if dir := os.Getenv("CGRUN_TEST_CGROUP"); dir != "" {
		return dir, nil
	}
	mount, err := CgroupMount()
	if err != nil {
		return "", err
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, path, _ := strings.Cut("\n"+string(membership), "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	return filepath.Join(mount, path), nil
}

func makeCgroup() (string, error) {
	parent, err := parentCgroup()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "test-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

func removeCgroup(dir string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		err := errors.Join(os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0), removeTree(dir))
		if _, gone := os.Stat(dir); errors.Is(gone, fs.ErrNotExist) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("removing the test's cgroup: %w", err)
		}
	}
}

func removeTree(dir string) error {
	// Tests take permissions away on purpose.
	err := os.Chmod(dir, 0o755)
	entries, readErr := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeTree(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, readErr, os.Remove(dir))
}

func probeCgroup() error {
	dir, err := makeCgroup()
	if err != nil {
		return err
	}
	// Moving a process takes write access to the common ancestor.
	procs := filepath.Join(filepath.Dir(dir), "cgroup.procs")
	if err := unix.Access(procs, unix.W_OK); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", procs, err), os.Remove(dir))
	}
	return os.Remove(dir)
}

func probeControllers() error {
	if err := probeCgroup(); err != nil {
		return err
	}
	parent, err := parentCgroup()
	if err != nil {
		return err
	}
	enabled, err := os.ReadFile(parent + "/cgroup.subtree_control")
	if err != nil {
		return err
	}
	wanted := []string{"cpu", "memory", "pids"}
	if os.Geteuid() == 0 {
		wanted = append(wanted, "cpuset", "io")
	}
	for _, name := range wanted {
		if !slices.Contains(strings.Fields(string(enabled)), name) {
			return fmt.Errorf("%s does not enable the %s controller", parent, name)
		}
	}
	return nil
}
