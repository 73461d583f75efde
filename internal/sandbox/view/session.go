package view

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// addSessionFiles makes up for the files in home that the command's variables rely on.
func (b *Builder) addSessionFiles() {
	b.showTimeZone()
	if b.View[b.Home.Path].Kind == Tmpfs {
		b.addLoginPath()
		b.addTerminalDescription()
	}
}

// addToHome adds a file to the sandbox's own home directory, unless the view has another there.
func (b *Builder) addToHome(name string, e Entry) {
	e.Path, e.IsFile = filepath.Join(b.Home.Path, name), true
	for dir := e.Path; dir != b.Home.Path; dir = filepath.Dir(dir) {
		if _, taken := b.View[dir]; taken {
			return
		}
	}
	b.View.Add(e)
}

// addLoginPath keeps the command's PATH in a login shell, where /etc/profile resets it. The
// user's own ~/.profile would have restored it, but may hold secrets.
func (b *Builder) addLoginPath() {
	standard := []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/games", "/usr/games"}
	needed := slices.ContainsFunc(filepath.SplitList(b.caller.SearchPath), func(dir string) bool {
		if slices.Contains(standard, dir) {
			return false
		}
		p, _ := b.Files.Resolve(hostfs.Abs(b.Dir.Path, dir))
		return b.View.Access(p.Path) != Hidden || b.View.hasBelow(p.Path)
	})
	if needed {
		quoted := "'" + strings.ReplaceAll(b.caller.SearchPath, "'", `'\''`) + "'"
		b.addToHome(".profile", Entry{Kind: OwnFile, Source: "export PATH=" + quoted + "${PATH:+:$PATH}\n"})
	}
}

// addTerminalDescription puts the description of $TERM in ~/.terminfo, if the user has one that
// the system lacks. Newer terminals bring their own.
func (b *Builder) addTerminalDescription() {
	term := lookup(b.caller.Environ, "TERM")
	if term == "" || term[0] == '.' || strings.Contains(term, "/") {
		return
	}
	dirs := append([]string{lookup(b.caller.Environ, "TERMINFO"), b.Home.Path + "/.terminfo"}, filepath.SplitList(lookup(b.caller.Environ, "TERMINFO_DIRS"))...)
	for _, dir := range dirs {
		// The subdirectory is named for the first letter, or for its code.
		for _, initial := range []string{term[:1], fmt.Sprintf("%02x", term[0])} {
			if p, ok := b.sessionFile(dir+"/"+initial+"/"+term, "\x1a\x01", "\x1e\x02"); ok && dir != "" {
				b.addToHome(filepath.Join(".terminfo", term[:1], term), Entry{Kind: ReadOnly, Source: p.Path})
				return
			}
		}
	}
}

// showTimeZone shows the file that $TZ names, if it names one.
func (b *Builder) showTimeZone() {
	if p, ok := b.sessionFile(strings.TrimPrefix(lookup(b.caller.Environ, "TZ"), ":"), "TZif"); ok && b.policy.Rootfs == "" {
		b.View.Show(p)
	}
}

// sessionFile reports whether path may be shown unasked: the policy does not conceal it, no
// sandbox chose it, and it begins with one of the magic numbers of a harmless format.
func (b *Builder) sessionFile(path string, magics ...string) (hostfs.Resolved, bool) {
	if !filepath.IsAbs(path) {
		return hostfs.Resolved{}, false
	}
	p, err := b.Files.Resolve(path)
	if _, planted := b.UntrustedSymlink(p); err != nil || planted || !p.IsFile() || b.View.IsConcealed(p.Path) {
		return p, false
	}
	head, _ := b.Files.ReadHead(p.Path, int64(len(magics[0])))
	return p, slices.Contains(magics, string(head))
}
