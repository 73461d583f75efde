package view

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// A toolchain is a directory in which an installer keeps compilers and interpreters.
type toolchain struct {
	// root is its usual place, below the home directory.
	root string
	// variable, if the caller has set it, names another place.
	variable string
	// shown are the entries of the root that are needed and hold no credentials.
	shown string
	// private is a pattern for the settings among those, which may hold a token.
	private string
	// writtenTo means that the variable also says where a tool's caches go. It is not passed
	// on, so that they go where the sandbox keeps them.
	writtenTo bool
}

const dataHome = ".local/share/"

func toolchains() []toolchain {
	return []toolchain{
		{root: ".pyenv", variable: "PYENV_ROOT", shown: "bin libexec plugins pyenv.d shims version versions", private: "versions/*/pip.conf"},
		{root: dataHome + "uv/python", variable: "UV_PYTHON_INSTALL_DIR", shown: "."},
		{root: dataHome + "uv/tools", variable: "UV_TOOL_DIR", shown: ".", private: "*/uv-receipt.toml"},
		{root: dataHome + "pipx", variable: "PIPX_HOME", shown: "shared venvs", private: "venvs/*/pipx_metadata.json"},
		{root: ".local/pipx", shown: "shared venvs", private: "venvs/*/pipx_metadata.json"},
		{root: ".nvm", variable: "NVM_DIR", shown: "alias nvm.sh nvm-exec versions", private: "versions/node/*/etc/npmrc"},
		{root: ".asdf", variable: "ASDF_DATA_DIR", shown: "asdf.sh bin defaults installs lib plugins shims version.txt", private: "installs/nodejs/*/etc/npmrc"},
		{root: dataHome + "mise", variable: "MISE_DATA_DIR", shown: "installs plugins shims", private: "installs/node/*/etc/npmrc"},
		{root: ".rustup", variable: "RUSTUP_HOME", shown: "settings.toml toolchains"},
		{root: ".cargo", variable: "CARGO_HOME", shown: "bin", writtenTo: true},
		{root: "go", variable: "GOPATH", shown: "bin", writtenTo: true},
		{root: "sdk", shown: "go1* gotip"},
		{root: ".local/go", variable: "GOROOT", shown: "VERSION api bin go.env lib misc pkg src"},
		{root: ".local/bin", shown: "asdf mise uv uvx"},
		{root: ".", shown: ".tool-versions"},
	}
}

// toolchainRoot returns where the caller has t, and whether that is its usual place.
func (b *Builder) toolchainRoot(t toolchain) (root string, usual bool) {
	home := filepath.Join(b.Home.Path, t.root)
	named, _, _ := strings.Cut(lookup(b.caller.Environ, t.variable), ":")
	if name, inData := strings.CutPrefix(t.root, dataHome); inData && named == "" {
		named = filepath.Join(lookup(b.caller.Environ, "XDG_DATA_HOME"), name)
	}
	if !filepath.IsAbs(named) {
		return home, true
	}
	return named, named == home
}

// toolchainParts returns the host's files that make up t. A link that leads out of the
// root is left out, as is everything behind a link that a sandbox could have made.
func (b *Builder) toolchainParts(t toolchain) (root hostfs.Resolved, parts []hostfs.Resolved) {
	path, usual := b.toolchainRoot(t)
	root, err := b.Files.Resolve(path)
	if _, planted := b.UntrustedSymlink(root); err != nil || planted || !root.IsDir() {
		return root, nil
	}
	// With GOPATH=$HOME, say, "bin" would be the directory of the user's own scripts.
	if t.root != "." && b.WhyTooWide(root.Path) != "" || !usual && root.Path == filepath.Join(b.Home.Path, ".local") {
		return root, nil
	}
	for pattern := range strings.FieldsSeq(t.shown) {
		for _, name := range b.matchBelow(root.Path, pattern) {
			p, err := b.Files.Resolve(path + strings.TrimPrefix(name, root.Path))
			_, planted := b.UntrustedSymlink(p)
			if err == nil && !planted && hostfs.Within(p.Path, root.Path) && (t.root != "." || p.IsFile()) {
				parts = append(parts, p)
			}
		}
	}
	return root, parts
}

// matchBelow returns the paths below dir that match one of this file's patterns.
func (b *Builder) matchBelow(dir, pattern string) []string {
	s := search{Builder: b}
	_ = s.walk(dir, strings.Split(pattern, "/")) // These patterns are too narrow to reach a search's bounds.
	return s.matches
}

// addToolchains shows the toolchains that the user has installed, read-only.
func (b *Builder) addToolchains() {
	if !b.policy.Toolchains {
		return
	}
	for _, t := range toolchains() {
		root, parts := b.toolchainParts(t)
		if len(parts) == 0 {
			continue
		}
		b.showWithout(parts, root.Path, t.private)
		if path, usual := b.toolchainRoot(t); !t.writtenTo && (!usual || lookup(b.caller.Environ, t.variable) != "") {
			b.Variables = append(b.Variables, t.variable+"="+path)
		}
	}
	b.addActiveEnvironment()
	// Installers put links to their programs here, among the user's own scripts.
	bin, _ := b.Files.Resolve(filepath.Join(b.Home.Path, ".local/bin"))
	for _, e := range b.Files.List(bin.Path, maxPrograms) {
		if e.Type() != fs.ModeSymlink {
			continue
		}
		p, err := b.Files.Resolve(filepath.Join(b.Home.Path, ".local/bin", e.Name()))
		if err == nil && isProgram(p) && b.View.Access(p.Path) == ReadOnly {
			b.View.AddSymlinks(p)
		}
	}
	// An agent runs its commands with $SHELL. It may not need to, so a failure is no refusal.
	_ = b.showCommand(cmp.Or(lookup(b.caller.Environ, "SHELL"), "sh"))
}

// showWithout shows parts, but for the files that match the pattern private below root.
func (b *Builder) showWithout(parts []hostfs.Resolved, root, private string) {
	var newlyShown []hostfs.Resolved
	if private != "" {
		for _, path := range b.matchBelow(root, private) {
			if p, _ := b.Files.Resolve(path); p.IsFile() && b.View.Access(p.Path) == Hidden {
				newlyShown = append(newlyShown, p)
			}
		}
	}
	for _, p := range parts {
		b.View.Show(p)
	}
	for _, p := range newlyShown {
		b.View.Add(Entry{Kind: Hidden, Path: p.Path, IsFile: true})
	}
}

// addActiveEnvironment shows the Python environment that the caller has activated.
func (b *Builder) addActiveEnvironment() {
	dir := lookup(b.caller.Environ, "VIRTUAL_ENV")
	if !filepath.IsAbs(dir) {
		return
	}
	p, err := b.Files.Resolve(dir)
	if _, planted := b.UntrustedSymlink(p); err != nil || planted || b.WhyTooWide(p.Path) != "" || !b.Files.Exists(p.Path+"/pyvenv.cfg") {
		return
	}
	b.showWithout([]hostfs.Resolved{p}, p.Path, "pip.conf")
	b.Variables = append(b.Variables, "VIRTUAL_ENV="+dir)
	if !b.isUntrusted(p.Path) {
		_ = b.showCommand(dir + "/bin/python") // The command may never run it, so a failure is no refusal.
	}
}

// isInToolchain reports whether showing the toolchains would show path.
func (b *Builder) isInToolchain(path string) bool {
	for _, t := range toolchains() {
		_, parts := b.toolchainParts(t)
		for _, p := range parts {
			if hostfs.Within(path, p.Path) {
				return true
			}
		}
	}
	return false
}
