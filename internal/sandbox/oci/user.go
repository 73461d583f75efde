package oci

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// takeUser decides who the process is on the host. bwrap maps only one uid and one
// gid into the sandbox.
//
// The process must be the host's user that the bundle says, or it could reach the
// caller's files. There is one exception: a caller who is not root cannot become
// anyone else, so a bundle without mappings runs as that caller.
func (b *Bundle) takeUser() error {
	user, linux := b.config.Process.User, b.config.Linux
	b.UID, b.GID = user.UID, user.GID
	mapsMany := func(m []specs.LinuxIDMapping) bool { return len(m) > 1 || len(m) == 1 && m[0].Size > 1 }
	b.skipIf(mapsMany(linux.UIDMappings), "linux.uidMappings beyond the process's")
	b.skipIf(mapsMany(linux.GIDMappings), "linux.gidMappings beyond the process's")
	uid, uidMapped := hostID(user.UID, linux.UIDMappings)
	gid, gidMapped := hostID(user.GID, linux.GIDMappings)
	if !uidMapped || !gidMapped {
		return invalid("process.user is not in linux.uidMappings and linux.gidMappings", "")
	}
	// Container engines repeat the process's own group among the additional ones.
	hasOtherGroups := slices.ContainsFunc(user.AdditionalGids, func(id uint32) bool { return id != user.GID })
	if !b.host.MayChangeUser {
		b.skipIf(hasOtherGroups, "process.user.additionalGids")
		return cmp.Or(
			refuseIf(len(linux.UIDMappings) > 0 && uid != b.host.UID, fmt.Sprintf("linux.uidMappings, which need uid %d on the host", uid)),
			refuseIf(len(linux.GIDMappings) > 0 && gid != b.host.GID, fmt.Sprintf("linux.gidMappings, which need gid %d on the host", gid)))
	}
	callerHasOtherGroups := slices.ContainsFunc(b.host.Groups, func(id int) bool { return id != gid })
	if uid == b.host.UID && gid == b.host.GID && !hasOtherGroups && !callerHasOtherGroups {
		return nil
	}
	b.HostUser = &User{UID: uid, GID: gid}
	for _, id := range user.AdditionalGids {
		group, mapped := hostID(id, linux.GIDMappings)
		if !mapped {
			b.skipIf(true, fmt.Sprintf("process.user.additionalGids %d, which is not in linux.gidMappings", id))
			continue
		}
		b.HostUser.Groups = append(b.HostUser.Groups, group)
		b.skipIf(id != user.GID, "the numbers of process.user.additionalGids (the groups give access, but show as nogroup)")
	}
	return nil
}

// hostID returns the id that a container's id has outside it.
func hostID(id uint32, mappings []specs.LinuxIDMapping) (int, bool) {
	for _, m := range mappings {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return int(m.HostID) + int(id-m.ContainerID), true
		}
	}
	return int(id), len(mappings) == 0
}

// Home returns the process's home from the bundle's /etc/passwd, as runc does.
func (b *Bundle) Home() string {
	path, err := securejoin.SecureJoinVFS(b.root(), "/etc/passwd", b.files)
	if err != nil {
		return "/"
	}
	accounts, _ := b.files.ReadHead(path, maxConfig)
	return homeIn(string(accounts), b.UID)
}

func homeIn(accounts string, uid uint32) string {
	for line := range strings.Lines(accounts) {
		if f := strings.Split(line, ":"); len(f) == 7 && f[2] == strconv.Itoa(int(uid)) && !strings.ContainsRune(line, 0) {
			return f[5]
		}
	}
	return "/"
}
