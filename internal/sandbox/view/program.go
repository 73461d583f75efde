package view

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxInterpreters is the kernel's bound on scripts that run scripts.
const maxInterpreters = 4

// maxPrograms bounds the entries that are read from one bin directory.
const maxPrograms = 500

// showCommand makes the program that name stands for visible, with what it
// needs to start. A missing program is left for the exec to report.
func (b *Builder) showCommand(name string) error {
	if p, found := b.lookPath(name, isProgram); found {
		return b.showProgram(p, maxInterpreters)
	}
	return nil
}

// lookPath returns the first of the host's files that name could stand for and
// that accept agrees to.
func (b *Builder) lookPath(name string, accept func(hostfs.Resolved) bool) (hostfs.Resolved, bool) {
	dirs := filepath.SplitList(b.caller.SearchPath)
	if strings.Contains(name, "/") {
		dirs = []string{"."}
	}
	for _, dir := range dirs {
		if p, err := b.Files.Resolve(hostfs.Abs(hostfs.Abs(b.Dir.Path, dir), name)); err == nil && accept(p) {
			return p, true
		}
	}
	return hostfs.Resolved{}, false
}

func isProgram(p hostfs.Resolved) bool { return p.IsFile() && p.Info.Mode()&0o111 != 0 }

// showProgram shows p and its interpreter. A script or a symbolic link that a
// sandbox could have written must not decide what is shown, so in that case the
// refusal tells the caller what to add.
func (b *Builder) showProgram(p hostfs.Resolved, depth int) error {
	if path, linked := b.UntrustedSymlink(p); linked && b.View.Access(p.Path) == Hidden {
		return b.refuseHidden(path, p)
	}
	if b.View.IsConcealed(p.Path) {
		return fault.New(report.CodeInvalid, fault.Command, "the sandbox hides "+p.Path, "add "+fault.ReadOnly.ToPaste(b.installation(p).Path))
	}
	if b.View.Access(p.Path) == Hidden {
		b.View.Show(b.installation(p))
	}
	b.View.AddSymlinks(p)

	name := b.interpreter(p.Path)
	if name == "" || depth == 0 {
		return nil
	}
	first, found := b.lookPath(name, isProgram)
	if !found {
		return nil
	}
	if !b.isUntrusted(p.Path) {
		return b.showProgram(first, depth-1)
	}
	if _, reached := b.lookPath(name, b.isRunnable); reached {
		return nil
	}
	return b.refuseHidden(p.Path, first)
}

// isRunnable reports whether p is a program that can be reached in the sandbox as
// it was outside.
func (b *Builder) isRunnable(p hostfs.Resolved) bool {
	return isProgram(p) && b.View.Access(p.Path) != Hidden && !slices.ContainsFunc(p.Symlinks, func(symlink hostfs.Symlink) bool {
		return b.View.Access(symlink.Path) == Hidden && b.View[symlink.Path].Kind != Symlink
	})
}

// refuseHidden says that who needs the program p, and what to show for that.
func (b *Builder) refuseHidden(who string, p hostfs.Resolved) error {
	path := b.installation(p).Path
	for _, symlink := range p.Symlinks {
		if b.View.Access(p.Path) != Hidden && b.View.Access(symlink.Path) == Hidden {
			path = symlink.Path
		}
	}
	return fault.New(report.CodeUnsafe, fault.Command, fmt.Sprintf("%s needs %s, which is outside the sandbox", who, path), "add "+fault.ReadOnly.ToPaste(path))
}

// installation returns the directory that a program cannot run without, or
// else the program alone.
func (b *Builder) installation(p hostfs.Resolved) hostfs.Resolved {
	bin := filepath.Dir(p.Path)
	prefix := filepath.Dir(bin)
	dir := ""
	if before, _, found := strings.Cut(p.Path, "/node_modules/"); found {
		dir = before + "/node_modules"
	} else if filepath.Base(bin) == "bin" && b.isInstallation(prefix) {
		dir = prefix
	}
	if local, _ := b.Files.Resolve(filepath.Join(b.Home.Path, ".local")); dir == "" || b.WhyTooWide(dir) != "" || dir == local.Path {
		return p
	}
	if whole, err := b.Files.Resolve(dir); err == nil && whole.IsDir() {
		return whole
	}
	return p
}

// isInstallation recognises a Python environment, and an installation of Python,
// Node or Go.
func (b *Builder) isInstallation(dir string) bool {
	return slices.ContainsFunc([]string{"pyvenv.cfg", "bin/python3", "include/node", "pkg/tool"}, func(mark string) bool {
		return b.Files.Exists(filepath.Join(dir, mark))
	})
}

// interpreter returns the program that a script's first line names, looking
// through env, or "".
func (b *Builder) interpreter(script string) string {
	head, _ := b.Files.ReadHead(script, 256)
	return parseShebang(string(head))
}

func parseShebang(head string) string {
	line, _, _ := strings.Cut(head, "\n")
	line, ok := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !ok || len(words) == 0 {
		return ""
	}
	if filepath.Base(words[0]) != "env" {
		return words[0]
	}
	for _, word := range words[1:] {
		if word[0] != '-' && !strings.Contains(word, "=") {
			return word
		}
	}
	return ""
}

// showSymlinkedPrograms shows the programs that the links in a read-only bin
// directory lead to, which is how most installers fill ~/.local/bin.
func (b *Builder) showSymlinkedPrograms() {
	for _, r := range b.rules {
		if r.Kind != ReadOnly || filepath.Base(r.text) != "bin" || b.isUntrusted(r.Path) {
			continue
		}
		for _, e := range b.Files.List(r.Path, maxPrograms) {
			if e.Type() != fs.ModeSymlink {
				continue
			}
			if p, err := b.Files.Resolve(filepath.Join(r.Path, e.Name())); err == nil && isProgram(p) {
				_ = b.showProgram(p, maxInterpreters) // The command may never run this one, so a failure is no refusal.
			}
		}
	}
}
