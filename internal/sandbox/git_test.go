package sandbox_test

import (
	"testing"

	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// newClone is a bench whose project has one commit.
func newClone(t *testing.T) *bench {
	b := newBench(t)
	b.host(`git config --global user.name 'A "Quoted" Name'; git config --global include.path .more
		git config --file ~/.more user.email a@example.com; git config --global http.extraHeader 'Authorization: dummy'
		git init -q; echo one >file; git add .; git commit -qm one`)
	return b
}

const commit = `echo more >>file; git commit -qam two; `

func TestCommitsInAClone(t *testing.T) {
	b := newClone(t)
	b.changed(b.inside(commit + `git switch -qc topic; git gc -q; no git config http.extraHeader; git config --global alias.s status
		no rm .git/config; no put .git/hooks/pre-commit; no mv .git/hooks .git/aside; no mv .git aside`))
	contains(t, b.host(`git log -1 --format='%s %an %ae' topic`), `two A "Quoted" Name a@example.com`)
}

func TestCommitsFromASubdirectory(t *testing.T) {
	b := newClone(t)
	b.host(`mkdir sub`)
	b.request.Dir += "/sub"
	b.changed(b.inside(`put new; git add new; git commit -qam two; no put ../file; no rm ../.git/config`))
	contains(t, b.host(`git ls-tree -r --name-only HEAD`), "file\nsub/new\n")
}

func TestARepositoryInHomeIsNotShown(t *testing.T) {
	b := newBench(t)
	b.host(`git init -q ~`)
	b.inside(`no test -e ~/.git; no test -e ~/.ssh`)
}

func TestCommitsInAWorktree(t *testing.T) {
	b := newClone(t)
	b.host(`git worktree add -q ../mine; git worktree add -q ../sibling`)
	b.request.Dir = b.project + "/../mine"
	b.changed(b.inside(commit + `test -z "$(git worktree prune -v 2>&1)"; git gc -q; common=$(git rev-parse --git-common-dir)
		no test -e "$common/../file"; no test -e ../sibling/file; no put .git; no rm .git
		no rm "$common/config"; for path in hooks/pre-commit worktrees/mine/commondir worktrees/mine/gitdir worktrees/sibling/commondir; do no put "$common/$path"; done
		no mv "$common/worktrees/mine" "$common/worktrees/aside"`))
	contains(t, b.host(`git log -1 --format=%s mine; git -C ../sibling status -sb`), "two\n## sibling")
}

func TestManyWorktreesAreProtectedWhole(t *testing.T) {
	b := newClone(t)
	b.host(`for n in $(seq 66); do git worktree add -q ../tree$n; done`)
	b.request.Dir = b.project + "/../tree1"
	b.inside(commit + `git worktree prune 2>/dev/null || true; no put "$(git rev-parse --git-dir)/commondir"`)
	b.host(`test "$(git worktree list | wc -l)" = 67; git -C ../tree66 status`)
}

func TestSubmodules(t *testing.T) {
	b := newClone(t)
	b.host(`git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library deps/lib`)
	b.changed(b.inside(`no rm .git/modules/deps/lib/config; no put .git/modules/deps/lib/hooks/pre-commit; cd deps/lib; ` + commit))
	b.request.Dir += "/deps/lib"
	b.changed(b.inside(commit + `no put .git; no test -e ../../file`))
}

func TestClutterCannotHideASubmodule(t *testing.T) {
	b := newClone(t)
	b.host(`git clone -q . ../library; for n in 1 2 3 4 5 6; do git -c protocol.file.allow=always submodule -q add ../library lib$n; done`)
	b.inside(`cd .git/modules; seq 3000 | xargs touch`)
	b.inside(`for n in 1 2 3 4 5 6; do no put .git/modules/lib$n/config; done`)
}

func TestGitReadOnly(t *testing.T) {
	b := newClone(t)
	b.host(`git worktree add -q ../mine`)
	for _, b.request.Dir = range []string{b.project, b.project + "/../mine"} {
		b.policy = sandbox.Policy{Git: sandbox.GitReadOnly}
		b.inside(`put file; git log >/dev/null; no git commit -qam two; no git branch new; no mv .git aside`)
		b.policy = sandbox.Policy{ReadOnly: []string{"."}}
		b.inside(`no put file; git log >/dev/null; no git branch new`)
	}
}

func TestHooksAndConfigurationInTheWorkTreeAreProtected(t *testing.T) {
	b := newClone(t)
	b.host(`mkdir tools hooks; touch tools/check team.conf; ln -s ../../tools/check .git/hooks/pre-push
		git config core.hooksPath hooks; git config include.path ../team.conf; git config --add include.path ../absent.conf`)
	b.changed(b.inside(`no put hooks/pre-commit; no put tools/check; no mv tools aside; no put team.conf; put tools/other; put absent.conf`),
		"created absent.conf")
}

func TestWhatAMountCannotGuardIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		before, meanwhile, script string
		want                      []string
	}{
		"commondir":        {script: `echo ../mine >.git/commondir`, want: []string{"created .git/commondir"}},
		"behind commondir": {before: `git init -q --bare mine; echo ../mine >.git/commondir`, script: `no put .git/hooks/x; no put mine/hooks/x`},
		"missing hooks":    {before: `rm -r .git/hooks`, script: `mkdir .git/hooks; put .git/hooks/pre-commit`, want: []string{"created .git/hooks", "created .git/hooks/pre-commit"}},
		"replaced":         {meanwhile: `git config core.pager less`, script: `put .git/config`, want: []string{"modified .git/config"}},
		"new":              {before: `rm -rf .git`, script: `git init -q`, want: []string{"created .git"}},
		"bare":             {script: `mv .git/HEAD HEAD`, want: []string{"created HEAD"}},
		"linked hooks":     {before: `mv .git/hooks hooks; ln -s ../hooks .git/hooks`, script: `no put hooks/x; no rm .git/hooks`},
		"linked .git":      {before: `mv .git real; ln -s real .git`, script: commit + `no put .git/hooks/x; no rm .git; no mv .git aside`},
	} {
		t.Run(name, func(t *testing.T) {
			b := newClone(t)
			b.host(c.before)
			b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) { b.host(c.meanwhile) }
			b.changed(b.inside(c.script), c.want...)
		})
	}
}

func TestTheProjectsGitFilesNeverWidenTheSandbox(t *testing.T) {
	for name, plant := range map[string]string{
		"file":              `echo "gitdir: $HOME/other/.git" >.git`,
		"link":              `ln -s ~/other/.git .git`,
		"another's":         `echo "gitdir: $HOME/other/.git/worktrees/tree" >.git`,
		"link to another's": `ln -s ~/tree/.git .git`,
		"commondir":         `git init -q; echo ~/other/.git >.git/commondir`,
		"forged pointer":    `mkdir fake; echo "gitdir: fake" >.git; echo "$PWD/.git" >fake/gitdir; echo ~/other/.git >fake/commondir`,
		"hooks":             `git init -q; rm -r .git/hooks; ln -s ~/.ssh .git/hooks; git config core.hooksPath ~/other/.git`,
		"FIFO":              `mkfifo .git`,
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.host(`git init -q ~/other; cd ~/other; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one; git worktree add -q ~/tree`)
			b.inside(plant)
			b.inside(`no test -e ~/other; no test -e ~/.ssh; no test -e ~/tree`)
		})
	}
}

func TestASeparateGitDirectoryMustBeNamed(t *testing.T) {
	b := newClone(t)
	b.host(`git init -q --separate-git-dir ~/apart`)
	contains(t, b.inside(`no git status`).warnings, "does not point back", "--rw")
	b.policy.Writable = []string{"~/apart"}
	if o := b.inside(commit + `no rm ~/apart/config`); o.warnings != "" {
		t.Error(o.warnings)
	}
}

func TestOtherWritableRepositoriesAreProtected(t *testing.T) {
	b := newClone(t)
	b.host(`git clone -q . ../library`)
	b.policy.Writable = []string{"../library"}
	b.inside(`cd ../library; ` + commit + `no put .git/hooks/pre-commit`)
}

// The first sandbox changes no protected path, so nothing is reported.
func TestOneSandboxCannotLiftTheNextOnesGuards(t *testing.T) {
	const module = `git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library deps/lib`
	for name, c := range map[string]struct{ before, first, guarded string }{
		"no HEAD":           {`mkdir hooks; git config core.hooksPath hooks`, `mv .git/HEAD .git/aside`, "hooks"},
		"module's HEAD":     {module, `rm .git/modules/deps/lib/HEAD`, ".git/modules/deps/lib/hooks"},
		"overridden hooks":  {`mkdir hooks; git config core.hooksPath hooks; git config --add core.hooksPath other`, ``, "hooks"},
		"parent as module":  {module, `touch .git/modules/deps/config`, ".git/modules/deps/lib/hooks"},
		"modules as module": {module, `cd .git/modules; mkdir objects refs; touch HEAD config`, ".git/modules/deps/lib/hooks"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newClone(t)
			b.host(c.before)
			b.changed(b.inside(c.first))
			b.inside(`no mv ` + c.guarded + ` aside`)
		})
	}
}

func TestADirectoryThatCannotBeListedIsRefused(t *testing.T) {
	testhost.Need(t, testhost.User)
	for _, dir := range []string{".git/worktrees", ".git/modules"} {
		b := newClone(t)
		b.host(`mkdir -m 300 ` + dir)
		b.refused("cannot protect", dir, "permissions")
		b.host(`rmdir ` + dir)
	}
}

func TestHuskyCanInstallItselfAndChangesNothing(t *testing.T) {
	b := newClone(t)
	b.host(`mkdir -p .husky/_; git config core.hooksPath .husky/_
		printf '#!/bin/sh\ntouch hook-ran\n' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit`)
	b.quiet(b.inside(commit + `test -e hook-ran; git config core.hooksPath .husky/_; put .husky/_/pre-commit; no put .husky/pre-commit`))
	b.host(`no grep planted .husky/_/pre-commit`)
}
