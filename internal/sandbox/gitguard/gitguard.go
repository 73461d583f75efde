// Package gitguard lets git work in a sandbox, and protects the files through
// which the sandbox could make the host's git run a program: hooks, configuration,
// and the files that say where those are.
//
// It adds mounts and watched paths to a view.Builder. It changes nothing on the
// host, and reads it only through the builder and [Options.RunGit].
package gitguard

import (
	"path/filepath"

	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// Options says how repositories are protected and how git is asked about them.
type Options struct {
	// ReadOnly protects whole repositories, so that no commit can be made.
	ReadOnly bool
	// ConfigEnv has the variables, such as XDG_CONFIG_HOME, that tell git where
	// the user's configuration is.
	ConfigEnv []string
	// RunGit runs git with exactly the environment env, and returns its output.
	// The error is fs.ErrNotExist if git is not installed.
	RunGit func(env, args []string) ([]byte, error)
}

// Guard is the view.Guard for git.
type Guard struct {
	*view.Builder
	options Options
	// project is the working directory's repository, if Discover found one.
	project repository
	// discovered is false under an OCI bundle, which does not show the working directory.
	discovered bool
	// err is the first reason to refuse the sandbox.
	err error
}

// New returns a guard that adds to b.
func New(b *view.Builder, options Options) *Guard { return &Guard{Builder: b, options: options} }

// Discover finds the working directory's repository, and marks its work tree as
// untrusted.
func (g *Guard) Discover() { g.project, g.discovered = g.findRepository(), true }

// Protect shows git what it needs of the repository that Discover found. It then
// protects that repository, and any at the top of a writable path of the policy.
func (g *Guard) Protect() error {
	if g.discovered {
		g.showRepository(g.project)
		g.addIdentity()
		if g.project.top != g.Dir.Path {
			g.protectDotGit(g.Dir.Path)
		}
	}
	repos := []repository{g.project}
	for _, dir := range g.WritableDirs() {
		if dir != g.project.top && g.Files.Exists(filepath.Join(dir, ".git")) {
			repos = append(repos, g.openRepository(dir))
		}
	}
	for _, repo := range repos {
		g.protectRepository(repo)
	}
	return g.err
}

// addIdentity gives the sandbox a ~/.gitconfig with the user's name and address,
// unless the policy shows the real one.
func (g *Guard) addIdentity() {
	text, path := g.project.config.identity(), filepath.Join(g.Home.Path, ".gitconfig")
	if _, taken := g.View[path]; text != "" && !taken && g.View.Covering(path).Kind == view.Tmpfs {
		g.View.Add(view.Entry{Kind: view.OwnFile, Path: path, Source: text, IsFile: true})
	}
}
