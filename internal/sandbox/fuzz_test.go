package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

func FuzzGitConfig(f *testing.F) {
	f.Add("global\x00file:/h/.gitconfig\x00user.name\nA \"B\"\n[core]\x00local\x00file:/p/.git/config\x00include.path\n~/x\x00")
	f.Add("local\x00file:config\x00includeif.gitdir:/.path\nx\x00local\x00\x00core.hookspath\x00")
	f.Fuzz(func(t *testing.T, out string) {
		c := parseGitConfig(out, "/h")
		if strings.Count(c.identity(), "\n") > 3 {
			t.Errorf("a value became a line of its own: %q", c.identity())
		}
		for _, path := range c.includes {
			if !filepath.IsAbs(path) {
				t.Errorf("the include %q is relative", path)
			}
		}
	})
}

func FuzzShebang(f *testing.F) {
	f.Add("#!/bin/sh -e\n")
	f.Add("#! /usr/bin/env -S A=1 node --flag\n")
	f.Fuzz(func(t *testing.T, head string) {
		first, _, _ := strings.Cut(head, "\n")
		if name := parseShebang(head); name != "" && (!strings.HasPrefix(first, "#!") || !strings.Contains(first, name)) {
			t.Errorf("%q is not in the first line", name)
		}
	})
}

func FuzzBundle(f *testing.F) {
	f.Add(`{"ociVersion":"1.2.0","root":{"path":"r"},"process":{"cwd":"/"},"hostname":"a\\u0000","linux":{"namespaces":[{"type":"pid"}]}}`)
	f.Add(`{"ociVersion":"1.0","root":{"path":"r"},"process":{"cwd":"/"},"hostname":"\\\u0000","hooks":{}}`)
	f.Fuzz(func(t *testing.T, config string) {
		b, err := parseBundle([]byte(config), &container{})
		if err == nil && (b.Linux.Seccomp != nil || strings.ContainsRune(b.Hostname+b.Process.Cwd+b.Root.Path, 0)) {
			t.Errorf("accepted %+v", b)
		}
	})
}

// A read-only mount never comes out writable, and noexec is never dropped.
func FuzzMountOptions(f *testing.F) {
	f.Add("rbind,ro,rw,nosuid", true)
	f.Add("mode=755,size=64k,rro,strictatime", false)
	f.Add("noexec", true)
	f.Fuzz(func(t *testing.T, list string, bind bool) {
		e, options := entry{kind: tmpfs, path: "/data"}, strings.Split(list, ",")
		if bind {
			e.kind, e.source, e.grows = writable, "/data", true
		}
		if e.takeOptions("mounts[/data]", options, &container{}) != nil {
			return
		}
		locked := e.sealed || e.kind == readOnly && !e.grows
		if (slices.Contains(options, "ro") || slices.Contains(options, "rro")) && !locked ||
			slices.Contains(options, "noexec") || e.mode > 0o7777 || e.size < 0 {
			t.Errorf("got %+v", e)
		}
	})
}

// The home goes into the environment.
func FuzzAccounts(f *testing.F) {
	f.Add("bin:x:1:1::/bin:\nroot:x:0:0::/root:/bin/sh")
	f.Add("root:x:0:0::/ro\x00ot:/bin/sh\n")
	f.Fuzz(func(t *testing.T, accounts string) {
		if home := homeIn(accounts, 0); strings.ContainsAny(home, ":\n\x00") || home != "/" && !strings.Contains(accounts, ":0:") {
			t.Errorf("got %q", home)
		}
	})
}

// Whatever a sandbox writes into git's files, a directory that is read from
// them exists under that very name.
func FuzzGitPointers(f *testing.F) {
	dir, err := filepath.EvalSymlinks(f.TempDir())
	must.Do(f, err)
	must.Do(f, os.Symlink(".", dir+"/link"))
	f.Add("link/../link/.git\r\n")
	f.Add("[core]\n\tworktree = \"link/\"\n")
	f.Add("absent/\x00--bind/../../.git")
	f.Fuzz(func(t *testing.T, content string) {
		for _, name := range []string{"gitdir", "config"} {
			must.Do(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
		tops := []string{worktreeOf(dir), submoduleTop(dir)}
		if p := follow(dir+"/gitdir", "", dir); p.isDir() {
			tops = append(tops, p.path)
		}
		for _, top := range tops {
			if target, err := filepath.EvalSymlinks(top); top != "" && (err != nil || target != top) {
				t.Errorf("%q is really %q: %v", top, target, err)
			}
		}
	})
}
