package snapshot_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cgrun/cgrun/internal/snapshot"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/report"
)

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// project is a directory to record, with a store of its own and a directory outside it.
type project struct {
	t                   tester
	dir, store, outside string
}

func newProject(t tester) *project {
	// An undo syncs the store's whole file system, which takes no time in memory.
	top, err := os.MkdirTemp("/dev/shm", "snapshot-test-")
	p := &project{t, top + "/project", top + "/state/snapshots", top + "/outside"}
	p.must(err)
	t.Cleanup(func() {
		openUp(top)
		p.must(os.RemoveAll(top))
	})
	p.must(os.Mkdir(p.dir, 0o755))
	p.must(os.Mkdir(p.outside, 0o755))
	p.must(os.WriteFile(p.outside+"/a", []byte("precious"), 0o644))
	return p
}

func openUp(dir string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, _ error) error {
		if d != nil && d.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
}

func (p *project) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%v", err)
	}
}

// sh runs a script in the project, and returns its output.
func (p *project) sh(script string) string {
	p.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = p.dir
	cmd.Env = append(os.Environ(), "OUTSIDE="+p.outside, "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=A",
		"GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=A", "GIT_COMMITTER_EMAIL=a@example.com")
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// begin takes a run's first snapshot.
func (p *project) begin() (id string, r *snapshot.Recording) {
	p.t.Helper()
	id = runid.New()
	r, err := snapshot.Prepare(p.store, id, p.dir)
	p.must(err)
	p.t.Cleanup(r.Close)
	p.must(r.CreateStore())
	_, err = r.Before(context.Background())
	p.must(err)
	return id, r
}

// record takes the snapshots of a run that does work.
func (p *project) record(work func()) (id string, summary *report.Snapshot) {
	p.t.Helper()
	id, r := p.begin()
	defer r.Close()
	work()
	summary, err := r.After(context.Background(), true)
	p.must(err)
	return id, summary
}

func (p *project) run(script string) (id string) {
	p.t.Helper()
	id, _ = p.record(func() { p.sh(script) })
	return id
}

func (p *project) tryUndo(id string, o snapshot.UndoOptions) (snapshot.Undone, error) {
	p.t.Helper()
	run, err := snapshot.Open(context.Background(), p.store, id)
	p.must(err)
	defer run.Close()
	return run.Undo(context.Background(), o)
}

func (p *project) undo(id string, o snapshot.UndoOptions) snapshot.Undone {
	p.t.Helper()
	u, err := p.tryUndo(id, o)
	if err != nil || u.Failures != nil {
		p.t.Fatalf("undo: %v; conflicts %q; failures %v", err, u.Conflicts, u.Failures)
	}
	return u
}

// state describes each path under a directory. It shares no code with the package.
type state map[string]string

func (p *project) state() state { return p.stateOf(p.dir) }

func (p *project) stateOf(dir string) state {
	s := state{}
	p.describe(s, dir, ".")
	return s
}

func (p *project) describe(s state, path, name string) {
	info, err := os.Lstat(path)
	if os.IsNotExist(err) {
		return
	}
	p.must(err)
	if mode := info.Mode(); mode&0o500 != 0o500 && (mode.IsDir() || mode&0o400 == 0) {
		p.must(os.Chmod(path, mode|0o500))
		defer func() { p.must(os.Chmod(path, mode)) }()
	}
	stat := info.Sys().(*syscall.Stat_t)
	s[name] = fmt.Sprintf("%v %d:%d", info.Mode(), stat.Uid, stat.Gid)
	switch info.Mode().Type() {
	case 0:
		content, err := os.ReadFile(path)
		p.must(err)
		s[name] += fmt.Sprintf(" %.20q %.4x", content, sha256.Sum256(content))
	case fs.ModeSymlink:
		target, err := os.Readlink(path)
		p.must(err)
		s[name] += " -> " + target
	case fs.ModeDir:
		children, err := os.ReadDir(path)
		p.must(err)
		for _, child := range children {
			p.describe(s, path+"/"+child.Name(), filepath.Join(name, child.Name()))
		}
	}
}

func (p *project) expect(when string, got, want state) {
	p.t.Helper()
	all, differences := maps.Clone(got), ""
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			differences += fmt.Sprintf("\n%q is [%s], and should be [%s]", path, got[path], want[path])
		}
	}
	if differences != "" {
		p.t.Fatalf("%s:%s", when, differences)
	}
}
