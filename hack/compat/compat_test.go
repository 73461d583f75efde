package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/tools/go/packages"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

const checkout = "../.."

var loadCheckout = sync.OnceValues(func() ([]*packages.Package, error) { return load(checkout) })

// skipOnTestHosts is for a test whose result is the same everywhere. A plain "go test" still runs it.
func skipOnTestHosts(t *testing.T) {
	if testhost.Current().Machine != "" {
		testhost.Need(t, testhost.Outer)
	}
}

// forEachRelease runs a subtest with the directory of each baseline.
func forEachRelease(t *testing.T, test func(t *testing.T, baseline string)) {
	// "go test" reuses a result until a file that the test itself looked at changes, and it does not
	// see what the compiler reads on the test's behalf.
	for _, dir := range []string{"cmd", "configs", "internal", "pkg"} {
		must.Do(t, filepath.WalkDir(filepath.Join(checkout, dir), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	for _, baseline := range glob(t, "testdata/releases/*") {
		t.Run(filepath.Base(baseline), func(t *testing.T) { test(t, baseline) })
	}
}

// glob fails the test if nothing matches, so that lost test data cannot pass for compatibility.
func glob(t *testing.T, pattern string) []string {
	t.Helper()
	matches, err := filepath.Glob(pattern)
	if len(matches) == 0 {
		t.Fatalf("nothing matches %s (%v)", pattern, err)
	}
	return matches
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must.Do(t, err)
	return data
}

func readLines(t *testing.T, path string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(string(readFile(t, path))), "\n")
}

// currentBinary returns the cgrun that hack/test built, or else builds one.
func currentBinary(t *testing.T) binary {
	if path := os.Getenv("CGRUN_TEST_BINARY"); path != "" {
		return binary(path)
	}
	cgrun, err := build(checkout, t.TempDir())
	must.Do(t, err)
	return cgrun
}

func TestGoAPI(t *testing.T) {
	skipOnTestHosts(t)
	source, err := loadCheckout()
	must.Do(t, err)
	current := t.TempDir()
	must.Do(t, recordAPI(source, current))
	forEachRelease(t, func(t *testing.T, baseline string) {
		glob(t, baseline+"/api/pkg/*"+exportSuffix)
		breaks, err := apiBreaks(baseline+"/api", current)
		must.Do(t, err)
		for _, change := range breaks {
			t.Errorf("this breaks programs that were written for the release: %s", change)
		}
	})
}

// An alias of an internal type is judged by what a caller can do with it, wherever the type is declared.
func TestAliasesOfInternalTypes(t *testing.T) {
	const declaration = "type T struct{ A int }; func (T) M() {}"
	released := apiWithAlias(t, "internal/a", declaration)
	for _, c := range []struct {
		name, path, declaration string
		breaks                  bool
	}{
		{"moved", "internal/b", declaration, false},
		{"field added", "internal/a", "type T struct{ A, B int }; func (T) M() {}", false},
		{"field removed", "internal/a", "type T struct{}; func (T) M() {}", true},
		{"field changed", "internal/b", "type T struct{ A string }; func (T) M() {}", true},
		{"method removed", "internal/a", "type T struct{ A int }", true},
	} {
		breaks, err := apiBreaks(released, apiWithAlias(t, c.path, c.declaration))
		must.Do(t, err)
		if (len(breaks) > 0) != c.breaks {
			t.Errorf("%s: the breaks are %q", c.name, breaks)
		}
	}
}

// apiWithAlias records a public package whose only name is an alias of T in the package at path.
func apiWithAlias(t *testing.T, path, declaration string) (dir string) {
	files := token.NewFileSet()
	check := func(path, text string, imported *types.Package) *types.Package {
		file, err := parser.ParseFile(files, "", text, 0)
		must.Do(t, err)
		p, err := (&types.Config{Importer: onlyImport{imported}}).Check(module+"/"+path, files, []*ast.File{file}, nil)
		must.Do(t, err)
		return p
	}
	inner := check(path, "package inner; "+declaration, nil)
	public := check("pkg/public", `package public; import "inner"; type Alias = inner.T`, inner)
	dir = t.TempDir()
	must.Do(t, recordAPI([]*packages.Package{{PkgPath: public.Path(), Types: public}}, dir))
	return dir
}

// onlyImport is an importer that answers every path with one package.
type onlyImport struct{ p *types.Package }

func (i onlyImport) Import(string) (*types.Package, error) { return i.p, nil }

func TestJSONTypes(t *testing.T) {
	skipOnTestHosts(t)
	source, err := loadCheckout()
	must.Do(t, err)
	all := jsonTypes(source)
	forEachRelease(t, func(t *testing.T, baseline string) {
		for _, file := range glob(t, baseline+"/json/*/fields.txt") {
			released := readLines(t, file)
			closest := closestType(all, released)
			if lost := missing(released, closest.fields); len(lost) > 0 {
				t.Errorf("no type has all the JSON fields in %s. The closest, %s, lacks:\n%s", file, closest.name, strings.Join(lost, "\n"))
			}
		}
	})
}

func TestCommandLine(t *testing.T) {
	skipOnTestHosts(t)
	cgrun := currentBinary(t)
	forEachRelease(t, func(t *testing.T, baseline string) {
		for _, line := range readLines(t, baseline+"/commandline.txt") {
			if !cgrun.holds(line) {
				t.Errorf("the release had this, and it is gone or changed: cgrun %s", line)
			}
		}
	})
}

func TestProfiles(t *testing.T) {
	skipOnTestHosts(t)
	cgrun := currentBinary(t)
	forEachRelease(t, func(t *testing.T, baseline string) {
		for _, file := range glob(t, baseline+"/profiles/*.shown") {
			profile := strings.TrimSuffix(filepath.Base(file), ".shown")
			shown, err := cgrun.showProfile("testdata/profiles", profile)
			if err != nil {
				t.Errorf("the release accepted the profile %s: %v", profile, err)
				continue
			}
			var released, current map[string]any
			must.Do(t, toml.Unmarshal(readFile(t, file), &released))
			must.Do(t, toml.Unmarshal(shown, &current))
			// A run under agent lasts longer than it did in the first release, which cannot fail a command.
			if terminal, ok := released["terminal"].(map[string]any); ok && profile == "agent" && released["oom"] == nil {
				released["oom"], terminal["timeout"] = "continue", "0s"
			}
			if !reflect.DeepEqual(released, current) {
				t.Errorf("the profile %s now means\n%s\nIn the release it meant\n%s", profile, shown, readFile(t, file))
			}
		}
	})
}
