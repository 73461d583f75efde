package sandbox

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// maxInterpreters is the kernel's bound on scripts that run scripts.
const maxInterpreters = 4

// showCommand makes the program that name stands for visible, with what it
// needs to start. If it is nowhere, the exec says so.
func (l *layout) showCommand(name string) error {
	if p, found := l.lookPath(name, place.isProgram); found {
		return l.showProgram(p, maxInterpreters)
	}
	return nil
}

// lookPath returns the first of the host's files that name could stand for and
// that fits.
func (l *layout) lookPath(name string, fits func(place) bool) (place, bool) {
	dirs := filepath.SplitList(l.path)
	if strings.Contains(name, "/") {
		dirs = []string{"."}
	}
	for _, dir := range dirs {
		if p, err := locate(from(from(l.dir.path, dir), name)); err == nil && fits(p) {
			return p, true
		}
	}
	return place{}, false
}

func (p place) isProgram() bool { return p.isFile() && p.info.Mode()&0o111 != 0 }

// showProgram shows p and its interpreter. What a sandbox could have written
// does not choose what is shown: the caller is told what to add instead.
func (l *layout) showProgram(p place, depth int) error {
	if path, linked := l.untrustedLink(p); linked && l.view.access(p.path) == hidden {
		return l.needs(path, p)
	}
	if l.view.concealed(p.path) {
		return refuse(fmt.Sprintf("the sandbox hides %s", p.path), "add --ro "+l.installation(p).path)
	}
	if l.view.access(p.path) == hidden {
		l.view.show(l.installation(p))
	}
	l.view.addLinks(p)

	name := interpreter(p.path)
	if name == "" || depth == 0 {
		return nil
	}
	first, found := l.lookPath(name, place.isProgram)
	if !found {
		return nil
	}
	if !l.isUntrusted(p.path) {
		return l.showProgram(first, depth-1)
	}
	if _, reached := l.lookPath(name, l.reaches); reached {
		return nil
	}
	return l.needs(p.path, first)
}

// reaches reports whether p is a program that can be reached in the sandbox as
// it was outside.
func (l *layout) reaches(p place) bool {
	return p.isProgram() && l.view.access(p.path) != hidden && !slices.ContainsFunc(p.links, func(step link) bool {
		return l.view.access(step.path) == hidden && l.view[step.path].kind != symlink
	})
}

func (l *layout) needs(who string, p place) error {
	path := l.installation(p).path
	for _, step := range p.links {
		if l.view.access(p.path) != hidden && l.view.access(step.path) == hidden {
			path = step.path
		}
	}
	return refuse(fmt.Sprintf("%s needs %s, which is outside the sandbox", who, path), "add --ro "+path)
}

// installation returns the directory that a program cannot run without, or
// else the program alone.
func (l *layout) installation(p place) place {
	bin := filepath.Dir(p.path)
	prefix := filepath.Dir(bin)
	dir := ""
	if before, _, found := strings.Cut(p.path, "/node_modules/"); found {
		dir = before + "/node_modules"
	} else if filepath.Base(bin) == "bin" && isPrefix(prefix) {
		dir = prefix
	}
	if local, _ := locate(filepath.Join(l.home.path, ".local")); dir == "" || l.tooWide(dir) != "" || dir == local.path {
		return p
	}
	if whole, err := locate(dir); err == nil && whole.isDir() {
		return whole
	}
	return p
}

// isPrefix recognises a Python environment, and an installation of Python,
// Node or Go.
func isPrefix(dir string) bool {
	return slices.ContainsFunc([]string{"pyvenv.cfg", "bin/python3", "include/node", "pkg/tool"}, func(mark string) bool {
		return exists(filepath.Join(dir, mark))
	})
}

// interpreter returns the program that a script's first line names, looking
// through env, or "".
func interpreter(script string) string {
	head, _ := readHead(script, 256)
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

// showLinkedPrograms shows the programs that the links in a read-only bin
// directory lead to, which is how most installers fill ~/.local/bin.
func (l *layout) showLinkedPrograms(rules []rule) {
	for _, r := range rules {
		if r.kind != readOnly || filepath.Base(r.text) != "bin" || l.isUntrusted(r.path) {
			continue
		}
		for _, e := range list(r.path, maxListed) {
			if e.Type() != fs.ModeSymlink {
				continue
			}
			if p, err := locate(filepath.Join(r.path, e.Name())); err == nil && p.isProgram() {
				_ = l.showProgram(p, maxInterpreters) // One that cannot be shown may never be run.
			}
		}
	}
}
