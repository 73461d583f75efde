package hostfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestResolveAgreesWithTheStandardLibrary(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(root+"/a/b", 0o755); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"rel": "a/b", "a/abs": root + "/rel", "a/b/rel": "../..", "a/b/abs": "abs", "a/a": "gone"} {
		if err := os.Symlink(text, filepath.Join(root, name)); err != nil {
			t.Fatal(err)
		}
	}
	names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "rel", "abs", "..", ".", ""}), 0, 6)
	for seed := range 500 {
		path := root + "/" + strings.Join(names.Example(seed), "/")
		want, wantErr := filepath.EvalSymlinks(path)
		got, err := Real().Resolve(path)
		if found := err == nil && got.Info != nil; found != (wantErr == nil) || found && got.Path != want {
			t.Errorf("%s: got %+v, %v; want %s, %v", path, got, err, want, wantErr)
		}
	}
}
