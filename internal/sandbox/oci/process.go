package oci

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// takeProcess translates the bundle's process.
func (b *Bundle) takeProcess() error {
	p := b.config.Process
	b.Args, b.Env, b.Dir = p.Args, p.Env, p.Cwd
	// The command has a terminal if its caller gives it one.
	b.skip(field{"process.terminal", p.Terminal})
	if p.User.Umask != nil {
		b.Umask = new(int(*p.User.Umask))
	}
	b.Rlimits = map[int]unix.Rlimit{}
	for _, limit := range p.Rlimits {
		resource := slices.Index(rlimitNames(), strings.TrimPrefix(limit.Type, "RLIMIT_"))
		if resource < 0 {
			return invalid(fmt.Sprintf("process.rlimits has the unknown type %q", limit.Type), "")
		}
		b.Rlimits[resource] = unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}
	}
	b.takeCapabilities(p)
	return b.takeUser()
}

// rlimitNames is in the order of the kernel's numbers on amd64 and arm64.
func rlimitNames() []string {
	return strings.Fields("CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")
}

// takeCapabilities grants, within the user namespace, those that "runc spec"
// lists. With most others a command could undo its mounts or trace the init.
func (b *Bundle) takeCapabilities(p *specs.Process) {
	if p.Capabilities == nil {
		return
	}
	// An exec leaves root its bounding set, and other users their ambient one.
	wanted := p.Capabilities.Ambient
	if p.User.UID == 0 {
		wanted = p.Capabilities.Bounding
	}
	for _, name := range wanted {
		safe := slices.Contains([]string{"CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"}, name)
		if safe && p.User.UID == 0 && slices.Contains(p.Capabilities.Permitted, name) {
			b.Capabilities = append(b.Capabilities, name)
		} else {
			b.skip(field{"process.capabilities " + name, true})
		}
	}
}

// takeUser maps the one id that bwrap can. On the host the process must be who
// the bundle says, or it would reach the caller's files; only a caller who is
// not root, and so could be nobody else, may lend an unmapped bundle its own.
func (b *Bundle) takeUser() error {
	user := b.config.Process.User
	b.UID, b.GID = user.UID, user.GID
	many := func(m []specs.LinuxIDMapping) bool { return len(m) > 1 || len(m) == 1 && m[0].Size > 1 }
	b.skip(field{"linux.uidMappings beyond the process's", many(b.config.Linux.UIDMappings)},
		field{"linux.gidMappings beyond the process's", many(b.config.Linux.GIDMappings)})
	uid, uidMapped := hostID(user.UID, b.config.Linux.UIDMappings)
	gid, gidMapped := hostID(user.GID, b.config.Linux.GIDMappings)
	if !uidMapped || !gidMapped {
		return invalid("process.user is not in linux.uidMappings and linux.gidMappings", "")
	}
	if b.host.MayChangeUser && (uid != 0 || gid != b.host.GID || len(user.AdditionalGids) > 0) {
		b.HostUser = &User{UID: uid, GID: gid}
		for _, id := range user.AdditionalGids {
			if gid, ok := hostID(id, b.config.Linux.GIDMappings); ok {
				b.HostUser.Groups = append(b.HostUser.Groups, gid)
			}
		}
		return nil
	}
	b.skip(field{"process.user.additionalGids", len(user.AdditionalGids) > 0})
	return refuseAny(
		field{fmt.Sprintf("linux.uidMappings, which need uid %d on the host", uid), len(b.config.Linux.UIDMappings) > 0 && uid != b.host.UID},
		field{fmt.Sprintf("linux.gidMappings, which need gid %d on the host", gid), len(b.config.Linux.GIDMappings) > 0 && gid != b.host.GID})
}

// Home returns the process's home from the bundle's /etc/passwd, as runc does.
func (b *Bundle) Home() string {
	path, err := securejoin.SecureJoinVFS(b.root(), "/etc/passwd", b.files)
	if err != nil {
		return "/"
	}
	accounts, _ := b.files.ReadHead(path, maxConfig)
	return homeIn(string(accounts), b.config.Process.User.UID)
}

func homeIn(accounts string, uid uint32) string {
	for line := range strings.Lines(accounts) {
		if f := strings.Split(line, ":"); len(f) == 7 && f[2] == strconv.Itoa(int(uid)) && !strings.ContainsRune(line, 0) {
			return f[5]
		}
	}
	return "/"
}

func (b *Bundle) root() string {
	p, _ := b.files.Resolve(hostfs.Abs(b.dir, b.config.Root.Path))
	return p.Path
}
