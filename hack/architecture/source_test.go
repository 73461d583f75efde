// Package architecture_test holds the code to the rules in docs/architecture.md that no compiler checks.
package architecture_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

const (
	module   = "github.com/cgrun/cgrun"
	checkout = "../.."
)

// source is the product's code without its tests. It includes the files of every architecture and build tag.
type source struct {
	positions *token.FileSet
	// packages has the files of each package, by its directory within the repository.
	packages map[string][]*ast.File
}

func parseSource(t *testing.T) source {
	s := source{token.NewFileSet(), map[string][]*ast.File{}}
	files := os.DirFS(checkout)
	must.Do(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "e2e" || name == "hack" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(s.positions, name, text, parser.ParseComments|parser.SkipObjectResolution)
		s.packages[path.Dir(name)] = append(s.packages[path.Dir(name)], file)
		return err
	}))
	return s
}

// imports returns what a package imports. The project's own packages are named by their directories.
func (s source) imports(dir string) (imported []string) {
	for _, file := range s.packages[dir] {
		for _, spec := range file.Imports {
			imported = append(imported, strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module+"/"))
		}
	}
	slices.Sort(imported)
	return slices.Compact(imported)
}

// importChain returns a chain of imports that leads from one package to another, or nil if none does.
// It follows only the imports of the project's own packages.
func (s source) importChain(from, to string) []string {
	chains := map[string][]string{from: {from}}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		for _, next := range s.imports(queue[0]) {
			if chains[next] == nil {
				chains[next] = append(slices.Clone(chains[queue[0]]), next)
				queue = append(queue, next)
			}
		}
	}
	return chains[to]
}
