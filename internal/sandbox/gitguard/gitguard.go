// Package gitguard lets git work in a sandbox, and protects the files through
// which the sandbox could make the host's git run a program: hooks, configuration,
// and the files that say where those are.
//
// It adds mounts and watched paths to a view.Builder. What no mount can protect it
// records in a [Baseline], for package gitreview to check after the run. It changes
// nothing on the host, and reads it only through the builder and [Options.RunGit].
package gitguard

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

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
	// NewCopyDir returns an unused path for the sandbox's copies of configuration
	// files, whose last part begins with layout.GitCopiesPrefix. If it returns "",
	// those files are read-only.
	NewCopyDir func() string
}

// Guard is the view.Guard for git.
type Guard struct {
	*view.Builder
	options  Options
	baseline Baseline
	// project is the working directory's repository, if Discover found one.
	project repository
	// discovered is false under an OCI bundle, which does not show the working directory.
	discovered bool
	lacksGit   bool
	// err is the first reason to refuse the sandbox.
	err error
}

// New returns a guard that adds to b.
func New(b *view.Builder, options Options) *Guard {
	return &Guard{Builder: b, options: options, baseline: Baseline{
		Trees: map[string]string{}, GitDirs: map[string]bool{}, Files: map[string]string{}, Symlinks: map[string]string{},
		Configs: map[string]Config{}, Hooks: map[string]Hooks{},
	}}
}

// Discover finds the working directory's repository, and marks its work tree as
// untrusted.
func (g *Guard) Discover() { g.project, g.discovered = g.findRepository(), true }

// Protect shows git what it needs of the repository that Discover found. It then
// protects that repository, and any at the top of a writable path of the policy.
func (g *Guard) Protect() error {
	tops := g.WritableDirs()
	if g.discovered {
		g.showRepository(g.project)
		tops = append([]string{cmp.Or(g.project.top, g.Dir.Path), g.Dir.Path}, tops...)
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
		g.mountRepository(repo)
	}
	survey := NewSurvey(g.Files, g.View, tops)
	g.baseline.Tops = tops
	g.protectSurvey(survey, repos)
	repos = append(repos, g.openConfiguredSubmodules(survey, repos)...)
	for _, repo := range repos {
		g.protectConfigured(repo)
	}
	if hiddenFiles := g.findHiddenTracked(survey.Trees); g.discovered {
		g.addUserSettings(repos, hiddenFiles)
	}
	return g.err
}

// openConfiguredSubmodules opens the submodules whose configuration may name other files to protect,
// or a filter to require.
func (g *Guard) openConfiguredSubmodules(survey *Survey, known []repository) (repos []repository) {
	for _, tree := range survey.Trees {
		isKnown := slices.ContainsFunc(known, func(repo repository) bool { return repo.top == tree.Top })
		if !isKnown && tree.GitDir != "" && MainGitDir(tree.GitDir) == "" && g.View.Access(tree.Top) == view.Writable &&
			(g.mayNameOtherFiles(tree.GitDir) || g.configMentions(tree.GitDir, "[filter")) {
			repos = append(repos, g.openRepository(tree.Top))
		}
	}
	return repos
}

// configHome returns the directory in which git looks for git/ignore.
func (g *Guard) configHome() string {
	for _, variable := range g.options.ConfigEnv {
		if dir, ok := strings.CutPrefix(variable, "XDG_CONFIG_HOME="); ok && filepath.IsAbs(dir) {
			return dir
		}
	}
	return filepath.Join(g.Home.Path, ".config")
}
