package view

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// A rule is one path of a policy, resolved on the host.
type rule struct {
	hostfs.Resolved
	Kind Kind
	// text is the path as the caller wrote it.
	text string
	// err is why the path could not be followed to its end.
	err error
	// optional means that the path may be absent.
	optional bool
	// fromPattern means that the path is one match of a pattern.
	fromPattern bool
}

// isOptional reports whether a path is marked with "-", as in systemd's units. The mark counts
// only before "/", "~/", "./" and "../", so that a file's name can begin with "-".
func isOptional(text string) bool {
	first, _, hasSlash := strings.Cut(text, "/")
	return hasSlash && (first == "-" || first == "-~" || first == "-." || first == "-..")
}

func (r rule) String() string { return r.Kind.field().Is(r.text) }

// invalid returns a refusal of r.
func (r rule) invalid(why, remedy string) error {
	return fault.New(report.CodeInvalid, r.Kind.field(), r.String()+": "+why, remedy)
}

// field returns the field of the policy whose paths get this kind of mount.
func (k Kind) field() fault.Field {
	return map[Kind]fault.Field{ReadOnly: fault.ReadOnly, Writable: fault.Writable, Hidden: fault.Hidden, Tmpfs: fault.Tmpfs}[k]
}

// expand makes a path of the policy absolute.
func (b *Builder) expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return b.Home.Path + path[1:]
	}
	return hostfs.Abs(b.Dir.Path, path)
}

// rules returns the policy's paths, not yet resolved.
func (p Policy) rules() []rule {
	var rules []rule
	for _, group := range []struct {
		kind  Kind
		paths []string
	}{{Writable, p.Writable}, {ReadOnly, p.ReadOnly}, {Hidden, p.Hidden}, {Tmpfs, p.Tmpfs}} {
		for _, text := range group.paths {
			r := rule{Kind: group.kind, text: text, optional: isOptional(text)}
			if r.optional {
				r.text = text[1:]
			}
			rules = append(rules, r)
		}
	}
	return rules
}

// Validate refuses a path that would be wrong on any host.
func (p Policy) Validate() error {
	for _, text := range p.State {
		if _, dir := splitState(text); !strings.HasPrefix(dir, "~/") && !filepath.IsAbs(dir) || strings.ContainsRune(text, 0) {
			return fault.New(report.CodeInvalid, fault.State, fault.State.Is(strconv.Quote(text))+": not a directory below the home directory", "begin it with ~/")
		}
	}
	for _, r := range p.rules() {
		if r.text == "" || strings.ContainsRune(r.text, 0) {
			r.text = strconv.Quote(r.text)
			return r.invalid("not a path", "")
		}
		if r.text[0] == '~' && r.text != "~" && r.text[1] != '/' {
			return r.invalid("only ~ and ~/ are expanded", "write the path in full")
		}
	}
	return nil
}

// ResolvePolicy resolves the policy's paths, and marks the writable ones as
// untrusted. It adds nothing to the view.
func (b *Builder) ResolvePolicy() {
	for _, r := range b.policy.rules() {
		r.Resolved, r.err = b.Files.Resolve(b.expand(r.text))
		if r.Kind == Writable {
			b.Distrust(r.Path)
		}
		b.rules = append(b.rules, r)
	}
}

// WritableDirs returns the directories that the policy makes writable.
func (b *Builder) WritableDirs() []string {
	var dirs []string
	for _, r := range b.rules {
		if r.Kind == Writable && r.IsDir() {
			dirs = append(dirs, r.Path)
		}
	}
	return dirs
}

// ApplyPolicy adds the paths that ResolvePolicy resolved. It calls protect once
// everything that they show is in the view, to restrict some of that again.
func (b *Builder) ApplyPolicy(protect func() error) error {
	for _, apply := range []func() error{b.addGrants, b.addRestrictions, protect, b.addSymlinkedGrants} {
		if err := apply(); err != nil {
			return err
		}
	}
	return nil
}

// addGrants shows the read-only and writable paths that exist, except those
// behind an untrusted symbolic link.
func (b *Builder) addGrants() error {
	if err := b.expandPatterns(ReadOnly); err != nil {
		return err
	}
	for _, r := range b.rules {
		if _, linked := b.UntrustedSymlink(r.Resolved); linked || !r.Kind.IsBind() || r.Info == nil {
			continue
		}
		if err := b.addRule(r); err != nil {
			return err
		}
	}
	return nil
}

// addRestrictions adds the hidden and tmpfs paths, and refuses a path that
// must exist and does not.
func (b *Builder) addRestrictions() error {
	if err := b.expandPatterns(Hidden); err != nil {
		return err
	}
	for _, r := range b.rules {
		// Under a root other than the host's, the path means that root's file.
		if path := filepath.Clean(b.expand(r.text)); !r.Kind.IsBind() && b.View.isForeign(path) {
			path = b.ResolveInRoot(path)
			r.Resolved, r.err = hostfs.Resolved{Path: path, Info: b.HostFileAt(path).Info}, nil
		}
		var err error
		switch {
		case r.err != nil:
			// A hidden path that the user cannot reach needs no mount, unless the
			// sandbox could restore the permissions of the directory in the way.
			if r.Kind != Hidden || b.isUntrusted(r.Path) {
				err = r.invalid(r.err.Error(), "")
			}
		case r.optional && r.Info == nil:
		case r.Kind == Tmpfs && r.Info != nil && !r.IsDir():
			err = r.invalid("not a directory", "use "+fault.Hidden.String()+" for a file")
		case r.Kind == Tmpfs, r.Kind == Hidden && r.Info != nil:
			err = b.addRule(r)
		case r.Info != nil:
		case r.Kind == Hidden && strings.HasPrefix(r.text, "$"):
			err = r.invalid("variables are not expanded", "write the path in full, or begin it with ~/")
		case r.Kind == Writable, r.Kind == ReadOnly && !b.isUntrusted(r.Path):
			err = r.invalid(r.Path+" does not exist", "create it, or leave it out")
		}
		if err != nil {
			return err
		}
	}
	for _, r := range b.rules {
		if r.Kind == Hidden || r.Kind == ReadOnly {
			b.watchRule(r)
		}
	}
	return nil
}

// watchRule watches a hidden or read-only path whose directory is visible.
func (b *Builder) watchRule(r rule) {
	b.WatchSymlinks(r.Resolved)
	parent := b.View.Access(filepath.Dir(r.Path))
	if parent == Writable || parent == ReadOnly && r.Kind == Hidden {
		b.Watch(r.Path, false)
	}
}

// addSymlinkedGrants applies the read-only and writable paths that pass through
// an untrusted symbolic link. They come last, and may only restrict what is
// already visible.
func (b *Builder) addSymlinkedGrants() error {
	for _, r := range b.rules {
		if _, linked := b.UntrustedSymlink(r.Resolved); !linked || !r.Kind.IsBind() || r.Info == nil {
			continue
		}
		switch b.View.Access(r.Path) {
		case r.Kind:
		case Writable:
			b.View.Add(Bind(ReadOnly, r.Resolved))
		default:
			return b.checkSymlinks(r.Kind.field(), r.text, r.Resolved)
		}
		b.View.AddSymlinks(r.Resolved)
	}
	return nil
}

func (b *Builder) addRule(r rule) error {
	if old := b.View[r.Path]; old.fromPolicy && old.Kind != r.Kind {
		return fault.New(report.CodeInvalid, r.Kind.field(), fmt.Sprintf("%s is given to both %s and %s", r.Path, old.Kind.field(), r.Kind.field()), "keep one")
	}
	if r.Path == "/proc" || r.Path == "/dev" || r.Path == "/" && !r.Kind.IsBind() {
		return r.invalid("the sandbox cannot start without its own "+r.Path, "name a path below it")
	}
	e := Bind(r.Kind, r.Resolved)
	e.fromPolicy, e.IsFile = true, r.Info != nil && !r.IsDir()
	e.Devices = r.Kind == Writable && hostfs.Within(r.Path, "/dev") && !hostfs.Within(r.Path, "/dev/shm")
	b.View.Add(e)
	b.View.AddSymlinks(r.Resolved)
	return nil
}
