package sandbox_test

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// withOrigin gives a clone a remote that has the branch topic. It also serves as a submodule.
const withOrigin = `git config --global protocol.file.allow always; git branch -M main; git branch topic
	git clone -q --bare . ~/origin.git; git branch -qD topic; git remote add origin ~/origin.git; git fetch -q; git branch -qu origin/main
	`

// quiet requires a run without a warning.
func (b *bench) quiet(o outcome) {
	b.Helper()
	if o.warnings != "" {
		b.Errorf("unexpected warnings: %s", o.warnings)
	}
}

// gitChanges requires exactly these entries in the report, each "action key" or "action path".
func (b *bench) gitChanges(o outcome, want ...string) {
	b.Helper()
	var got []string
	for _, c := range o.report.Git {
		name := c.Key
		if name == "" {
			name = strings.TrimPrefix(c.Path, b.project+"/")
		}
		got = append(got, c.Action+" "+name)
		// A warning names only the first few.
		if c.Action != "kept" && len(got) < 8 {
			contains(b, o.warnings, name)
		}
	}
	if strings.Join(got, ", ") != strings.Join(want, ", ") {
		b.Errorf("the report has %q, want %q; warnings: %s", got, want, o.warnings)
	}
}

// Each script runs once in a sandbox and once without, and must leave the same repository.
func TestADaysGitWorkEndsAsItWouldOutside(t *testing.T) {
	const (
		submodule = `git submodule -q add ~/origin.git lib; git commit -qm lib; `
		state     = `git config --local -l | sort; git for-each-ref --format='%(refname) %(upstream) %(subject)'; git status -s
			git worktree list --porcelain | grep -v ^HEAD; git submodule foreach -q --recursive 'git config --local -l | sort; git status -s'`
	)
	for name, c := range map[string]struct{ before, work string }{
		"tracking":          {work: `git switch -q topic; git switch -qc other --track main; git branch -q --unset-upstream main`},
		"renaming":          {before: `git config branch.main.pushRemote https://example.com/fork`, work: `git branch -m 'trunk.v2"x'; git branch -c copy`},
		"deleting":          {before: `git branch -qt topic origin/topic`, work: `git branch -qD topic; git remote set-branches --add origin 'release/*'`},
		"new submodule":     {work: submodule},
		"submodule update":  {before: submodule + `git submodule -q deinit lib; rm -rf .git/modules`, work: `git submodule -q update --init`},
		"submodule again":   {before: submodule + `git submodule -q deinit lib`, work: `git submodule -q update --init; git -C lib switch -q topic`},
		"submodule moved":   {before: submodule, work: `git mv lib vendored`},
		"submodule removed": {before: submodule, work: `git submodule -q deinit lib; git rm -q lib`},
		"worktree added":    {work: `git worktree add -q .trees/topic; cd .trees/topic; ` + commit},
		"worktree removed":  {before: `git worktree add -q .trees/a; git worktree add -q .trees/b`, work: `git worktree remove .trees/a; git worktree move .trees/b .trees/c`},
		"worktree pruned":   {before: `git worktree add -q ~/gone; rm -r ~/gone`, work: `git worktree prune`},
		"worktree's hooks":  {before: `mkdir ci; echo : >ci/pre-push; git add ci; git commit -qm ci; git config core.hooksPath ci`, work: `git worktree add -q .trees/a`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, control := newClone(t), newClone(t)
			b.host(withOrigin + c.before)
			control.host(withOrigin + c.before + "\n" + c.work)
			b.policy.ReadOnly = []string{"~/origin.git"}
			b.quiet(b.inside(c.work))
			if got, want := strings.ReplaceAll(b.host(state), b.root, ""), strings.ReplaceAll(control.host(state), control.root, ""); got != want {
				t.Errorf("after a sandbox:\n%s\nwithout one:\n%s", got, want)
			}
		})
	}
}

func TestOtherSettingsAreNamedAndDropped(t *testing.T) {
	b := newClone(t)
	b.host(withOrigin + `echo '# a comment' >>.git/config; git init -q --bare mine; cp .git/config ~/before`)
	b.gitChanges(b.inside(`git config core.pager less; test "$(git config core.pager)" = less
		git config branch.a.remote ./mine; git config branch.a.merge refs/heads/a; git config branch.main.mergeOptions '-s x'
		git remote add fork https://example.com/fork; git config --add remote.origin.fetch +refs/heads/x:refs/heads/main
		git config submodule.a.update '!id'; git config submodule.a.url "$PWD/mine"; git config submodule.b.url 'ext::id'
		git config core.worktree "$HOME"`),
		"dropped branch.a.merge", "dropped branch.a.remote", "dropped branch.main.mergeoptions", "dropped core.pager", "dropped core.worktree",
		"dropped remote.fork.fetch", "dropped remote.fork.url", "dropped remote.origin.fetch",
		"dropped submodule.a.update", "dropped submodule.a.url", "dropped submodule.b.url")
	b.host(`cmp .git/config ~/before`)
}

func TestTheUsersOwnChangesDuringTheRunStay(t *testing.T) {
	b := newClone(t)
	b.host(withOrigin + `echo '# a comment' >>.git/config`)
	b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) {
		b.host(`printf '[branch "main"]\n\tdescription = host\n[tool]\n\toption = 1' >>.git/config`)
	}
	b.gitChanges(b.inside(`git config branch.main.description sandbox; git config branch.main.merge refs/heads/topic`),
		"dropped branch.main.description", "kept branch.main.merge")
	contains(t, b.host(`git config -l; cat .git/config`), "description=host", "tool.option=1", "merge=refs/heads/topic", "# a comment")
}

// Each script plants something that makes git create the file ~/ran, as the control shows.
func TestWhatIsPlantedIsDisabled(t *testing.T) {
	const (
		tools = `hook() { mkdir -p "${1%/*}"; printf '#!/bin/sh\ntouch ~/ran\n' >"$1"; chmod +x "$1"; }
			watcher() { git config --file "$1" core.fsmonitor 'touch ~/ran; false'; }
			nested() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m one; }
			`
		submodule = `git submodule -q add ~/origin.git lib; `
		save      = `git commit -q --allow-empty -m more`
	)
	for name, c := range map[string]struct{ before, meanwhile, plant, use, want string }{
		"commondir":       {plant: `git clone -q --bare . mine; hook mine/hooks/pre-commit; echo ../mine >.git/commondir`, use: save, want: ".git/commondir"},
		"closed .git":     {plant: `git clone -q --bare . mine; hook mine/hooks/pre-commit; echo ../mine >.git/commondir; chmod 500 .git`, use: `chmod 700 .git; ` + save, want: ".git/commondir"},
		"absent hooks":    {before: `rm -r .git/hooks`, plant: `hook .git/hooks/pre-commit`, use: save, want: ".git/hooks/pre-commit"},
		"link for hooks":  {before: `git config core.hooksPath a/b`, plant: `hook c/b/pre-commit; ln -s c a`, use: save, want: "a"},
		"absent script":   {before: `ln -s ../../tools/check .git/hooks/pre-commit`, plant: `hook tools/check`, use: save, want: "tools/check"},
		"absent include":  {before: `git config include.path ../team.conf`, plant: `watcher team.conf`, want: "core.fsmonitor"},
		"config.worktree": {before: `git config extensions.worktreeConfig true`, plant: `watcher .git/config.worktree`, want: "core.fsmonitor"},
		"replaced config": {meanwhile: `git config tool.option 1`, plant: `watcher .git/config`, use: `git config tool.option; git status`, want: "core.fsmonitor"},
		"alias":           {meanwhile: `git config tool.option 1`, plant: `git config alias.up "rebase -q --root -x 'touch ~/ran'"`, use: `git up || true`, want: "alias.up"},
		"half a remote":   {before: `rm -rf .git`, plant: `nested .; git init -q --bare r; hook r/hooks/pre-receive; git config remote.r.url ./r; git config --add remote.r.url "$(realpath ~/origin.git)"; git branch -M main; git config branch.main.remote r`, use: `git -c push.default=current push -q || true`, want: "branch.main.remote"},
		"new repository":  {before: `rm -rf .git`, plant: `git init -q; watcher .git/config`, want: "core.fsmonitor"},
		"bare repository": {plant: `cp -r .git/objects .git/refs .; mv .git/HEAD .; git config --file config core.editor 'touch ~/ran'`, use: `git config -e || true`, want: "core.editor"},
		"new submodule":   {plant: submodule + `watcher .git/modules/lib/config`, want: "core.fsmonitor"},
		"closed modules":  {plant: submodule + `hook .git/modules/lib/hooks/pre-commit; chmod 0 .git/modules`, use: `chmod 700 .git/modules; cd lib; ` + save, want: ".git/modules/lib/hooks/pre-commit"},
		"idle submodule":  {plant: submodule + `git commit -qm lib; git submodule -q deinit lib; hook .git/modules/lib/hooks/post-checkout`, use: `git submodule update --init`, want: ".git/modules/lib/hooks/post-checkout"},
		"bare gitlink":    {plant: `nested deep/er; git add deep/er 2>&1; git update-index --index-version 4; watcher deep/er/.git/config`, want: "core.fsmonitor"},
		"split index":     {plant: `nested sub; git add sub 2>&1; git update-index --split-index; watcher sub/.git/config`, want: "core.fsmonitor"},
		"redirected":      {before: submodule, plant: `cp -rL .git/modules/lib mine; git config -f mine/config --unset core.worktree; watcher mine/config; echo gitdir: ../mine >lib/.git`, want: "core.fsmonitor"},
		"other worktree":  {before: `git worktree add -q tree`, plant: `git clone -q --bare . mine; hook mine/hooks/pre-commit; echo "$PWD/mine" >.git/worktrees/tree/commondir`, use: `cd tree; ` + save, want: ".git/worktrees/tree/commondir"},
		"worktree's hook": {before: `mkdir ci; git config core.hooksPath ci`, plant: `git worktree add -q tree; hook tree/ci/pre-commit`, use: `cd tree; ` + save, want: "tree/ci/pre-commit"},
		"rebase":          {plant: `GIT_SEQUENCE_EDITOR='sed -i -e "1a break" -e "1a exec touch ~/ran"' git rebase -qi --root`, use: `git rebase --continue`, want: ".git/rebase-merge/git-rebase-todo"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			use := c.use
			if use == "" {
				use = "git status"
			}
			b, control := newClone(t), newClone(t)
			control.host(withOrigin + c.before + "\n" + c.meanwhile + "\n" + tools + c.plant)
			control.host(use + `; test -e ~/ran`)
			b.host(withOrigin + c.before)
			b.policy.ReadOnly = []string{"~/origin.git"}
			b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) { b.host(c.meanwhile) }
			o := b.inside(tools + c.plant)
			o.report.Git = o.report.Git[:min(len(o.report.Git), 1)]
			b.gitChanges(o, "disabled "+c.want)
			b.host(`test -n "$(find . -name '*.disabled')"; ` + use + `; no test -e ~/ran`)
		})
	}
}

func TestASubmodulesOwnHooksAreProtected(t *testing.T) {
	b := newClone(t)
	b.host(withOrigin + `git submodule -q add ~/origin.git lib; mkdir lib/ci; git -C lib config core.hooksPath ci
		git clone -q . embedded; git add embedded 2>&1; touch embedded/.git/hooks/pre-push; git -C embedded config core.pager less`)
	b.quiet(b.inside(`no put lib/ci/pre-commit; no put embedded/.git/hooks/pre-commit; no rm embedded/.git/config`))
}

func TestAWorktreeThatVanishesIsNamed(t *testing.T) {
	b := newClone(t)
	b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) { b.host(`git worktree add -q ../users`) }
	b.gitChanges(b.inside(`git worktree add -q ../feature; cd ../feature; `+commit), "lost "+b.home+"/src/feature")
	contains(t, b.host(`git worktree prune; git log -1 --format=%s feature`), "two")
}

func TestUnreadableConfigurationIsRefused(t *testing.T) {
	for _, damage := range []string{`echo '[user' >~/.gitconfig`, `echo '[user' >~/.more`, `echo '[core' >>.git/config`, `rm -rf .git; echo '[user' >~/.more`} {
		b := newClone(t)
		b.host(damage)
		b.refused("cannot read git's configuration", "bad config line")
	}
}

func TestTheUsersRulesDecideWhatIsCommitted(t *testing.T) {
	const (
		ignored  = `test -z "$(git ls-files .env)"`
		filter   = `git config --global filter.pack.clean base64; `
		filtered = `test "$(git show HEAD:data.bin)" = "$(base64 data.bin)"`
	)
	for name, c := range map[string]struct{ before, check string }{
		"default ignore file": {`mkdir -p ~/.config/git; echo .env >~/.config/git/ignore`, ignored},
		"linked ignore file":  {`mkdir -p ~/dotfiles/git; ln -s dotfiles ~/.config; echo .env >~/.config/git/ignore`, ignored},
		"core.excludesFile":   {`printf '\357\273\277.env\r\n' >~/ignored; git config --global core.excludesFile '~/ignored'`, ignored},
		"filter":              {filter + `echo '*.bin filter=pack' >.gitattributes`, filtered},
		"global attributes":   {filter + `echo '*.bin filter=pack' >~/attributes; git config --global core.attributesFile '~/attributes'`, filtered},
		"line ends":           {`git config --global core.autocrlf input`, `test "$(git cat-file -s HEAD:data.bin)" = 4`},
		"included identity":   {`git config -f ~/work user.email b@example.com; git config include.path '~/work'`, `test "$(git log -1 --format=%ae)" = b@example.com`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newClone(t)
			b.host(c.before + `; echo TOKEN=abc >.env; printf 'raw\r\n' >data.bin`)
			b.quiet(b.inside(`git add -A; git commit -qm work; rm data.bin; git checkout -q data.bin; no git config http.extraHeader`))
			b.host(`printf 'raw\r\n' >data.bin; ` + c.check)
		})
	}
}

func TestAFilterThatTheSandboxLacksStopsTheCommit(t *testing.T) {
	for _, scope := range []string{"--global", "--local"} {
		b := newClone(t)
		b.host(`ln -s /usr/bin/base64 ~/pack; git config ` + scope + ` filter.pack.clean ~/pack; echo '*.bin filter=pack' >.gitattributes; echo raw >data.bin`)
		contains(t, b.inside(`if git add data.bin; then exit 1; fi`).output, "filter")
	}
}

func TestAFilterOfAnotherRepositoryIsRequiredToo(t *testing.T) {
	for dir, before := range map[string]string{"lib": withOrigin + `git submodule -q add ~/origin.git lib`, "../other": `git init -q ../other`} {
		b := newClone(t)
		b.host(before + `; cd ` + dir + `; ln -s /usr/bin/base64 ~/pack; git config filter.pack.clean ~/pack; echo '*.bin filter=pack' >.gitattributes; echo raw >data.bin`)
		if dir != "lib" {
			b.policy.Writable = []string{dir}
		}
		contains(t, b.inside(`cd `+dir+`; if git add data.bin; then exit 1; fi`).output, "filter")
	}
}

func TestACommitThatDiffersFromTheUsersIsNamed(t *testing.T) {
	for want, before := range map[string]string{
		"not signed":        `git config --global commit.gpgSign true`,
		"without the hooks": `mkdir ~/hooks; git config --global core.hooksPath '~/hooks'`,
		// The project may not choose what the sandbox sees.
		"without git's ignore file": `git config core.excludesFile ~/.ssh/id`,
	} {
		b := newClone(t)
		b.host(before)
		b.quiet(b.inside(`git status; no test -e ~/.ssh/id`))
		contains(t, b.inside(commit).warnings, want)
	}
}

func TestAHiddenTrackedFileIsNotCommittedEmpty(t *testing.T) {
	b := newClone(t)
	b.host(`mkdir keys; echo abc | tee 'se[cr]et "s".yml' keys/a >/dev/null; git add -A; git commit -qm secrets; touch .env`)
	b.policy = sandbox.Policy{Hidden: []string{`se[cr]et "s".yml`, ".env"}}
	o := b.inside(commit)
	if contains(t, o.warnings, "git tracks", `se[cr]et`); strings.Contains(o.warnings, ".env") {
		t.Errorf("%q names an untracked file", o.warnings)
	}
	b.host(`test "$(git show --name-only --format=)" = file; test "$(git status -s)" = '?? .env'`)
	b.host(`echo 'a filter=crypt' >keys/.gitattributes`)
	b.policy = sandbox.Policy{Hidden: []string{"keys/a"}}
	contains(t, b.inside(`true`).warnings, "keys/a", "would record it as empty")
	b.policy = sandbox.Policy{Tmpfs: []string{"keys"}}
	contains(t, b.inside(`true`).warnings, "keys", "as deleted")
}
