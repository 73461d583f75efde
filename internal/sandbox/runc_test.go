package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

// asUnderRunc runs a script in a bundle that a jq filter has changed, and requires
// the output that runc gives.
func (b *bench) asUnderRunc(filter, script string) outcome {
	b.Helper()
	must.Do(b, os.WriteFile(b.home+"/bundle/rootfs/etc/script", []byte(script), 0o644))
	// Device rules would need a BPF program, which not every test host allows.
	b.configure(`.process.args = ["sh", "/etc/script"] | del(.linux.resources) | ` + filter)
	env := b.request.Env
	b.request.Env = nil
	o, err := b.run()
	b.request.Env = env
	must.Do(b, err)
	want := b.host(`cd ~/bundle; runc --root "$ROOT/runc" run --no-new-keyring cgrun-test-$$ 2>&1`)
	if o.status != 0 || o.output != want {
		b.Errorf("with %s: status %#x and\n%s\nunder runc:\n%s", filter, o.status, o.output, want)
	}
	return o
}

// callProgram makes the system call that its arguments describe, and prints the errno.
const callProgram = `#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
	unsigned long n[4] = {0};
	for (int i = 1; i < argc; i++) n[i - 1] = strtoul(argv[i], 0, 0);
	printf("%d\n", syscall(n[0], n[1], n[2], n[3], 0, 0, 0) < 0 ? errno : 0);
}`

func newImageWithCall(t *testing.T) *bench {
	b := newImage(t)
	must.Do(t, os.WriteFile(b.root+"/call.c", []byte(callProgram), 0o644))
	b.host(`gcc -static -o ~/bundle/rootfs/bin/call "$ROOT/call.c"`)
	return b
}

// The calls here only ask for a number, whatever their arguments.
func TestSeccompRulesActAsUnderRunc(t *testing.T) {
	b := newImageWithCall(t)
	var script strings.Builder
	try := func(call int, arguments ...string) {
		for _, args := range arguments {
			fmt.Fprintf(&script, "echo %d %s: $(call %[1]d %[2]s 2>&1; echo $?)\n", call, args)
		}
	}
	var rules []string
	// Each operator has its own value of the first argument.
	for i, op := range []string{"EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ"} {
		rules = append(rules, fmt.Sprintf(`{names: ["getpgid"], action: "SCMP_ACT_ERRNO", errnoRet: 70,
			args: [{index: 0, op: "SCMP_CMP_EQ", value: %d}, {index: 1, op: "SCMP_CMP_%s", value: 4294967302, valueTwo: 4294967300}]}`, 9000+i, op))
		for _, value := range []string{"6", "7", "0x100000005", "0x100000006", "0x100000007", "0x200000000"} {
			try(unix.SYS_GETPGID, fmt.Sprint(9000+i, " ", value))
		}
	}
	rules = append(rules,
		`{names: ["getsid", "no_such_call"], action: "SCMP_ACT_ERRNO", args: [{index: 0, op: "SCMP_CMP_EQ", value: 8001}, {index: 0, op: "SCMP_CMP_EQ", value: 8002}]}`,
		`{names: ["getsid"], action: "SCMP_ACT_KILL_PROCESS", args: [{index: 0, op: "SCMP_CMP_EQ", value: 8003}]}`,
		`{names: ["getsid"], action: "SCMP_ACT_TRAP", args: [{index: 0, op: "SCMP_CMP_EQ", value: 8004}]}`,
		`{names: ["getsid"], action: "SCMP_ACT_TRACE", args: [{index: 0, op: "SCMP_CMP_EQ", value: 8005}]}`,
		`{names: ["getsid"], action: "SCMP_ACT_LOG", args: [{index: 0, op: "SCMP_CMP_EQ", value: 8006}]}`,
		`{names: ["getpriority"], action: "SCMP_ACT_ERRNO", errnoRet: 71, args: [{index: 0, op: "SCMP_CMP_EQ", value: 0}]}`,
		`{names: ["getpriority"], action: "SCMP_ACT_ALLOW"}`,
		`{names: ["getpriority"], action: "SCMP_ACT_ERRNO", errnoRet: 72}`,
		`{names: ["getpriority"], action: "SCMP_ACT_ERRNO", errnoRet: 73}`)
	try(unix.SYS_GETSID, "8000", "8001", "8002", "8003", "8004", "8005", "8006")
	try(unix.SYS_GETPRIORITY, "0", "1")
	o := b.asUnderRunc(`.linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", syscalls: [`+strings.Join(rules, ",")+`]}`, "exec 2>/dev/null\n"+script.String())
	contains(t, o.output, "9000 0x100000006: 70 0", "9000 6: 3 0", "8002: 1 0", "8003: Bad system call 159", " 0: 72 0")
}

// The profile has the shape of those that container engines write: it denies by
// default, lists what is allowed, and has conditions on a few calls.
func TestAnEnginesProfileActsAsUnderRunc(t *testing.T) {
	b := newImageWithCall(t)
	profile, err := os.ReadFile("testdata/seccomp.json")
	must.Do(t, err)
	script := fmt.Sprintf(`grep ^Seccomp: /proc/self/status; echo a | tr a b; (sleep 0 & wait); mkdir /dev/shm/d && echo made
		echo unlisted $(call %d); echo newer $(call %d); echo clone3 $(call %d)
		echo personality $(call %[4]d 0xffffffff) $(call %[4]d 0x40000); echo namespace $(call %d %d)`,
		unix.SYS_GETSID, unix.SYS_PROCESS_MRELEASE, unix.SYS_CLONE3, unix.SYS_PERSONALITY, unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS)
	o := b.asUnderRunc(`.linux.seccomp = `+string(profile), script)
	contains(t, o.output, "made", "unlisted 1\n", "newer 38\n", "clone3 38\n", "personality 0 1\n", "namespace 1\n")
	o = b.asUnderRunc(`.linux.seccomp = `+string(profile)+` | .linux.seccomp.defaultErrnoRet = 38`, script)
	contains(t, o.output, "unlisted 38\n")
}

// The gate looks through PATH and reports a failure with calls that a profile may deny.
func TestAProfileBindsOnlyTheCommand(t *testing.T) {
	b := newImage(t)
	deny := func(action, calls string) {
		b.configure(fmt.Sprintf(`.linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", syscalls: [{action: %q, names: (%q | split(" "))}]}`, action, calls))
	}
	deny("SCMP_ACT_KILL_PROCESS", "faccessat ppoll sendmsg recvmsg waitid pidfd_open setsid close_range")
	contains(t, b.inside(`grep Seccomp_filters /proc/1/status /proc/self/status | awk '{ n[NR] = $2 } END { print "more:", n[2] - n[1] }'`).output, "more: 1")
	if _, err := b.run("absent"); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a missing program: %v", err)
	}
	// A gate that can neither report nor exit must still end.
	b.host(`echo '#!/absent' >~/bundle/rootfs/bin/broken; chmod +x ~/bundle/rootfs/bin/broken`)
	deny("SCMP_ACT_ERRNO", "sendto exit exit_group")
	if o, err := b.run("broken"); err != nil || !o.status.Signaled() {
		t.Errorf("status %#x, %v", o.status, err)
	}
}

func TestCapabilitySetsAreAsUnderRunc(t *testing.T) {
	b := newImage(t)
	const both = `["CAP_KILL", "CAP_NET_BIND_SERVICE"]`
	filters := []string{
		`.process.capabilities = {bounding: ` + both + `, permitted: ` + both + `, effective: ` + both + `}`,
		`.process.capabilities = {bounding: ` + both + `, permitted: ["CAP_KILL"]}`,
		`.process.capabilities = {bounding: ` + both + `, permitted: ` + both + `, inheritable: ` + both + `, ambient: ["CAP_KILL"]}`,
	}
	if os.Getuid() == 0 {
		b.host(`chmod 755 "$ROOT" "$ROOT/.."`)
		filters = append(filters, filters[2]+` | .process.user = {uid: 4321, gid: 4321}`)
	}
	for _, filter := range filters {
		if o := b.asUnderRunc(filter, `grep ^Cap /proc/self/status`); strings.Contains(o.warnings, "capabilities") {
			t.Error(o.warnings)
		}
	}
}

func TestProcessSettingsAreAsUnderRunc(t *testing.T) {
	b := newImage(t)
	b.host(`mkdir ~/bundle/data; echo hello >~/bundle/data/file`)
	o := b.asUnderRunc(`.process.oomScoreAdj = 900 | .linux.maskedPaths += ["/dev/zero"] | .mounts += [
		{destination: "/data", type: "bind", source: "data", options: ["rbind", "mode=755"]},
		{destination: "/etc/marker", type: "bind", source: "/dev/null", options: ["bind", "ro"]}]`,
		`cat /proc/self/oom_score_adj /data/file /etc/marker; head -c 1 /dev/zero | wc -c`)
	contains(t, o.output, "900\nhello\n0\n")

	// Older versions of runc ignore these three.
	b.configure(`.linux.personality = {domain: "LINUX32"} | .process.scheduler = {policy: "SCHED_BATCH", nice: 19} |
		.process.ioPriority = {class: "IOPRIO_CLASS_BE", priority: 6}`)
	o = b.inside(`cat /proc/self/personality; cut -d' ' -f19,41 /proc/self/stat; ionice -p $$; cut -d' ' -f41 /proc/1/stat`)
	contains(t, o.output, "00000008\n19 3\nbest-effort: prio 6\n0\n")
}

func TestWhatCrunGeneratesRuns(t *testing.T) {
	b := newImage(t)
	for _, flag := range []string{"", "--rootless"} {
		b.host(`cd ~/bundle; rm -f config.json; crun spec ` + flag)
		b.policy.Bundle = "~/bundle"
		contains(t, b.inside(`hostname; id -u; no put /new`).output, "crun\n0\n")
	}
}
