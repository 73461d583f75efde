package view

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// Distrust records that an earlier sandbox could have written anything below dir.
func (b *Builder) Distrust(dir string) { b.untrusted = append(b.untrusted, dir) }

func (b *Builder) isUntrusted(path string) bool {
	return slices.ContainsFunc(b.untrusted, func(dir string) bool { return hostfs.Within(path, dir) })
}

// UntrustedSymlink returns a symbolic link on the way to p that lies in an
// untrusted directory.
func (b *Builder) UntrustedSymlink(p hostfs.Resolved) (string, bool) {
	for _, symlink := range p.Symlinks {
		if b.isUntrusted(symlink.Path) {
			return symlink.Path, true
		}
	}
	return "", false
}

// checkSymlinks refuses a path of the policy, written as text, that passes
// through an untrusted symbolic link.
func (b *Builder) checkSymlinks(field fault.Field, text string, p hostfs.Resolved) error {
	if path, linked := b.UntrustedSymlink(p); linked {
		return fault.New(report.CodeUnsafe, field,
			fmt.Sprintf("%s: the link %s, which a sandbox could have made, leads to %s", field.Is(text), path, p.Path),
			"if that is what you want, write "+field.ToPaste(p.Path))
	}
	return nil
}

// suspectSymlink is a stricter UntrustedSymlink, for the working directory and for
// files that are opened outside the sandbox. The link may have been left by a
// sandbox in another project, so it suspects every directory that could be one.
func (b *Builder) suspectSymlink(p hostfs.Resolved) (string, bool) {
	if len(p.Symlinks) == 0 {
		return "", false
	}
	// The caller has already followed the links that lead to its own directory.
	here, _ := b.Files.Resolve(b.caller.CurrentDir)
	for _, symlink := range p.Symlinks {
		dir := filepath.Dir(symlink.Path)
		if slices.Contains(here.Symlinks, symlink) || dir == "/dev" || hostfs.Within(dir, "/proc") || b.UID != 0 && b.Files.CheckRootOnly(dir) == nil {
			continue
		}
		if b.isUntrusted(dir) || b.WhyTooWide(dir) == "" {
			return symlink.Path, true
		}
	}
	return "", false
}

func refuseSymlink(field fault.Field, prefix, path string, p hostfs.Resolved) error {
	return fault.New(report.CodeUnsafe, field, fmt.Sprintf("%sthe link %s, which a sandbox could have made, leads to %s", prefix, path, p.Path),
		"if that is what you want, name "+p.Path)
}

// CheckOutsideFile refuses a file that is to be opened outside the sandbox, if a
// sandbox could have made a symbolic link on the way to it. It needs a builder of
// its own, with an empty view.
func (b *Builder) CheckOutsideFile(p hostfs.Resolved) error {
	b.addPrivateDirs()
	b.ResolvePolicy()
	if path, suspect := b.suspectSymlink(p); suspect {
		return refuseSymlink(fault.None, "", path, p)
	}
	return nil
}
