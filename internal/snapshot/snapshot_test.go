package snapshot_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/snapshot"
	"github.com/cgrun/cgrun/internal/state/snapstore"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectPaths(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (p *project) expectRefusal(id string, o snapshot.UndoOptions, want error) snapshot.Undone {
	p.t.Helper()
	before := p.state()
	u, err := p.tryUndo(id, o)
	if !errors.Is(err, want) {
		p.t.Fatalf("the undo gave %v, and not %v", err, want)
	}
	p.expect("after a refusal", p.state(), before)
	return u
}

func TestUndoBringsBackTheProjectsOwnDirectory(t *testing.T) {
	for _, script := range []string{`rm -rf "$PWD"`, `rm -rf "$PWD"; ln -s $OUTSIDE "$PWD"`} {
		p := newProject(t)
		p.sh("git init -q; echo code >a; echo .env >.gitignore; echo key >.env; git add .; git commit -qm first")
		original, outside := p.state(), p.stateOf(p.outside)
		p.undo(p.run(script), snapshot.UndoOptions{})
		p.expect(script, p.state(), original)
		p.expect("outside the project", p.stateOf(p.outside), outside)
	}
}

func TestUndoFollowsNoLinkAboveTheProject(t *testing.T) {
	p := newProject(t)
	p.sh("mkdir -p above/project $OUTSIDE/project; echo code >above/project/a")
	top := p.dir
	p.dir += "/above/project"
	id := p.run("rm a")
	p.must(errors.Join(os.RemoveAll(top+"/above"), os.Symlink(p.outside, top+"/above")))
	outside := p.stateOf(p.outside)
	if _, err := p.tryUndo(id, snapshot.UndoOptions{Force: true}); err == nil {
		t.Error("the undo went ahead")
	}
	p.expect("outside the project", p.stateOf(p.outside), outside)
}

func TestUndoLeavesTheOtherEndOfAHardLinkAlone(t *testing.T) {
	p := newProject(t)
	p.sh("echo mine >a; printf precious >b; chmod 600 b")
	original, outside := p.state(), p.stateOf(p.outside)
	p.undo(p.run("ln -f $OUTSIDE/a a; ln -f $OUTSIDE/a b"), snapshot.UndoOptions{})
	p.expect("after the undo", p.state(), original)
	p.expect("outside the project", p.stateOf(p.outside), outside)
}

func TestUndoKeepsGitsObjects(t *testing.T) {
	p := newProject(t)
	p.sh("git init -q; echo one >a; git add a; git commit -qm first")
	id := p.run("echo two >a; git commit -qam second; git rev-parse HEAD >$OUTSIDE/commit; git branch objects/x")
	p.undo(id, snapshot.UndoOptions{})
	expectEqual(t, "the repository", p.sh("git log --all --format=%s; git status --short; git show $(cat $OUTSIDE/commit):a"), "first\ntwo\n")
}

func TestRefreshingGitsIndexIsNoEdit(t *testing.T) {
	for _, setUp := range []string{"git init -q", "git init -q; git config index.version 4", "git init -q --object-format=sha256"} {
		p := newProject(t)
		p.sh(setUp + "; mkdir d; for f in a d/one d/other; do echo one >$f; done; git add .; git commit -qm first")
		id := p.run("echo two >a; git add a; touch intended; git add -N intended")
		p.sh("cp .git/index $OUTSIDE; touch -d yesterday d/one; git status; ! cmp .git/index $OUTSIDE/index")
		p.undo(id, snapshot.UndoOptions{DryRun: true})
		p.sh("echo staged >d/other; git add d/other")
		expectPaths(t, setUp, p.expectRefusal(id, snapshot.UndoOptions{}, snapshot.ErrConflicts).Conflicts, ".git/index")
	}
}

func TestUndoOfNamedPaths(t *testing.T) {
	p := newProject(t)
	p.sh("mkdir -m 750 d; for f in a ab d/one d/two; do echo old >$f; done")
	id := p.run("rm -r d; echo new >a; echo new >ab; touch made")
	p.must(os.Symlink(p.dir, p.outside+"/link"))
	p.undo(id, snapshot.UndoOptions{Paths: []string{"a", p.outside + "/link/d/one"}})
	expectEqual(t, "the project", p.sh("cat a ab; ls d made; stat -c %a d"), "old\nnew\nmade\n\nd:\none\n750\n")
	for _, path := range []string{"typo", "../outside", ""} {
		if _, err := p.tryUndo(id, snapshot.UndoOptions{Paths: []string{path}}); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
	p.undo(id, snapshot.UndoOptions{})
	expectEqual(t, "the rest", p.sh("cat ab d/two; ls"), "old\nold\na\nab\nd\n")
}

func TestUndoNeedsAnEndedCleanRun(t *testing.T) {
	p := newProject(t)
	original := p.state()
	id, recording := p.begin()
	p.sh("touch a")
	p.expectRefusal(id, snapshot.UndoOptions{Force: true}, snapshot.ErrInUse)
	recording.Close()
	p.expectRefusal(id, snapshot.UndoOptions{}, snapshot.ErrIncomplete)
	p.undo(id, snapshot.UndoOptions{Force: true})
	p.expect("without a second snapshot", p.state(), original)

	id, recording = p.begin()
	p.sh("touch a")
	_, err := recording.After(t.Context(), false)
	p.must(err)
	recording.Close()
	p.expectRefusal(id, snapshot.UndoOptions{}, snapshot.ErrNotClean)
	p.undo(id, snapshot.UndoOptions{Force: true})
	p.expect("after an unclean run", p.state(), original)
}

// large makes directories that are past the size at which an ignored one is left out.
const large = `large() { for d; do mkdir -p "$d"; truncate -s 51M "$d/data"; done; }; `

func TestWhatIsLeftOutIsFixedAtTheFirstSnapshot(t *testing.T) {
	p := newProject(t)
	p.sh(large + `printf 'node_modules/\nsmall\ntarget\n' >.gitignore; large node_modules .venv; echo '*' >.venv/.gitignore
		mkdir small src; echo kept >small/f; echo kept >src/f; truncate -s 2G huge`)
	id, summary := p.record(func() {
		p.sh(large + `printf 'src\nnew\n' >.gitignore; rm -r small/f src/f huge node_modules/data; large small new target`)
	})
	expectPaths(t, "left out", summary.LeftOut, ".venv", "huge", "node_modules", "target")
	expectEqual(t, "the changes", *summary.Changes, report.FileChanges{Created: 3, Modified: 1, Removed: 3})
	expectPaths(t, "not put back", p.undo(id, snapshot.UndoOptions{}).Unrecorded, "huge", "target")
	expectEqual(t, "the project", p.sh("find . -type f | sort"), "./.gitignore\n./.venv/.gitignore\n./.venv/data\n./small/f\n./src/f\n./target/data\n")
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	p := newProject(t)
	dirs := []string{"build", "keep/build", "top", "x/top", "a/b/gen", "gen", "only", "only/in", "x.egg", "{a,b}", "sp ", "#c", "excluded", "outer", "x/local", "local", "x/build"}
	p.sh(`git init -q; echo excluded >.git/info/exclude; echo /sub/outer >.gitignore; mkdir sub`)
	p.dir += "/sub"
	for _, dir := range dirs {
		p.sh(large + "large '" + dir + "'")
	}
	p.must(os.WriteFile(p.dir+"/.gitignore", []byte("\uFEFFbuild/\r\n!keep/build\r\n/top  \r\na/**/gen\nonly/**\n*.[e]gg\n{a,b}\nsp\\ \n#c\n"), 0o644))
	p.sh(`printf 'local\n!build' >x/.gitignore`)
	var ignored []string
	for _, dir := range slices.Sorted(slices.Values(dirs)) {
		if p.sh("git check-ignore '"+dir+"' || true") != "" {
			ignored = append(ignored, dir)
		} else {
			p.must(os.Remove(filepath.Join(p.dir, dir, "data")))
			// Many entries make it large too, and are quicker to record.
			p.sh("cd '" + dir + "'; seq 2001 | xargs touch")
		}
	}
	_, summary := p.record(func() {})
	expectPaths(t, "left out", summary.LeftOut, ignored...)
	expectEqual(t, "the number that git ignores", len(ignored), 10)
}

func TestTheStoreIsNotRecordedInItself(t *testing.T) {
	p := newProject(t)
	p.store = p.dir + "/state/cgrun/snapshots"
	_, summary := p.record(func() {})
	expectPaths(t, "left out", summary.LeftOut, "state/cgrun")
	expectEqual(t, "the changes", *summary.Changes, report.FileChanges{})
}

func TestOthersUnreadableFilesAreNamed(t *testing.T) {
	testhost.Need(t, testhost.User, testhost.Sudo, testhost.Disposable)
	p := newProject(t)
	p.sh("sudo install -m 600 /etc/passwd secret; sudo install -m 4755 /etc/passwd program")
	id, summary := p.record(func() { p.sh("rm -f program") })
	expectPaths(t, "left out", summary.LeftOut, "secret")
	p.undo(id, snapshot.UndoOptions{})
	expectEqual(t, "the file that could not be given back to root", p.sh("cmp program /etc/passwd; stat -c %a program"), "755\n")
}

func TestRootRestoresOwners(t *testing.T) {
	testhost.Need(t, testhost.Root)
	p := newProject(t)
	p.sh("mkdir d; touch d/f taken; ln -s f d/link; chown -hR 1234:5678 .; chmod 6755 d/f")
	original := p.state()
	p.undo(p.run("rm -r d; chown 0 taken"), snapshot.UndoOptions{})
	p.expect("after the undo", p.state(), original)
}

func TestOnlyChangedFilesAreReadAgain(t *testing.T) {
	p := newProject(t)
	p.sh("mkdir d; echo one >a; echo one >d/b")
	// A file is read again until its last change is clearly in the past.
	time.Sleep(100 * time.Millisecond)
	_, recording := p.begin()
	p.sh("touch -r a $OUTSIDE/time; echo two >a; touch -r $OUTSIDE/time a")
	var read int64
	summary, err := recording.After(snapshot.WithProgress(t.Context(), func(at snapshot.Progress) { read = max(read, at.FilesDone) }), true)
	p.must(err)
	expectEqual(t, "files read", read, 1)
	expectEqual(t, "the changes", *summary.Changes, report.FileChanges{Modified: 1})
}

func TestATooLargeProjectIsRefusedBeforeAnyFileIsRead(t *testing.T) {
	p := newProject(t)
	p.sh("seq 11 | xargs truncate -s 1G")
	recording, err := snapshot.Prepare(p.store, "big", p.dir)
	p.must(errors.Join(err, recording.CreateStore()))
	defer recording.Close()
	if _, err := recording.Before(t.Context()); !errors.Is(err, snapshot.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	expectEqual(t, "objects", p.objects(), 0)
}

func (p *project) objects() int {
	paths, err := filepath.Glob(p.store + "/objects/*/*")
	p.must(err)
	return len(paths)
}

func TestADamagedCopyIsNeverRestored(t *testing.T) {
	p := newProject(t)
	p.sh("echo damaged >a; echo whole >b")
	id := p.run("echo new >a; rm b")
	p.sh("echo DAMAGED >$(grep -rlx damaged " + p.store + ")")
	u, err := p.tryUndo(id, snapshot.UndoOptions{})
	if err != nil || len(u.Failures) != 1 || !errors.Is(u.Failures[0], snapstore.ErrDamaged) {
		t.Errorf("got %v and the failures %v", err, u.Failures)
	}
	expectEqual(t, "the project", p.sh("ls -A; cat a b"), "a\nb\nnew\nwhole\n")
}

func TestASecondTryKeepsALaterChangeToADirectory(t *testing.T) {
	p := newProject(t)
	p.sh("echo damaged >a; mkdir -m 755 d; echo old >d/f")
	id := p.run("echo new >a; echo new >d/f")
	p.sh("chmod 700 d; echo DAMAGED >$(grep -rlx damaged " + p.store + ")")
	for range 2 {
		if u, err := p.tryUndo(id, snapshot.UndoOptions{}); err != nil || len(u.Failures) != 1 {
			t.Fatalf("got %v and the failures %v", err, u.Failures)
		}
		expectEqual(t, "the directory", p.sh("stat -c %a d; cat d/f"), "700\nold\n")
	}
}

func TestAStoreOfAnotherFormatIsLeftAlone(t *testing.T) {
	p := newProject(t)
	id := p.run("touch a")
	p.must(os.WriteFile(p.store+"/format", []byte("2\n"), 0o600))
	stored := p.stateOf(p.store)
	_, opening := snapshot.Open(t.Context(), p.store, id)
	_, pruning := snapstore.Prune(t.Context(), p.store, snapstore.PruneOptions{Before: time.Now()})
	for _, err := range []error{opening, pruning} {
		if !strings.Contains(fmt.Sprint(err), `have the format "2"`) {
			t.Errorf("got %v", err)
		}
	}
	p.expect("the store", p.stateOf(p.store), stored)
}

func TestPruningKeepsAllThatTheRemainingRunsNeed(t *testing.T) {
	p := newProject(t)
	prune := func(o snapstore.PruneOptions) []string {
		ids, err := snapstore.Prune(context.Background(), p.store, o)
		p.must(err)
		return ids
	}
	age := func(id string, days int) {
		p.must(os.Chtimes(p.store+"/runs/"+id, time.Time{}, time.Now().AddDate(0, 0, -days)))
	}
	p.sh("mkdir d; echo shared >d/f; echo 0 >a")
	original := p.state()
	live, recording := p.begin()
	expired, older := p.run("echo 1 >a"), p.run("echo 2 >a")
	beforeNewest := p.state()
	newest := p.run("rm -r a d")
	age(live, 99)
	age(expired, 15)
	age(older, 13)

	expectPaths(t, "a dry run", prune(snapstore.PruneOptions{DryRun: true}), expired)
	expectPaths(t, "by age", prune(snapstore.PruneOptions{}), expired)
	expectPaths(t, "by size", prune(snapstore.PruneOptions{MaxBytes: 1}), older)
	if _, err := snapshot.Open(t.Context(), p.store, older); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a pruned run gives %v", err)
	}
	open, err := snapshot.Open(t.Context(), p.store, newest)
	p.must(err)
	if _, err := snapstore.Prune(t.Context(), p.store, snapstore.PruneOptions{}); !errors.Is(err, snapstore.ErrInUse) {
		t.Errorf("pruning an open store gives %v", err)
	}
	open.Close()
	p.undo(newest, snapshot.UndoOptions{})
	p.expect("the newest run", p.state(), beforeNewest)
	recording.Close()
	p.undo(live, snapshot.UndoOptions{Force: true})
	p.expect("the run that was live", p.state(), original)

	prune(snapstore.PruneOptions{Before: time.Now().Add(time.Hour)})
	expectEqual(t, "what is left", p.sh("cd "+p.store+"; find . -type f | sort"), "./format\n./tally\n")
}

func TestRunsPruneTheStoreThemselves(t *testing.T) {
	p := newProject(t)
	old := p.run("echo 1 >a")
	for _, name := range []string{"format", "runs/" + old} {
		p.must(os.Chtimes(p.store+"/"+name, time.Time{}, time.Now().AddDate(0, 0, -15)))
	}
	latest := p.run("echo 2 >a")
	expectEqual(t, "the runs", p.sh("ls "+p.store+"/runs"), latest+"\n")
}
