package view

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/pkg/report"
)

// AgentSocket is where the sandbox has the caller's ssh agent.
const AgentSocket = "/run/ssh-agent"

const (
	maxKnownHosts = 16 << 20
	maxSSHConfig  = 1 << 20
	// maxSSHIncludes also ends a file that includes itself.
	maxSSHIncludes = 64
)

// Replace gives the sandbox a read-only file of its own at a path of the system. It does
// nothing if the policy has decided what is there, or if that would take a mount point on the host.
func (b *Builder) Replace(path, content string) {
	root := b.View["/"]
	if !root.Kind.IsBind() {
		// The file is often a link into /run, and a link cannot be mounted on.
		p, err := b.Files.Resolve(path)
		if _, planted := b.UntrustedSymlink(p); err != nil || planted {
			return
		}
		b.View.AddSymlinks(p)
		path = p.Path
	} else if !root.fromImage {
		path = b.ResolveInRoot(path)
	}
	parent := b.View.parent(path)
	if parent.Kind.IsBind() && !parent.fromImage {
		if p, err := b.Files.Resolve(parent.hostPath(path)); err != nil || !p.IsFile() || len(p.Symlinks) > 0 {
			return
		}
	}
	if !b.View.IsConcealed(path) {
		b.View.Add(Entry{Kind: OwnFile, Path: path, Source: content, IsFile: true, RemountReadOnly: true})
	}
}

// OwnSSHIncludes replaces the files that the system's ssh configuration includes with copies.
// ssh refuses one that neither root nor the user owns, and in a sandbox root's are nobody's.
func (b *Builder) OwnSSHIncludes() {
	if b.UID == 0 || b.View["/"].Kind.IsBind() {
		return
	}
	const dir = "/etc/ssh"
	paths := []string{dir + "/ssh_config"}
	for i := 0; i < min(len(paths), maxSSHIncludes); i++ { //nolint:intrange // The list grows.
		p, err := b.Files.Resolve(paths[i])
		// A copy must not make ssh accept a file that it refuses outside.
		if err != nil || !p.IsFile() || hostfs.Owner(p.Info) != 0 || p.Info.Mode()&0o022 != 0 || b.View.Access(p.Path) != ReadOnly {
			continue
		}
		content, err := b.Files.ReadHead(p.Path, maxSSHConfig)
		if err != nil || p.Info.Size() > maxSSHConfig {
			continue
		}
		if i > 0 {
			b.Replace(p.Path, string(content))
		}
		for _, pattern := range sshIncludes(string(content)) {
			paths = append(paths, b.glob(hostfs.Abs(dir, pattern))...)
		}
	}
}

// sshIncludes returns the patterns of a configuration's Include lines.
func sshIncludes(config string) (patterns []string) {
	for line := range strings.Lines(config) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(words) > 0 && strings.EqualFold(words[0], "Include") {
			for _, word := range words[1:] {
				patterns = append(patterns, strings.Trim(word, `"`))
			}
		}
	}
	return patterns
}

// glob expands wildcards in the last part of a path.
func (b *Builder) glob(pattern string) (paths []string) {
	dir, _ := b.Files.Resolve(filepath.Dir(pattern))
	for _, entry := range b.Files.List(dir.Path, MaxMounts) {
		if matches, _ := filepath.Match(filepath.Base(pattern), entry.Name()); matches {
			paths = append(paths, filepath.Join(dir.Path, entry.Name()))
		}
	}
	return paths
}

// AddSSHAgent shows the agent's socket at AgentSocket, and gives the sandbox a copy of the
// user's known hosts, to which ssh may add.
func (b *Builder) AddSSHAgent(socket string) error {
	const remedy = `start one with "eval $(ssh-agent)" and "ssh-add"`
	if socket == "" {
		return fault.New(report.CodeUnavailable, fault.SSHAgent, fault.SSHAgent.String()+": SSH_AUTH_SOCK is not set, so there is no agent", remedy)
	}
	p, err := b.Files.Resolve(hostfs.Abs(b.caller.CurrentDir, socket))
	if err == nil && (p.Info == nil || p.Info.Mode().Type() != fs.ModeSocket) {
		err = fmt.Errorf("%s is not a socket", socket)
	}
	if err != nil {
		return fault.New(report.CodeUnavailable, fault.SSHAgent, fmt.Sprintf("%s: SSH_AUTH_SOCK leads to no agent: %v", fault.SSHAgent, err), remedy)
	}
	if link, planted := b.UntrustedSymlink(p); planted {
		return refuseSymlink(fault.SSHAgent, fault.SSHAgent.String()+": ", link, p)
	}
	b.View.Add(Entry{Kind: ReadOnly, Path: AgentSocket, Source: p.Path, IsFile: true})
	return b.copyKnownHosts()
}

func (b *Builder) copyKnownHosts() error {
	// ssh finds the home directory in the user's account, and ignores $HOME.
	path := filepath.Join(b.accountHome.Path, ".ssh", "known_hosts")
	p, err := b.Files.Resolve(path)
	_, planted := b.UntrustedSymlink(p)
	if err != nil || planted || !p.IsFile() || b.View.Covering(path).Kind.IsBind() || b.View.IsConcealed(path) {
		return nil //nolint:nilerr // ssh itself says that it does not know a host.
	}
	content, err := b.Files.ReadHead(p.Path, maxKnownHosts+1)
	if err == nil && len(content) > maxKnownHosts {
		err = fmt.Errorf("%s is over the limit of %d MiB", path, maxKnownHosts>>20)
	}
	if err != nil {
		return fault.New(report.CodeInvalid, fault.SSHAgent, fmt.Sprintf("%s: %v", fault.SSHAgent, err), "")
	}
	b.View.Add(Entry{Kind: OwnFile, Path: path, Source: string(content), IsFile: true})
	return nil
}
