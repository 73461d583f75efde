package view

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// maxSearched bounds the directory entries that one pattern is compared with.
const maxSearched = 1_000_000

func isPattern(text string) bool { return strings.ContainsAny(text, "*?[{") }

// expandPatterns replaces each rule of one kind that is a pattern by a rule for each match.
// A path that the policy names by itself keeps that rule.
func (b *Builder) expandPatterns(kind Kind) error {
	var rules []rule
	named := map[string]bool{}
	for _, r := range b.rules {
		named[r.Path] = named[r.Path] || !r.fromPattern && r.Info != nil
	}
	for _, r := range b.rules {
		if r.Kind != kind || !isPattern(r.text) {
			rules = append(rules, r)
			continue
		}
		matches, err := b.match(r)
		if r.Info != nil && !strings.ContainsAny(r.text, "*?") {
			// A sandbox may have made a file of that name, so that the pattern would miss the others.
			if len(matches) > 1 {
				b.Warnings = append(b.Warnings, fmt.Sprintf("%s is taken as the name of that one file, and not as a pattern that matches %d", r, len(matches)))
			}
			rules = append(rules, r)
			continue
		}
		if err != nil {
			return err
		}
		if r.Info != nil {
			rules = append(rules, r)
		} else if len(matches) == 0 {
			// It may be the name of a file that is yet to be made.
			rules = append(rules, r)
			if !r.optional {
				b.Warnings = append(b.Warnings, fmt.Sprintf("%s matches nothing%s", r, depthAdvice(r.text)))
			}
		}
		for _, path := range matches {
			match := rule{Kind: kind, text: path, optional: true, fromPattern: true}
			match.Resolved, match.err = b.Files.Resolve(path)
			if named[match.Path] {
				continue
			}
			// Of two patterns that match one path, the one that hides it wins.
			if b.View[match.Path].Kind == ReadOnly && kind == Hidden {
				delete(b.View, match.Path)
			}
			rules = append(rules, match)
		}
	}
	b.rules = rules
	return nil
}

func depthAdvice(pattern string) string {
	if strings.Contains(pattern, "/") {
		return ""
	}
	return "; **/" + pattern + " would look in subdirectories too"
}

// match returns the paths that a rule's pattern matches.
func (b *Builder) match(r rule) ([]string, error) {
	// The names of the project and of home are never patterns.
	dir, pattern := b.Dir.Path, r.text
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		dir, pattern = b.Home.Path, rest
	} else if filepath.IsAbs(pattern) {
		dir = ""
	}
	s := search{Builder: b, rule: r}
	err := s.walk(dir, strings.FieldsFunc(pattern, func(c rune) bool { return c == '/' }))
	slices.Sort(s.matches)
	return slices.Compact(s.matches), err
}

// A search finds the matches of one pattern.
type search struct {
	*Builder
	rule     rule
	matches  []string
	searched int
}

// walk adds what the remaining parts of the pattern match below dir.
func (s *search) walk(dir string, parts []string) error {
	if len(parts) == 0 || len(parts) == 1 && parts[0] == "**" {
		if p, err := s.hostFile(dir); p.IsDir() || len(parts) == 0 && (p.Info != nil || err != nil) {
			s.matches = append(s.matches, cmp.Or(dir, "/"))
		}
		if len(s.matches) > MaxMounts {
			return s.rule.invalid(fmt.Sprintf("it matches more than %d paths", MaxMounts), "name a few directories in place of many files")
		}
		return nil
	}
	if !isPattern(parts[0]) {
		return s.walk(dir+"/"+parts[0], parts[1:])
	}
	entries, err := s.list(dir)
	if err != nil {
		return err
	}
	return s.walkEntries(dir, entries, parts)
}

// walkEntries is walk for a first part that is a pattern. "**" follows no symbolic link.
func (s *search) walkEntries(dir string, entries []fs.DirEntry, parts []string) (err error) {
	anyDepth := parts[0] == "**"
	if anyDepth && len(parts) > 1 && isPattern(parts[1]) && parts[1] != "**" {
		err = s.walkEntries(dir, entries, parts[1:]) // This saves listing dir again.
	} else if anyDepth {
		err = s.walk(dir, parts[1:])
	}
	for _, e := range entries {
		switch name := e.Name(); {
		case err != nil:
			return err
		case anyDepth && e.IsDir():
			err = s.walk(dir+"/"+name, parts)
		case !anyDepth && (name == parts[0] || doublestar.MatchUnvalidated(parts[0], name)):
			err = s.walk(dir+"/"+name, parts[1:])
		}
	}
	return err
}

// hostFile returns the host's file that a path of the rule stands for.
func (s *search) hostFile(path string) (hostfs.Resolved, error) {
	if clean := filepath.Join("/", path); s.rule.Kind == Hidden && s.View.isForeign(clean) {
		return s.HostFileAt(s.ResolveInRoot(clean)), nil
	}
	return s.Files.Resolve(path + "/")
}

func (s *search) list(dir string) ([]fs.DirEntry, error) {
	p, _ := s.hostFile(dir)
	if !p.IsDir() {
		return nil, nil
	}
	entries, err := s.Files.ReadDir(p.Path, maxSearched+1-s.searched)
	if s.searched += len(entries); s.searched > maxSearched {
		return nil, s.rule.invalid(fmt.Sprintf("it would search more than %d files", maxSearched), "start the pattern in a deeper directory")
	}
	// A sandbox can take away its own permission to list a directory, and restore it in the next run.
	if errors.Is(err, fs.ErrPermission) && s.isUntrusted(p.Path) && hostfs.Owner(p.Info) == s.UID {
		return nil, s.rule.invalid(err.Error(), "make the directory readable")
	}
	return entries, nil
}

// IdleHiding returns a warning for each plain path that was to be hidden, and that is absent
// now as it was at the start. One that has appeared is reported as a change.
func (b *Builder) IdleHiding() (warnings []string) {
	for _, r := range b.rules {
		if r.Kind == Hidden && r.Info == nil && r.err == nil && !r.optional && !isPattern(r.text) &&
			b.View.Access(r.Path) != Hidden && !b.Files.Exists(r.Path) {
			quiet := r.text
			if !isOptional("-" + quiet) {
				quiet = "./" + quiet
			}
			warnings = append(warnings, fmt.Sprintf("%s hid nothing, since there is no %s; if it may be absent, write %s", r, r.Path, fault.Hidden.ToPaste("-"+quiet)))
		}
	}
	return warnings
}
