package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func (l *layout) isUntrusted(path string) bool {
	return slices.ContainsFunc(l.untrusted, func(dir string) bool { return within(path, dir) })
}

// untrustedLink returns a link on the way to p that a sandbox could have made.
func (l *layout) untrustedLink(p place) (string, bool) {
	for _, step := range p.links {
		if l.isUntrusted(step.path) {
			return step.path, true
		}
	}
	return "", false
}

// believe refuses a flag's path that passes through an untrusted link.
func (l *layout) believe(flag, text string, p place) error {
	if path, linked := l.untrustedLink(p); linked {
		return refuse(fmt.Sprintf("%s %s: the link %s, which a sandbox could have made, leads to %s", flag, text, path, p.path),
			fmt.Sprintf("if that is what you want, write %s %s", flag, p.path))
	}
	return nil
}

// plantedLink is untrustedLink for a path that is not judged against this
// project, but chooses it or is opened outside it. Any directory that could
// have been an earlier sandbox's project is then in doubt.
func (l *layout) plantedLink(p place) (string, bool) {
	if len(p.links) == 0 {
		return "", false
	}
	// The caller has already followed these.
	current, _ := os.Getwd()
	here, _ := locate(current)
	for _, step := range p.links {
		dir := filepath.Dir(step.path)
		if slices.Contains(here.links, step) || dir == "/dev" || within(dir, "/proc") || l.uid != 0 && checkAncestry(dir) == nil {
			continue
		}
		if l.isUntrusted(dir) || l.tooWide(dir) == "" {
			return step.path, true
		}
	}
	return "", false
}

func refuseLink(link string, p place) error {
	return refuse(fmt.Sprintf("the link %s, which a sandbox could have made, leads to %s", link, p.path),
		"if that is what you want, name "+p.path)
}

// OpenFile is os.OpenFile for a file that is opened outside a sandbox, on behalf
// of a run in dir. It refuses a link that a sandbox could have made, even one
// that is made meanwhile.
func OpenFile(policy Policy, dir, path string, flags int, perm fs.FileMode) (*os.File, error) {
	full, err := absolute(path)
	if err != nil {
		return nil, err
	}
	parent, last := full, ""
	if flags&unix.O_NOFOLLOW != 0 {
		if parent, last = filepath.Split(full); strings.HasSuffix(path, "/") {
			return nil, &fs.PathError{Op: "open", Path: path, Err: unix.EISDIR}
		}
	}
	p, err := locate(parent)
	if err != nil {
		return nil, err
	}
	p.path = filepath.Join(p.path, last)
	if len(p.links) > 0 {
		l := newLayout(policy, Request{Home: os.Getenv("HOME")})
		dir, _ = absolute(dir)
		l.dir, _ = locate(dir)
		l.addPrivate()
		_, _ = l.locateRules() // Prepare refuses a bad one.
		if link, planted := l.plantedLink(p); planted {
			return nil, refuseLink(link, p)
		}
	}
	// A descriptor's link in /proc leads to the file itself, which may have no name.
	if slices.ContainsFunc(p.links, func(step link) bool { return within(step.path, "/proc") }) {
		return os.OpenFile(path, flags, perm)
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = uint64(perm)
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, p.path, &how)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
