package main

import (
	"bytes"
	"errors"
	"fmt"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const exportSuffix = ".export"

// load parses and type-checks the product's packages in checkout, without their tests.
func load(checkout string) ([]*packages.Package, error) {
	source, err := packages.Load(&packages.Config{
		Mode:       packages.NeedName | packages.NeedTypes | packages.NeedSyntax,
		Dir:        checkout,
		Env:        append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64"),
		BuildFlags: []string{"-trimpath", "-buildvcs=false"},
	}, "./cmd/...", "./configs/...", "./internal/...", "./pkg/...")
	for _, p := range source {
		for _, problem := range p.Errors {
			err = errors.Join(err, problem)
		}
	}
	return source, err
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// recordAPI writes the export data of each package that another module can import.
func recordAPI(source []*packages.Package, dir string) error {
	for _, p := range source {
		if p.Name == "main" || isInternal(p.PkgPath) {
			continue
		}
		var data bytes.Buffer
		// An empty file set keeps the paths of source files out of the data.
		if err := gcexportdata.Write(&data, token.NewFileSet(), p.Types); err != nil {
			return err
		}
		if err := writeFile(filepath.Join(dir, strings.TrimPrefix(p.PkgPath, module)+exportSuffix), data.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// readAPI reads what recordAPI wrote.
func readAPI(dir string) (*apidiff.Module, error) {
	api := &apidiff.Module{Path: module}
	files, imports := token.NewFileSet(), map[string]*types.Package{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		p, err := gcexportdata.Read(bytes.NewReader(data), files, imports, module+"/"+strings.TrimSuffix(name, exportSuffix))
		api.Packages = append(api.Packages, p)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the API in %s: %w", dir, err)
	}
	for _, p := range api.Packages {
		moveAliasedTypes(p)
	}
	return api, nil
}

// moveAliasedTypes makes each internal type that p exports through an alias look as if p had declared
// it, which is how it looks to a caller.
//
// apidiff compares a type of another package by its path and name alone. Without this it would miss a
// field that is removed from such a type, and would object when the type moves between internal packages.
func moveAliasedTypes(p *types.Package) {
	for _, name := range p.Scope().Names() {
		alias, ok := p.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.IsAlias() || !alias.Exported() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.Obj().Pkg() != nil && isInternal(named.Obj().Pkg().Path()) {
			*named.Obj() = *types.NewTypeName(token.NoPos, p, name, named)
		}
	}
}

// apiBreaks lists the incompatible changes between two directories that recordAPI wrote.
func apiBreaks(releasedDir, currentDir string) ([]string, error) {
	released, err := readAPI(releasedDir)
	if err != nil {
		return nil, err
	}
	current, err := readAPI(currentDir)
	if err != nil {
		return nil, err
	}
	var breaks []string
	for _, change := range apidiff.ModuleChanges(released, current).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	return breaks, nil
}
