package oci_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
	"github.com/cgrun/cgrun/internal/sandbox/oci"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

// A treatment is what becomes of a field of config.json.
type treatment string

const (
	applied treatment = "applied"
	named   treatment = "named"
	refused treatment = "refused"
	// inert fields mean nothing to a runtime that starts a container once.
	inert treatment = "inert"
)

const minimal = `{"ociVersion": "1.3.0", "root": {"path": "rootfs"},
	"process": {"cwd": "/", "noNewPrivileges": true, "user": {"uid": 0, "gid": 0}},
	"linux": {"namespaces": [{"type": "pid"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"}, {"type": "cgroup"}, {"type": "user"}]}}`

func newHost() oci.Host {
	return oci.Host{MayChangeUser: true, OOMScoreAdj: 100, Memory: 1000 << 20, LimitsTmpfs: true, HasCgroup: true, MountPoints: []string{"/", "/b/nested/disk"}}
}

// with returns config with the JSON value at a path such as "process.cwd".
func with(t *testing.T, config, path, value string) string {
	t.Helper()
	key, rest, deeper := strings.Cut(path, ".")
	members := map[string]json.RawMessage{}
	must.Do(t, json.Unmarshal([]byte(cmp.Or(config, "{}")), &members))
	if deeper {
		value = with(t, string(members[key]), rest, value)
	}
	members[key] = json.RawMessage(value)
	text, err := json.Marshal(members)
	must.Do(t, err)
	return string(text)
}

// translate returns a bundle, and its mounts as lines of text.
func translate(config string, host oci.Host) (*oci.Bundle, []string, error) {
	files := fakehost.New("/b/config.json = "+config, "/b/rootfs/etc/key", "/b/other/", "/b/data/", "/b/nested/disk/", "/dev/null")
	b, err := oci.Read(files, "/b", host)
	if err != nil {
		return nil, nil, err
	}
	v := view.New(files, view.Policy{}, view.Caller{AccountHome: "/", CurrentDir: "/"}, "/b")
	err = b.AddMounts(v, func() error { return nil })
	if err == nil {
		err = v.Finish(b.Dir)
	}
	return b, fakehost.Describe(v), err
}

// A fieldCase is a value for a field, and what must become of it.
type fieldCase struct {
	path, value string
	want        treatment
}

// fields gives a treatment to every field of the runtime specification. An entry
// also stands for the fields below it that have no entry of their own.
var fields = []fieldCase{
	{"ociVersion", `"2.0.0"`, refused},
	{"annotations", `{"a": "b"}`, inert},
	{"hostname", `"box"`, applied},
	{"domainname", `"example.com"`, named},
	{"root.path", `"other"`, applied},
	{"root.readonly", `true`, applied},
	{"mounts", `[{"destination": "/data", "type": "bind", "source": "data", "options": ["ro"]}]`, applied},
	{"mounts.uidMappings", `[{"destination": "/data", "uidMappings": [{"size": 1}]}]`, refused},
	{"mounts.gidMappings", `[{"destination": "/data", "gidMappings": [{"size": 1}]}]`, refused},
	{"hooks", `{"poststop": [{"path": "/bin/true"}]}`, refused},
	{"vm", `{}`, refused},
	{"windows", `{}`, named},
	{"solaris", `{}`, named},
	{"zos", `{}`, named},
	{"freebsd", `{}`, named},

	{"process.args", `["sh"]`, applied},
	{"process.env", `["A=1"]`, applied},
	{"process.cwd", `"/etc"`, applied},
	{"process.commandLine", `"cmd.exe"`, named},
	{"process.terminal", `true`, named},
	{"process.consoleSize", `{"height": 1}`, named},
	{"process.user.uid", `7`, applied},
	{"process.user.gid", `7`, applied},
	{"process.user.umask", `63`, applied},
	{"process.user.additionalGids", `[29]`, named},
	{"process.user.username", `"ann"`, named},
	{"process.rlimits", `[{"type": "RLIMIT_CORE", "soft": 1, "hard": 2}]`, applied},
	{"process.capabilities", `{"bounding": ["CAP_KILL"], "permitted": ["CAP_KILL"], "effective": [], "inheritable": [], "ambient": []}`, applied},
	{"process.capabilities.bounding", `["CAP_SYS_ADMIN"]`, named},
	{"process.capabilities.ambient", `["CAP_KILL"]`, named},
	{"process.noNewPrivileges", `false`, named},
	{"process.apparmorProfile", `"strict"`, refused},
	{"process.selinuxLabel", `"a:b:c"`, refused},
	{"process.oomScoreAdj", `500`, applied},
	{"process.oomScoreAdj", `0`, named},
	{"process.scheduler", `{"policy": "SCHED_BATCH", "nice": 3, "flags": ["SCHED_FLAG_RESET_ON_FORK"]}`, applied},
	{"process.scheduler.policy", `"SCHED_FIFO"`, named},
	{"process.scheduler.nice", `-1`, named},
	{"process.scheduler.flags", `["SCHED_FLAG_RECLAIM"]`, named},
	{"process.scheduler.priority", `1`, named},
	{"process.scheduler.runtime", `1`, named},
	{"process.scheduler.deadline", `1`, named},
	{"process.scheduler.period", `1`, named},
	{"process.ioPriority", `{"class": "IOPRIO_CLASS_BE", "priority": 6}`, applied},
	{"process.ioPriority.class", `"IOPRIO_CLASS_RT"`, named},
	{"process.execCPUAffinity", `{"final": "0"}`, named},

	{"linux.uidMappings", `[{"containerID": 0, "hostID": 7, "size": 1}]`, applied},
	{"linux.gidMappings", `[{"containerID": 0, "hostID": 7, "size": 1}]`, applied},
	{"linux.uidMappings", `[{"size": 65536}]`, named},
	{"linux.namespaces", `[{"type": "pid"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"}, {"type": "cgroup"}, {"type": "user"}, {"type": "network"}]`, applied},
	{"linux.namespaces", `[{"type": "time"}]`, named},
	{"linux.namespaces.path", `[{"type": "network", "path": "/run/netns/a"}]`, refused},
	{"linux.sysctl", `{"net.ipv4.ping_group_range": "0 0", "net.ipv4.ip_unprivileged_port_start": "0"}`, named},
	{"linux.sysctl", `{"net.ipv4.ip_unprivileged_port_start": "2000"}`, refused},
	{"linux.sysctl", `{"kernel.shmmax": "1"}`, refused},
	{"linux.cgroupsPath", `"/a"`, named},
	{"linux.devices", `[{"path": "/dev/fuse", "type": "c", "major": 10, "minor": 229}]`, named},
	{"linux.netDevices", `{"eth0": {}}`, named},
	{"linux.rootfsPropagation", `"shared"`, named},
	{"linux.maskedPaths", `["/etc/key"]`, applied},
	{"linux.maskedPaths", `["/dev/random"]`, applied},
	{"linux.readonlyPaths", `["/etc"]`, applied},
	{"linux.readonlyPaths", `["/dev"]`, applied},
	{"linux.mountLabel", `"a:b:c"`, named},
	{"linux.intelRdt", `{}`, refused},
	{"linux.memoryPolicy", `{"mode": "MPOL_LOCAL"}`, named},
	{"linux.personality.domain", `"LINUX32"`, applied},
	{"linux.personality.flags", `["A"]`, named},
	{"linux.timeOffsets", `{"monotonic": {"secs": 1}}`, named},

	{"linux.seccomp", `{"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 38, "syscalls": [{"names": ["execve"], "action": "SCMP_ACT_ALLOW"},
		{"names": ["read"], "action": "SCMP_ACT_ERRNO", "errnoRet": 1, "args": [{"index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": 1, "valueTwo": 1}]}]}`, applied},
	{"linux.seccomp", `{"defaultAction": "SCMP_ACT_NOTIFY"}`, refused},
	{"linux.seccomp.architectures", `["SCMP_ARCH_X86", "SCMP_ARCH_ARM"]`, named},
	{"linux.seccomp.flags", `["SECCOMP_FILTER_FLAG_LOG"]`, named},
	{"linux.seccomp.listenerPath", `"/run/agent"`, named},
	{"linux.seccomp.listenerMetadata", `"a"`, named},

	// Package scope enforces the resources that are handed on, or refuses the run.
	{"linux.resources.devices", `[{"allow": true}]`, named},
	{"linux.resources.network", `{"classID": 1}`, named},
	{"linux.resources.pids.limit", `50`, applied},
	{"linux.resources.pids.limit", `0`, named},
	{"linux.resources.memory", `{"limit": 2, "reservation": 1, "swap": 3}`, applied},
	{"linux.resources.memory.kernel", `1`, named},
	{"linux.resources.memory.kernelTCP", `1`, named},
	{"linux.resources.memory.swappiness", `0`, named},
	{"linux.resources.memory.disableOOMKiller", `true`, named},
	{"linux.resources.memory.useHierarchy", `true`, inert},
	{"linux.resources.memory.checkBeforeUpdate", `true`, inert},
	{"linux.resources.cpu", `{"shares": 2, "quota": 1, "burst": 1, "period": 1, "cpus": "0", "mems": "0", "idle": 0}`, applied},
	{"linux.resources.cpu.realtimeRuntime", `1`, named},
	{"linux.resources.cpu.realtimePeriod", `1`, named},
	{"linux.resources.blockIO", `{"weight": 10, "weightDevice": [{"major": 8, "minor": 0, "weight": 10}], "throttleReadBpsDevice": [{"rate": 1}],
		"throttleWriteBpsDevice": [], "throttleReadIOPSDevice": [], "throttleWriteIOPSDevice": []}`, applied},
	{"linux.resources.blockIO.leafWeight", `10`, named},
	{"linux.resources.blockIO.weightDevice.leafWeight", `[{"leafWeight": 10}]`, named},
	{"linux.resources.hugepageLimits", `[{"pageSize": "2MB", "limit": 1}]`, applied},
	{"linux.resources.rdma", `{"a": {"hcaHandles": 1, "hcaObjects": 1}}`, applied},
	{"linux.resources.unified", `{"memory.high": "1"}`, applied},
}

// setField returns the smallest valid configuration that has the value.
func setField(t *testing.T, path, value string) string {
	config := minimal
	for parent, needed := range map[string]string{
		"linux.seccomp": `{"defaultAction": "SCMP_ACT_ALLOW"}`, "linux.personality": `{"domain": "LINUX"}`, "process.scheduler": `{"policy": "SCHED_OTHER"}`,
	} {
		if strings.HasPrefix(path, parent+".") {
			config = with(t, config, parent, needed)
		}
	}
	// The value for a field of a list's items is the whole list.
	if last := strings.LastIndex(path, "."); last > 0 && strings.HasPrefix(value, "[{") && strings.Contains(value, `"`+path[last+1:]+`":`) {
		path = path[:last]
	}
	return with(t, config, path, value)
}

func TestEveryFieldIsAppliedNamedOrRefused(t *testing.T) {
	effect := func(b *oci.Bundle, mounts []string) string {
		text, err := json.Marshal(b)
		must.Do(t, err)
		return fmt.Sprint(string(text), mounts)
	}
	plain, plainMounts, err := translate(minimal, newHost())
	if err != nil || plain.Unapplied != nil {
		t.Fatalf("the minimal bundle: %+v, %v", plain, err)
	}
	for _, f := range fields {
		b, mounts, err := translate(setField(t, f.path, f.value), newHost())
		// A message has the last part of the path. Capabilities are named whatever their set.
		parts := strings.Split(f.path, ".")
		name := parts[len(parts)-1]
		if strings.HasPrefix(f.path, "process.capabilities") {
			name = "capabilities"
		}
		refusal, _ := errors.AsType[*report.Error](err)
		var ok bool
		switch f.want {
		case applied:
			ok = err == nil && b.Unapplied == nil && effect(b, mounts) != effect(plain, plainMounts)
		case named:
			ok = err == nil && strings.Contains(strings.Join(b.Unapplied, ";"), name)
		case refused:
			ok = refusal != nil && strings.Contains(refusal.Cause, name) && refusal.Code != "" && refusal.Field == string(fault.Bundle)
		case inert:
			ok = err == nil && b.Unapplied == nil
		}
		if !ok {
			t.Errorf("%s = %s is not %s: %v, %+v", f.path, f.value, f.want, err, b)
		}
	}
}

// leaves returns the paths of the fields below t that hold no further fields.
func leaves(t reflect.Type, path string) []string {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return leaves(t.Elem(), path)
	case reflect.Struct:
		var paths []string
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				paths = append(paths, leaves(field.Type, strings.TrimPrefix(path+"."+name, "."))...)
			}
		}
		return paths
	}
	return []string{path}
}

// This fails when a newer runtime-spec adds a field, until that has a treatment.
func TestTheTableHasEveryFieldOfTheSpecification(t *testing.T) {
	for _, path := range leaves(reflect.TypeFor[specs.Spec](), "") {
		covered := false
		for _, f := range fields {
			mentioned := strings.Contains(f.value, `"`+path[strings.LastIndex(path, ".")+1:]+`":`)
			// What is said of a whole object holds for its parts, unless it is applied
			// or has parts with other treatments. Then each part must be tried.
			whole := f.want != applied && !slices.ContainsFunc(fields, func(other fieldCase) bool {
				return other.path == f.path && other.want == applied
			})
			covered = covered || f.path == path || strings.HasPrefix(path, f.path+".") && (whole || mentioned)
		}
		if !covered {
			t.Errorf("%s has no treatment", path)
		}
	}
}

func TestEveryUnknownFieldIsNamed(t *testing.T) {
	config := with(t, with(t, minimal, "process.novel", "1"), "mounts", `[{"destination": "/t", "TYPE": "tmpfs", "odd": 1}]`)
	b, _, err := translate(config, newHost())
	must.Do(t, err)
	if want := []string{`unknown field "mounts.odd"`, `unknown field "process.novel"`}; !slices.Equal(b.Unapplied, want) {
		t.Errorf("got %q", b.Unapplied)
	}
}

func TestTheListOfUnappliedFieldsIsBounded(t *testing.T) {
	var keys strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&keys, `"novel%d": 1, `, i)
	}
	b, _, err := translate("{"+keys.String()+minimal[1:], newHost())
	must.Do(t, err)
	if len(b.Unapplied) != 201 || b.Unapplied[200] != "and more" {
		t.Errorf("got %d names", len(b.Unapplied))
	}
}

func TestTheZerosThatEnginesWriteAskForNothing(t *testing.T) {
	b, _, err := translate(with(t, minimal, "linux.resources", `{"devices": [{"allow": false}], "pids": {},
		"memory": {"limit": 0, "disableOOMKiller": false}, "cpu": {"shares": 0}, "blockIO": {"weight": 0, "throttleReadBpsDevice": []}}`), newHost())
	must.Do(t, err)
	if !reflect.DeepEqual(*b.Resources, specs.LinuxResources{}) || b.Unapplied != nil {
		t.Errorf("got %+v, without %q", b.Resources, b.Unapplied)
	}
}

func TestAnErrorInTheConfigurationGivesItsLine(t *testing.T) {
	for _, wrong := range []string{`"/",,`, `7,`} {
		if _, _, err := translate(strings.Replace(minimal, `"/",`, wrong, 1), newHost()); err == nil || !strings.Contains(err.Error(), "line 2:") {
			t.Errorf("with %s: %v", wrong, err)
		}
	}
}

func TestWhoTheProcessIsOnTheHost(t *testing.T) {
	root, inDocker, ann := newHost(), newHost(), oci.Host{User: oci.User{UID: 1000, GID: 1000}}
	inDocker.Groups = []int{0, 999}
	for _, c := range []struct {
		host      oci.Host
		user      string
		want      *oci.User
		unapplied int
	}{
		{root, `{"additionalGids": [0]}`, nil, 0},
		{root, `{"uid": 5, "gid": 6, "additionalGids": [6]}`, &oci.User{UID: 5, GID: 6, Groups: []int{6}}, 0},
		{root, `{"additionalGids": [0, 29]}`, &oci.User{Groups: []int{0, 29}}, 1},
		{inDocker, `{}`, &oci.User{}, 0},
		{ann, `{"additionalGids": [0]}`, nil, 0},
		{ann, `{"additionalGids": [29]}`, nil, 1},
	} {
		b, _, err := translate(with(t, minimal, "process.user", c.user), c.host)
		must.Do(t, err)
		if !reflect.DeepEqual(b.HostUser, c.want) || len(b.Unapplied) != c.unapplied {
			t.Errorf("%s for %+v: got %+v and %q", c.user, c.host.User, b.HostUser, b.Unapplied)
		}
	}
}
