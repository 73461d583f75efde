package gitconfig

import "strings"

// preferences name no program and no file, and hold no secret.
const preferences = `user.name user.email user.useconfigonly author.name author.email committer.name committer.email
	core.autocrlf core.eol core.safecrlf core.checkroundtripencoding core.whitespace core.ignorecase core.filemode
	core.symlinks core.precomposeunicode core.quotepath core.abbrev core.commentchar core.logallrefupdates
	advice color column i18n rerere status init.defaultbranch apply.whitespace commit.cleanup commit.verbose
	branch.autosetupmerge branch.autosetuprebase branch.sort tag.sort log.date diff.algorithm diff.renames
	pull.rebase pull.ff push.default push.autosetupremote push.followtags fetch.prune submodule.recurse
	merge.conflictstyle merge.ff merge.renormalize rebase.autosquash rebase.autostash rebase.updaterefs
	gc.auto gc.pruneexpire gc.reflogexpire gc.reflogexpireunreachable maintenance.auto lfs.fetchinclude lfs.fetchexclude`

// repositoryFacts say how a repository is stored, and what it fetches.
const repositoryFacts = `core.repositoryformatversion core.bare core.sparsecheckout core.sparsecheckoutcone index.sparse
	extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees
	remote.*.fetch remote.*.tagopt remote.*.promisor remote.*.partialclonefilter lfs.repositoryformatversion lfs.*.access`

// programs name a program, or a place from which git would take one or write to.
const programs = `core.fsmonitor core.hookspath core.sshcommand core.pager core.editor core.askpass core.gitproxy
	core.alternaterefscommand core.worktree include includeif hook pager filter credential protocol url gpg
	diff.external diff.*.command diff.*.textconv merge.*.driver difftool mergetool guitool browser man instaweb
	interactive.difffilter sequence.editor sendemail imap.tunnel tar trailer init.templatedir gc.recentobjectshook
	uploadpack.packobjectshook remote.*.uploadpack remote.*.receivepack remote.*.vcs submodule.*.update
	pull.twohead pull.octopus branch.*.mergeoptions extensions.partialclone lfs.*.path lfs.*.clean lfs.*.smudge`

// IsPreference reports whether s is harmless both to show to a sandbox and to take from one.
func (s Setting) IsPreference() bool {
	// An alias that begins with "!" is a script, and one that begins with an option can set anything.
	return s.Is(preferences) || s.Is("alias") && s.isPlainAlias()
}

func (s Setting) isPlainAlias() bool {
	return s.Value != "" && 'a' <= s.Value[0] && s.Value[0] <= 'z'
}

// IsRepositoryFact reports whether s is of the kind that git itself writes into a new
// repository, and is harmless with any value.
func (s Setting) IsRepositoryFact() bool { return s.Is(repositoryFacts) }

// CanRunProgram reports whether s is known to make git run a program. Settings that name
// a remote repository are not counted: see [Setting.NamesRepository].
func (s Setting) CanRunProgram() bool {
	// An alias's arguments can name one, as those of "rebase -x" do.
	return s.Is(programs) || s.Is("alias") && (!s.isPlainAlias() || len(strings.Fields(s.Value)) > 1)
}

// NamesRepository reports whether the value can be another repository's path. Git runs that
// repository's hooks when it pushes there.
func (s Setting) NamesRepository() bool {
	return s.Is("remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote branch.*.pushremote submodule.*.url")
}

// IsNetworkURL reports whether git reaches url over the network, by one of its own protocols.
func IsNetworkURL(url string) bool {
	if strings.HasPrefix(url, "-") || strings.ContainsAny(url, "\r\n") {
		return false
	}
	before, after, found := strings.Cut(url, ":")
	if strings.HasPrefix(after, "//") {
		return before == "https" || before == "http" || before == "ssh" || before == "git"
	}
	// This leaves ssh's form, host:path. Two colons would name a helper program.
	return found && before != "" && !strings.Contains(before, "/") && !strings.HasPrefix(after, ":")
}
