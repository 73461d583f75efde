package snapshot_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/snapshot"
)

// There are few names, so that edits often meet.
var names = []string{"a", "b", "c d", "é\n\x1b\xff\"\\"}

var contents = rapid.OneOf(
	rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"one\n", "two\n", "three\r\n", "\n", "+++ \n", "four"}), 0, 12), func(lines []string) []byte {
		return []byte(strings.Join(lines, ""))
	}),
	rapid.SliceOfN(rapid.Byte(), 0, 200),
	rapid.Map(rapid.Byte(), func(b byte) []byte { return bytes.Repeat([]byte{b, 0}, 150_000) }),
)

// edit makes random changes, and passes over those that fail. With likeGit it makes only
// what a patch can express.
func (p *project) edit(t *rapid.T, most int, likeGit bool) {
	root, err := os.OpenRoot(p.dir)
	p.must(err)
	defer root.Close()
	paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(names), 1, 3), func(parts []string) string { return filepath.Join(parts...) })
	for range rapid.IntRange(0, most).Draw(t, "edits") {
		path := paths.Draw(t, "path")
		_ = root.MkdirAll(filepath.Dir(path), 0o755)
		info, err := root.Lstat(path)
		isFile := err == nil && info.Mode().IsRegular()
		switch rapid.SampledFrom([]string{"write", "write", "write", "remove", "mkdir", "symlink", "rename", "link", "chmod", "fifo"}).Draw(t, "edit") {
		case "write":
			if !isFile {
				_ = root.RemoveAll(path)
			}
			if file, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o644); err == nil {
				_, _ = file.Write(contents.Draw(t, "content"))
				p.must(file.Close())
			}
		case "remove":
			_ = root.RemoveAll(path)
		case "mkdir":
			_ = root.Remove(path)
			_ = root.Mkdir(path, 0o755)
		case "symlink":
			_ = root.RemoveAll(path)
			_ = root.Symlink(rapid.SampledFrom([]string{p.outside, p.outside + "/a", "../outside", "/nowhere"}).Draw(t, "target"), path)
		case "rename":
			_ = root.Rename(path, paths.Draw(t, "to"))
		case "link":
			_ = root.Link(path, paths.Draw(t, "to"))
		case "chmod":
			if !likeGit {
				_ = root.Chmod(path, rapid.SampledFrom([]fs.FileMode{0, 0o200, 0o444, 0o555, 0o600, 0o750, 0o755 | fs.ModeSetuid}).Draw(t, "mode"))
			} else if isFile {
				_ = root.Chmod(path, info.Mode()^0o111)
			}
		case "fifo":
			if dir, err := root.OpenFile(filepath.Dir(path), syscall.O_DIRECTORY, 0); err == nil {
				if !likeGit {
					_ = syscall.Mknodat(int(dir.Fd()), filepath.Base(path), syscall.S_IFIFO|0o640, 0)
				}
				p.must(dir.Close())
			}
		}
	}
}

func TestUndoOfRandomEditsGivesTheOriginal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newProject(t)
		p.edit(t, 25, false)
		original, outside := p.state(), p.stateOf(p.outside)
		id, _ := p.record(func() { p.edit(t, 25, false) })
		edited := p.state()

		planned := p.undo(id, snapshot.UndoOptions{DryRun: true})
		p.expect("after a dry run", p.state(), edited)
		undone := p.undo(id, snapshot.UndoOptions{})
		p.expect("after the undo", p.state(), original)
		if snapshot.Count(planned.Changes) != snapshot.Count(undone.Changes) {
			t.Fatalf("the dry run listed %v, but the undo made %v", planned.Changes, undone.Changes)
		}
		if again := p.undo(id, snapshot.UndoOptions{}); again.ID != "" {
			t.Fatalf("a second undo changed %v", again.Changes)
		}
		if undone.ID != "" {
			p.undo(undone.ID, snapshot.UndoOptions{})
		}
		p.expect("after the undo of the undo", p.state(), edited)
		p.expect("outside the project", p.stateOf(p.outside), outside)
	})
}

func TestUndoLosesNoLaterEdit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newProject(t)
		p.edit(t, 20, false)
		original, outside := p.state(), p.stateOf(p.outside)
		id, _ := p.record(func() { p.edit(t, 12, false) })
		afterRun := p.state()
		p.edit(t, 5, false)
		later := p.state()

		undone, err := p.tryUndo(id, snapshot.UndoOptions{})
		if errors.Is(err, snapshot.ErrConflicts) {
			p.expect("after a refusal", p.state(), later)
			undone = p.undo(id, snapshot.UndoOptions{Force: true})
		} else {
			p.must(errors.Join(append(undone.Failures, err)...))
			now := p.state()
			for path, is := range later {
				if is != afterRun[path] && is[0] != 'd' && now[path] != is {
					t.Fatalf("%q was edited after the run to [%s], and the undo made it [%s]", path, is, now[path])
				}
			}
		}
		now := p.state()
		for path, was := range original {
			if was != afterRun[path] && now[path] != was {
				t.Fatalf("%q was [%s] before the run, and the undo made it [%s]", path, was, now[path])
			}
		}
		if undone.ID != "" {
			p.undo(undone.ID, snapshot.UndoOptions{})
		}
		p.expect("after the undo of the undo", p.state(), later)
		p.expect("outside the project", p.stateOf(p.outside), outside)
	})
}

func TestGitAppliesThePatchOfRandomEdits(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	rapid.Check(t, func(t *rapid.T) {
		p := newProject(t)
		files := func() state {
			s := p.state()
			maps.DeleteFunc(s, func(_, is string) bool { return is[0] == 'd' })
			return s
		}
		p.edit(t, 20, true)
		id, _ := p.record(func() { p.edit(t, 12, true) })
		edited := files()
		p.undo(id, snapshot.UndoOptions{})
		// Git knows nothing of empty directories, and one may be in a file's way.
		p.sh("find . -mindepth 1 -type d -empty -delete")

		run, err := snapshot.Open(context.Background(), p.store, id)
		p.must(err)
		defer run.Close()
		changes, err := run.Changes(context.Background(), nil)
		p.must(err)
		var patch, shown bytes.Buffer
		p.must(errors.Join(run.WritePatch(&patch, changes, false), run.WritePatch(&shown, changes, true)))
		if slices.ContainsFunc([]rune(shown.String()), func(c rune) bool { return c < ' ' && c != '\n' && c != '\t' || c >= 0x7f && c < 0xa0 }) {
			t.Fatalf("a terminal gets a control character in %q", &shown)
		}
		if patch.Len() > 0 {
			apply := exec.Command("git", "apply", "--whitespace=nowarn")
			apply.Dir, apply.Stdin = p.dir, bytes.NewReader(patch.Bytes())
			if out, err := apply.CombinedOutput(); err != nil {
				t.Fatalf("git apply: %v\n%s\n%s", err, out, &patch)
			}
		}
		p.expect("after git apply", files(), edited)
	})
}
