package gitguard

import (
	"io/fs"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// MaxFile bounds a configuration file, and any other of git's files that is kept whole.
const MaxFile = 1 << 20

// A Baseline is the state of a sandbox's repositories before the run, which package gitreview
// compares with their state after it. It can be sent to another process.
type Baseline struct {
	// Mounts is the finished view, without anything but its mounts.
	Mounts view.View
	// Tops are the work trees that a Survey starts from.
	Tops []string
	// Trees has the git directory of each work tree.
	Trees map[string]string
	// GitDirs are the git directories that existed.
	GitDirs map[string]bool
	// Files has the content of the .git, commondir and gitdir files, and of the state of a rebase.
	Files map[string]string
	// Symlinks has the targets of the links that lead to anything protected.
	Symlinks map[string]string
	// Pinned are those of the links that must be mounted on themselves.
	Pinned []string
	// Exempt are hooks and configuration files that the policy itself makes writable.
	Exempt []string
	// Configs and Hooks have the configuration files and the directories of hooks that the
	// sandbox could write or create if nothing protected them, by their real paths.
	Configs map[string]Config
	Hooks   map[string]Hooks
	// WorktreeHooks are the project's directories of hooks that every worktree has a version of.
	WorktreeHooks []WorktreeHooks
	// AbsentScripts do not exist, but hooks link to them.
	AbsentScripts []string

	// CopyDir is the host's directory for Copies, and SharedDir is where the sandbox sees its
	// subdirectory SharedName. Both are empty if there are no copies.
	CopyDir, SharedDir string
	Copies             []Copy

	// CommitWarnings apply if a commit is made, which changes the file CommitMessage.
	CommitWarnings []string
	CommitMessage  string
	CommitStamp    Stamp
}

// SharedName is the only part of a Baseline's CopyDir that the sandbox sees.
const SharedName = "shared"

// A Config is a configuration file, which is empty if it was absent.
type Config struct {
	Content string
	// Mounted means that the sandbox can change it only if the host replaces it first.
	Mounted bool
}

// Hooks is a directory of hooks, which is empty if it was absent.
type Hooks struct {
	Stamps map[string]Stamp
	// Mounted is the directory's inode, if a mount protects it.
	Mounted uint64
}

// WorktreeHooks is a relative core.hooksPath of the repository whose git directory is Common
// and whose work tree is Top.
type WorktreeHooks struct{ Common, Top, Path string }

// A Copy is a file or a directory of which the sandbox gets a version of its own.
type Copy struct {
	Path string
	// Name is that of its directory within SharedName.
	Name string
	// IsConfig tells a configuration file from a directory of hooks.
	IsConfig bool
}

// A Stamp tells one state of a file from another. A process cannot set the change time.
type Stamp struct {
	Inode   uint64
	Changed int64
}

// StampOf returns the stamp of the file at path, which is zero if there is none.
func StampOf(files hostfs.Files, path string) Stamp {
	if info, err := files.Lstat(path); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return Stamp{stat.Ino, stat.Ctim.Nano()}
		}
	}
	return Stamp{}
}

// RebaseFiles returns the files in which an unfinished rebase keeps its remaining commands and
// the name of its merge program.
func RebaseFiles(gitDir string) (commands, strategy string) {
	return filepath.Join(gitDir, "rebase-merge/git-rebase-todo"), filepath.Join(gitDir, "rebase-merge/strategy")
}

// Baseline returns what the guard has recorded. The view must be finished.
func (g *Guard) Baseline() Baseline {
	b := g.baseline
	b.Mounts = view.View{}
	for path, e := range g.View {
		if e.Kind.IsBind() {
			b.Mounts[path] = view.Entry{Kind: e.Kind, Path: path, Source: e.Source}
		} else if e.Kind.IsMount() {
			b.Mounts[path] = view.Entry{Kind: e.Kind, Path: path}
		}
	}
	return b
}

// recordFile keeps the content of a regular file.
func (g *Guard) recordFile(path string) {
	if content, err := g.Files.ReadHead(path, MaxFile); err == nil {
		g.baseline.Files[path] = string(content)
	}
}

func (g *Guard) recordConfig(p hostfs.Resolved, mounted bool) {
	if _, known := g.baseline.Configs[p.Path]; known {
		return
	}
	content, err := g.Files.ReadHead(p.Path, MaxFile)
	if len(content) == MaxFile {
		g.refuseConfig(&fs.PathError{Op: "read", Path: p.Path, Err: errTooLarge})
	} else if p.IsFile() && err != nil {
		g.refuseConfig(err)
	}
	g.baseline.Configs[p.Path] = Config{Content: string(content), Mounted: mounted}
}

func (g *Guard) recordHooks(p hostfs.Resolved, mounted bool) {
	if _, known := g.baseline.Hooks[p.Path]; known {
		return
	}
	hooks := Hooks{Stamps: map[string]Stamp{}}
	if mounted {
		hooks.Mounted = StampOf(g.Files, p.Path).Inode
	}
	for _, e := range g.Files.List(p.Path, maxListed) {
		if IsHookName(e.Name()) {
			hooks.Stamps[e.Name()] = StampOf(g.Files, filepath.Join(p.Path, e.Name()))
		}
	}
	g.baseline.Hooks[p.Path] = hooks
}

// addCopy plans a copy of path, and returns its directory on the host. The result is "" if
// there is nowhere to keep copies.
func (g *Guard) addCopy(path string, isConfig bool) string {
	b := &g.baseline
	if b.CopyDir == "" {
		if b.CopyDir = g.options.NewCopyDir(); b.CopyDir == "" {
			return ""
		}
		// /run is the better place, because a sandbox within this one replaces /dev.
		b.SharedDir = filepath.Join("/run", filepath.Base(b.CopyDir))
		if g.View.Covering(b.SharedDir).Kind != view.Tmpfs {
			b.SharedDir = filepath.Join("/dev", filepath.Base(b.CopyDir))
		}
		g.View.Add(view.Entry{Kind: view.Writable, Path: b.SharedDir, Source: filepath.Join(b.CopyDir, SharedName), CreatedLater: true})
	}
	name := strconv.Itoa(len(b.Copies))
	b.Copies = append(b.Copies, Copy{Path: path, Name: name, IsConfig: isConfig})
	return filepath.Join(b.CopyDir, SharedName, name)
}
