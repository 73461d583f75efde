package sandbox

import (
	"fmt"
	"path/filepath"
	"strings"
)

// A rule is one path of a policy, located.
type rule struct {
	place
	kind kind
	// text is the path as the caller wrote it.
	text string
	// err is why the path could not be followed to its end.
	err error
}

func (r rule) String() string { return r.kind.flag() + " " + r.text }

func (l *layout) expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return l.home.path + path[1:]
	}
	return from(l.dir.path, path)
}

func (l *layout) locateRules() ([]rule, error) {
	var rules []rule
	for _, group := range []struct {
		kind  kind
		paths []string
	}{{writable, l.policy.Writable}, {readOnly, l.policy.ReadOnly}, {hidden, l.policy.Hidden}, {tmpfs, l.policy.Tmpfs}} {
		for _, text := range group.paths {
			if text == "" || strings.ContainsRune(text, 0) {
				return nil, refuse(fmt.Sprintf("%s %q: not a path", group.kind.flag(), text), "")
			}
			if text[0] == '~' && text != "~" && text[1] != '/' {
				return nil, refuse(fmt.Sprintf("%s %s: only ~ and ~/ are expanded", group.kind.flag(), text), "write the path in full")
			}
			r := rule{kind: group.kind, text: text}
			r.place, r.err = locate(l.expand(text))
			if r.kind == writable {
				l.untrusted = append(l.untrusted, r.path)
			}
			rules = append(rules, r)
		}
	}
	return rules, nil
}

// addGrants shows the paths that exist and are reached by trusted links.
func (l *layout) addGrants(rules []rule) error {
	for _, r := range rules {
		if _, linked := l.untrustedLink(r.place); linked || !r.kind.isBind() || r.info == nil {
			continue
		}
		if err := l.addNamed(r); err != nil {
			return err
		}
	}
	return nil
}

// addRestrictions applies the rules that show nothing. Whether they need a
// mount depends on what was granted.
func (l *layout) addRestrictions(rules []rule) error {
	for _, r := range rules {
		// In another root, what is to be covered is that root's.
		if path := filepath.Clean(l.expand(r.text)); !r.kind.isBind() && l.view.isForeign(path) {
			path = l.inRoot(path)
			r.place, r.err = place{path: path, info: l.view.behind(path).info}, nil
		}
		var err error
		switch {
		case r.err != nil:
			// A sandbox can take a directory's permissions away and give them back.
			if r.kind != hidden || l.isUntrusted(r.path) {
				err = refuse(fmt.Sprintf("%s: %v", r, r.err), "")
			}
		case r.kind == tmpfs && r.info != nil && !r.isDir():
			err = refuse(fmt.Sprintf("%s: not a directory", r), "use --hide for a file")
		case r.kind == tmpfs, r.kind == hidden && r.info != nil:
			err = l.addNamed(r)
		case r.info != nil:
		case r.kind == writable, r.kind == readOnly && !l.isUntrusted(r.path):
			err = refuse(fmt.Sprintf("%s: %s does not exist", r, r.path), "create it, or leave it out")
		}
		if err != nil {
			return err
		}
	}
	for _, r := range rules {
		if r.kind == hidden || r.kind == readOnly {
			l.watchRule(r)
		}
	}
	return nil
}

// watchRule watches a restricted path that lies among the host's files.
func (l *layout) watchRule(r rule) {
	l.watchLinks(r.place)
	parent := l.view.access(filepath.Dir(r.path))
	if parent == writable || parent == readOnly && r.kind == hidden {
		l.watch(r.path, false)
	}
}

// addLinkedRules applies the grants that pass through a link which a sandbox
// could have made. They come last, and may only narrow what is there.
func (l *layout) addLinkedRules(rules []rule) error {
	for _, r := range rules {
		if _, linked := l.untrustedLink(r.place); !linked || !r.kind.isBind() || r.info == nil {
			continue
		}
		switch l.view.access(r.path) {
		case r.kind:
		case writable:
			l.view.add(bind(readOnly, r.place))
		default:
			return l.believe(r.kind.flag(), r.text, r.place)
		}
		l.view.addLinks(r.place)
	}
	return nil
}

func (l *layout) addNamed(r rule) error {
	if old := l.view[r.path]; old.named && old.kind != r.kind {
		return refuse(fmt.Sprintf("%s is given to both %s and %s", r.path, old.kind.flag(), r.kind.flag()), "keep one")
	}
	if r.path == "/proc" || r.path == "/dev" || r.path == "/" && !r.kind.isBind() {
		return refuse(fmt.Sprintf("%s: the sandbox cannot start without its own %s", r, r.path), "name a path below it")
	}
	e := bind(r.kind, r.place)
	e.named, e.isFile = true, r.info != nil && !r.isDir()
	l.view.add(e)
	l.view.addLinks(r.place)
	return nil
}

// dropNeedless removes what hides a path that nothing shows, which would only
// give away its name. The working directory must still be there.
func (v view) dropNeedless(dir string) {
	for _, e := range v.sorted() {
		if parent := v.parent(e.path).kind; e.kind == hidden && !within(dir, e.path) && (parent == "" || parent == tmpfs || parent == hidden) {
			delete(v, e.path)
		}
	}
}
