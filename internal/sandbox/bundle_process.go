package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// takeProcess completes the request from the bundle's process.
func (s *Sandbox) takeProcess(b *bundle) error {
	p, c := b.Process, &s.container
	if len(s.Args) == 0 {
		s.Args = p.Args
	}
	// The command has a terminal if its caller gives it one.
	c.skip(field{"process.terminal", p.Terminal})
	if p.User.Umask != nil {
		c.umask = new(int(*p.User.Umask))
	}
	c.rlimits = map[int]unix.Rlimit{}
	for _, limit := range p.Rlimits {
		resource := slices.Index(rlimitNames(), strings.TrimPrefix(limit.Type, "RLIMIT_"))
		if resource < 0 {
			return refuse(fmt.Sprintf("--bundle: process.rlimits has the unknown type %q", limit.Type), "")
		}
		c.rlimits[resource] = unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}
	}
	c.takeCapabilities(p)
	if err := s.takeUser(b); err != nil {
		return err
	}
	s.Env = overlay(p.Env, s.Env)
	if _, ok := lookupEnv(s.Env, "HOME"); !ok {
		return as(s.User, func() error {
			s.Env = append(s.Env, "HOME="+b.home())
			return nil
		})
	}
	return nil
}

// rlimitNames is in the order of the kernel's numbers on amd64 and arm64.
func rlimitNames() []string {
	return strings.Fields("CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")
}

// takeCapabilities grants, within the user namespace, those that "runc spec"
// lists. With most others a command could undo its mounts or trace the init.
func (c *container) takeCapabilities(p *specs.Process) {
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
			c.options = append(c.options, "--cap-add", name)
		} else {
			c.skip(field{"process.capabilities " + name, true})
		}
	}
}

// takeUser maps the one id that bwrap can. On the host the process must be who
// the bundle says, or it would reach the caller's files; only a caller who is
// not root, and so could be nobody else, may lend an unmapped bundle its own.
func (s *Sandbox) takeUser(b *bundle) error {
	user, c := b.Process.User, &s.container
	c.options = append(c.options, "--uid", strconv.Itoa(int(user.UID)), "--gid", strconv.Itoa(int(user.GID)))
	many := func(m []specs.LinuxIDMapping) bool { return len(m) > 1 || len(m) == 1 && m[0].Size > 1 }
	c.skip(field{"linux.uidMappings beyond the process's", many(b.Linux.UIDMappings)},
		field{"linux.gidMappings beyond the process's", many(b.Linux.GIDMappings)})
	uid, uidMapped := hostID(user.UID, b.Linux.UIDMappings)
	gid, gidMapped := hostID(user.GID, b.Linux.GIDMappings)
	if !uidMapped || !gidMapped {
		return refuse("--bundle: process.user is not in linux.uidMappings and linux.gidMappings", "")
	}
	if s.User == nil && os.Geteuid() == 0 && (uid != 0 || gid != os.Getegid() || len(user.AdditionalGids) > 0) {
		s.User = &pidfdgroup.Credential{UID: uid, GID: gid}
		for _, id := range user.AdditionalGids {
			if gid, ok := hostID(id, b.Linux.GIDMappings); ok {
				s.User.Groups = append(s.User.Groups, gid)
			}
		}
		return nil
	}
	c.skip(field{"process.user.additionalGids", len(user.AdditionalGids) > 0})
	runsAs := cmp.Or(s.User, &pidfdgroup.Credential{UID: os.Getuid(), GID: os.Getgid()})
	return insist(
		field{fmt.Sprintf("linux.uidMappings, which need uid %d on the host", uid), len(b.Linux.UIDMappings) > 0 && uid != runsAs.UID},
		field{fmt.Sprintf("linux.gidMappings, which need gid %d on the host", gid), len(b.Linux.GIDMappings) > 0 && gid != runsAs.GID})
}

// home is the process's home in the bundle's /etc/passwd, as runc finds it.
func (b *bundle) home() string {
	path, err := securejoin.SecureJoin(b.root(), "/etc/passwd")
	if err != nil {
		return "/"
	}
	accounts, _ := readHead(path, maxConfig)
	return homeIn(string(accounts), b.Process.User.UID)
}

func homeIn(accounts string, uid uint32) string {
	for line := range strings.Lines(accounts) {
		if f := strings.Split(line, ":"); len(f) == 7 && f[2] == strconv.Itoa(int(uid)) && !strings.ContainsRune(line, 0) {
			return f[5]
		}
	}
	return "/"
}

func (b *bundle) root() string {
	p, _ := locate(from(b.dir, b.Root.Path))
	return p.path
}
