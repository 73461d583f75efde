package gitguard

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// keepCommitted is a clean filter. For a hidden file, which is empty and read-only, it gives
// what the index has. A file of the same name in another repository passes unchanged.
const keepCommitted = `if test -w %f || test -s %f; then cat; else git cat-file blob :0:%f; fi`

// findHiddenTracked warns of the tracked files that the policy conceals, since git sees those
// as emptied or deleted. It returns the ones that are hidden singly, relative to their work trees.
func (g *Guard) findHiddenTracked(trees []Tree) (files []string) {
	var named []string
	inDirectory, filtered := false, false
	entries := g.View.Sorted()
	for _, tree := range trees {
		var concealed [][]byte
		for _, e := range entries {
			if e.Path != tree.Top && hostfs.Within(e.Path, tree.Top) && g.View.IsConcealed(e.Path) && g.View.Access(tree.Top) != view.Hidden {
				concealed = append(concealed, []byte(e.Path[len(tree.Top)+1:]))
			}
		}
		if len(concealed) == 0 || tree.GitDir == "" || g.View.Access(tree.GitDir) == view.Hidden {
			continue
		}
		_ = readIndex(g.Files, tree.GitDir, func(path []byte, _ bool) {
			for i, name := range concealed {
				if rest, ok := bytes.CutPrefix(path, name); ok && (len(rest) == 0 || rest[0] == '/') {
					full := filepath.Join(tree.Top, string(name))
					if named = append(named, fmt.Sprintf("%q", full)); g.View[full].IsFile {
						files, filtered = append(files, string(name)), filtered || g.mayHaveOwnFilter(tree, full)
					} else {
						inDirectory = true
					}
					concealed = slices.Delete(concealed, i, i+1)
					break
				}
			}
		})
	}
	if len(named) == 0 {
		return nil
	}
	warning := "git tracks " + NameSome(named) + ", so the sandbox can read the committed content although the path is hidden"
	if inDirectory {
		warning += "; git sees the files of such a directory as deleted, and \"git commit -a\" would record that"
	}
	if filtered {
		warning += "; if the repository's attributes give such a file a filter, \"git commit -a\" would record it as empty"
	}
	g.Warnings = append(g.Warnings, warning)
	return files
}

// mayHaveOwnFilter reports whether the repository's attributes for a file could overrule
// those of keepHiddenFiles.
func (g *Guard) mayHaveOwnFilter(tree Tree, file string) bool {
	common := cmp.Or(MainGitDir(tree.GitDir), tree.GitDir)
	sources := []string{filepath.Join(common, "info/attributes")}
	for dir := file; dir != tree.Top && dir != "/"; {
		dir = filepath.Dir(dir)
		sources = append(sources, filepath.Join(dir, ".gitattributes"))
	}
	return g.configMentions(common, "attributesfile") || slices.ContainsFunc(sources, func(source string) bool {
		content, _ := g.Files.ReadHead(source, MaxFile)
		return bytes.Contains(content, []byte("filter"))
	})
}

// keepHiddenFiles returns the settings that keep git from committing hidden files as empty.
// attributes is the user's own global file, which the sandbox's replaces.
func (g *Guard) keepHiddenFiles(files []string, attributes string) gitconfig.Settings {
	if len(files) == 0 {
		return nil
	}
	var content []byte
	if filepath.IsAbs(attributes) {
		content, _ = g.Files.ReadHead(attributes, MaxFile)
	}
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, file := range files {
		content = append(content, "\n"+gitconfig.Quote("/"+escape.Replace(file))+" filter=cgrun-hidden\n"...)
	}
	path := filepath.Join(g.Home.Path, ".gitattributes-hidden")
	if !g.addOwnFile(path, string(content)) {
		return nil
	}
	return gitconfig.Settings{{Key: "core.attributesfile", Value: path}, {Key: "filter.cgrun-hidden.clean", Value: keepCommitted}}
}

// NameSome joins the first few names for a message.
func NameSome(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
