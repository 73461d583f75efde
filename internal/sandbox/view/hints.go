package view

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

const (
	// maxHints keeps the hints from burying the command's own message.
	maxHints = 3
	// maxWords bounds the words of a command line, and the project's entries, that are looked up.
	maxWords = 500
	// statusNotFound is a shell's exit status for a command that it could not find.
	statusNotFound = 127
)

// Hints returns the ways in which the view may have made a command fail. They are guesses from
// the command's arguments, variables and project: nothing sees the system call that failed.
func (b *Builder) Hints(args, env []string, status int) []string {
	h := hinter{Builder: b}
	if _, otherRoot := b.View["/"]; !otherRoot {
		h.checkWords(args)
		h.checkVariables(env)
		h.checkEnvironments()
		if status == statusNotFound && len(h.hints) == 0 {
			h.checkSearchPath()
		}
	}
	for _, r := range b.rules {
		if r.Kind == Writable && r.IsFile() && b.View[r.Path].fromPolicy {
			h.hints = append(h.hints, fmt.Sprintf("%s can be written but not replaced, which is how most programs save; if the command failed on that, give its directory to %s or %s",
				r, fault.Writable, fault.State))
		}
	}
	return h.hints[:min(len(h.hints), maxHints)]
}

type hinter struct {
	*Builder
	hints []string
	// named are the paths that have a hint already.
	named []string
}

// lacks reports whether the host has p, and the sandbox lacks it although the policy does not ask for that.
func (h *hinter) lacks(p hostfs.Resolved) bool {
	concealed := slices.ContainsFunc(h.rules, func(r rule) bool { return !r.Kind.IsBind() && hostfs.Within(p.Path, r.Path) })
	if p.Info == nil || concealed || h.View.hasBelow(p.Path) || h.View.isPrivate(p.Path) {
		return false
	}
	if kind := h.View.Covering(p.Path).Kind; kind == Proc || kind == Dev || kind == Cgroup || kind == Hidden {
		return false
	}
	return h.firstHidden(p) != ""
}

// firstHidden returns p's path if the sandbox lacks that, or else a link on the way that it lacks, or "".
func (h *hinter) firstHidden(p hostfs.Resolved) string {
	if h.View.Access(p.Path) == Hidden {
		return p.Path
	}
	for _, symlink := range p.Symlinks {
		if h.View.Access(symlink.Path) == Hidden && h.View[symlink.Path].Kind != Symlink && !hostfs.Within(symlink.Path, "/proc") && !hostfs.Within(symlink.Path, "/dev") {
			return symlink.Path
		}
	}
	return ""
}

// add says that the sandbox lacks p, which is wanted for the given reason.
func (h *hinter) add(p hostfs.Resolved, reason string) {
	path := h.firstHidden(p)
	if slices.Contains(h.named, path) {
		return
	}
	h.named = append(h.named, path)
	remedy := fault.ReadOnly.ToPaste(path)
	if !h.policy.Toolchains && h.isInToolchain(p.Path) {
		remedy = fault.Toolchains.Is("true")
	} else if path == p.Path && isProgram(p) {
		remedy = fault.ReadOnly.ToPaste(h.installation(p).Path)
	}
	h.hints = append(h.hints, fmt.Sprintf("the sandbox does not show %s, which %s; if the command failed for that reason, add %s", path, reason, remedy))
}

// checkWords looks for paths and programs in the arguments, each of which may be a shell's script.
func (h *hinter) checkWords(args []string) {
	words := slices.Clone(args[1:])
	for _, arg := range args[1:] {
		words = append(words, strings.FieldsFunc(arg, func(c rune) bool { return strings.ContainsRune(" \t\n;|&()<>='\"`,", c) })...)
	}
	for _, word := range words[:min(len(words), maxWords)] {
		if rest, ok := strings.CutPrefix(word, "$HOME/"); ok {
			word = "~/" + rest
		}
		if p, _ := h.Files.Resolve(h.expand(word)); h.lacks(p) {
			h.add(p, "the command line names")
		} else if p, found := h.lookPath(word, isProgram); found && h.lacks(p) {
			if _, another := h.lookPath(word, h.isRunnable); !another {
				h.add(p, "the command line names")
			}
		}
	}
}

// checkVariables looks for variables that name one path.
func (h *hinter) checkVariables(env []string) {
	for _, entry := range env[:min(len(env), maxWords)] {
		if name, value, _ := strings.Cut(entry, "="); filepath.IsAbs(value) && name != "SHELL" && name != "PATH" {
			if p, _ := h.Files.Resolve(value); h.lacks(p) && !h.View.isForeign(p.Path) {
				h.add(p, "$"+name+" names")
			}
		}
	}
}

// checkEnvironments looks for Python environments in the project whose interpreter is elsewhere.
func (h *hinter) checkEnvironments() {
	for _, e := range h.Files.List(h.Dir.Path, maxWords) {
		python := filepath.Join(e.Name(), "bin/python")
		if p, _ := h.Files.Resolve(filepath.Join(h.Dir.Path, python)); isProgram(p) && h.lacks(p) {
			h.add(p, python+" leads to")
		}
	}
}

// checkSearchPath looks for directories of programs.
func (h *hinter) checkSearchPath() {
	for _, dir := range filepath.SplitList(h.caller.SearchPath) {
		if p, _ := h.Files.Resolve(hostfs.Abs(h.Dir.Path, dir)); p.IsDir() && h.lacks(p) {
			h.add(p, "is on PATH")
		}
	}
}
