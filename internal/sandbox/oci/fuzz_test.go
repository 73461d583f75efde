package oci

import (
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/sandbox/view"
)

func FuzzBundle(f *testing.F) {
	f.Add(`{"ociVersion":"1.2.0","root":{"path":"r"},"process":{"cwd":"/"},"hostname":"a\\u0000","linux":{"namespaces":[{"type":"pid"}]}}`)
	f.Add(`{"ociVersion":"1.0","root":{"path":"r"},"process":{"cwd":"/"},"hostname":"\\\u0000","hooks":{}}`)
	f.Fuzz(func(t *testing.T, config string) {
		b := &Bundle{}
		err := b.parse([]byte(config))
		if err == nil && strings.ContainsRune(b.config.Hostname+b.config.Process.Cwd+b.config.Root.Path, 0) {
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
		e, options := view.Entry{Kind: view.Tmpfs, Path: "/data"}, strings.Split(list, ",")
		if bind {
			e.Kind, e.Source, e.AllowsMountPoints = view.Writable, "/data", true
		}
		if (&Bundle{host: Host{LimitsTmpfs: true}}).takeOptions(&e, "mounts[/data]", options) != nil {
			return
		}
		locked := e.RemountReadOnly || e.Kind == view.ReadOnly && !e.AllowsMountPoints
		if (slices.Contains(options, "ro") || slices.Contains(options, "rro")) && !locked ||
			slices.Contains(options, "noexec") || e.Mode > 0o7777 || e.Size < 0 {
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
