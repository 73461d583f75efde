package sandbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/testhost"
)

// newImage is a bench with a busybox root in ~/bundle/rootfs, which has no
// mount points. The init must run in it, so the test binary must be static.
func newImage(t *testing.T) *bench {
	testhost.Need(t, testhost.Disposable)
	b := newBench(t)
	b.request.Env[0] += ":/usr/sbin"
	b.host(`mkdir -p ~/bundle/rootfs/bin ~/bundle/rootfs/etc; cd ~/bundle/rootfs; cp "$(command -v busybox)" bin
		for name in $(bin/busybox --list); do test -e bin/$name || ln -s busybox bin/$name; done
		echo image >etc/marker; echo root:x:0:0::/root:/bin/sh >etc/passwd; find . >../listing`)
	return b
}

// configure writes what "runc spec" does for this user, changed by a jq filter.
func (b *bench) configure(filter string) {
	b.Helper()
	flag := ""
	if os.Getuid() != 0 {
		flag = "--rootless"
	}
	b.configureWith(flag, filter)
}

func (b *bench) configureWith(flag, filter string) {
	b.Helper()
	must.Do(b, os.WriteFile(b.home+"/bundle/filter", []byte(".process.terminal = false | "+filter), 0o644))
	b.host(`cd ~/bundle; rm -f config.json; runc spec ` + flag + `; jq -f filter config.json >new; mv new config.json`)
	b.policy.Bundle = "~/bundle"
}

func (b *bench) imageIsUntouched() { b.host(`cd ~/bundle/rootfs; find . | diff - ../listing`) }

func TestRootfs(t *testing.T) {
	b := newImage(t)
	b.policy = sandbox.Policy{Rootfs: "~/bundle/rootfs", Network: sandbox.HostNetwork}
	b.changed(b.inside(`grep -q image /etc/marker; no test -e /usr; no put /etc/new; no put /bin/new; no put /new
		put file; put /tmp/file; no test -e ~/.ssh; cat /etc/hosts >hosts`))
	b.host(`test -s file; cmp hosts /etc/hosts`)
	b.policy.Hidden = []string{"/etc/marker"}
	b.inside(`test ! -s /etc/marker`)
	b.imageIsUntouched()
}

func TestLinksInARootfsLeadNowhereOnTheHost(t *testing.T) {
	b := newImage(t)
	b.host(`mkdir ~/outside; ln -s /oldroot"$HOME/outside" ~/bundle/rootfs/var`)
	b.policy.Rootfs = "~/bundle/rootfs"
	b.inside(`put /var/tmp/file`)
	b.host(`test -z "$(ls -A ~/outside)"`)
}

const survey = `id -u; id -g; hostname; pwd; env | sort; ulimit -n; ulimit -Hn; umask; cat /etc/marker
grep -E "^(CapEff|CapBnd|NoNewPrivs)" /proc/self/status
for path in /new /etc/new /dev/shm/new /data/new /frozen/new /scratch/new; do touch $path 2>/dev/null; echo $path $?; done
test -w /proc/sys/kernel/hostname; echo sysctl $?; cat /proc/keys /proc/timer_list 2>/dev/null | wc -c; ls /sys/firmware 2>/dev/null | wc -l
ls /dev/null /dev/zero /dev/urandom /dev/ptmx; stat -c %a /scratch; df -k /scratch | awk 'END { print $2 }'; grep -c : /proc/net/dev; exit 7`

func TestBundlesRunAsUnderRunc(t *testing.T) {
	flags := []string{"--rootless"}
	if os.Getuid() == 0 {
		flags = append(flags, "")
	}
	for _, flag := range flags {
		b := newImage(t)
		must.Do(t, os.WriteFile(b.home+"/bundle/rootfs/etc/survey", []byte(survey), 0o644))
		b.host(`cd ~/bundle; mkdir data; cd rootfs; find . >../listing`)
		b.configureWith(flag, `.process.args = ["sh", "/etc/survey"] | .process.cwd = "/etc" | .process.user.umask = 63 | .mounts += [
			{destination: "/data", type: "bind", source: "data", options: ["rbind"]},
			{destination: "/frozen", type: "bind", source: "data", options: ["rbind", "ro"]},
			{destination: "/scratch", type: "tmpfs", source: "tmpfs", options: ["size=1m", "mode=750"]}]`)
		env := b.request.Env
		b.request.Env = nil
		o, err := b.run()
		must.Do(t, err)
		b.request.Env = env
		b.imageIsUntouched()
		if o.status.ExitStatus() != 7 || strings.Contains(o.warnings, "sysfs") != (flag == "") {
			t.Errorf("runc spec %s: status %#x, warnings %q", flag, o.status, o.warnings)
		}
		// Device rules would need a BPF program, which not every test host allows.
		want := b.host(`cd ~/bundle; jq 'del(.linux.resources)' config.json >new; mv new config.json
			runc --root "$ROOT/runc" run --no-new-keyring cgrun-test-$$ 2>&1 || test $? = 7`)
		if o.output != want {
			t.Errorf("runc spec %s:\n%s\nunder runc:\n%s", flag, o.output, want)
		}
	}
}

func TestABundlesUserIsThatUserOnTheHost(t *testing.T) {
	testhost.Need(t, testhost.Root)
	b := newImage(t)
	b.host(`chmod 755 "$ROOT" "$ROOT/.."; mkdir -m 777 ~/bundle/data; install -m 600 /dev/null ~/bundle/data/roots`)
	b.configure(`.process.user = {uid: 4321, gid: 4322} | .mounts += [{destination: "/data", source: "data", options: ["bind"]}]`)
	b.inside(`test $(id -u):$(id -g) = 4321:4322; no cat /data/roots; put /data/made`)
	b.host(`test $(stat -c %u:%g ~/bundle/data/made) = 4321:4322`)
}

func TestAWritableRoot(t *testing.T) {
	b := newImage(t)
	b.host(`ln -s "$HOME/outside" ~/bundle/rootfs/link`)
	b.configure(`.root.readonly = false | .process.cwd = "/work" | .linux.readonlyPaths += ["/bin"] | .linux.maskedPaths += ["/etc/marker"] |
		.mounts += [{destination: "/link/inner", type: "tmpfs"}]`)
	b.inside(`put made; put /link/inner/file; no put /bin/new; test ! -s /etc/marker`)
	b.host(`test -s ~/bundle/rootfs/work/made; no test -e ~/outside`)
}

func TestFieldsThatCannotBeHonouredAreNamed(t *testing.T) {
	b := newImage(t)
	for filter, name := range map[string]string{
		`.hooks.prestart = [{path: "/bin/true"}]`:                                "hooks",
		`.linux.seccomp = {defaultAction: "SCMP_ACT_ERRNO"}`:                     "linux.seccomp",
		`.linux.sysctl = {"net.ipv4.ip_forward": "0"}`:                           "linux.sysctl",
		`.process.apparmorProfile = "strict"`:                                    "apparmorProfile",
		`.linux.namespaces += [{type: "network", path: "/run/netns/x"}]`:         "namespaces[network].path",
		`.mounts += [{destination: "/tmp", type: "tmpfs", options: ["noexec"]}]`: "mounts[/tmp] option noexec",
		`.process.rlimits[0].type = "RLIMIT_NONE"`:                               "RLIMIT_NONE",
		`.hostname = "a\u0000--share-net"`:                                       "NUL",
		`.root.path = "absent"`:                                                  "root.path",
		`del(.process)`:                                                          "needs process",
	} {
		b.configure(filter)
		b.refused(name)
	}
	b.configure(`.process.capabilities[] += ["CAP_SYS_ADMIN"] | .process.oomScoreAdj = -1000 | .novel = 1`)
	o := b.inside(`grep CapBnd /proc/self/status`)
	contains(t, o.output, "0000000020000420")
	contains(t, o.warnings, "CAP_SYS_ADMIN", "oomScoreAdj", `"novel"`)
	contains(t, strings.Join(o.report.Unapplied, " "), "CAP_SYS_ADMIN")
}

func TestRepositoriesGivenToABundleAreProtected(t *testing.T) {
	b := newImage(t)
	b.host(`git init -q`)
	b.configure(`.`)
	b.policy.Writable = []string{"."}
	enter := `cd '` + b.project + `'; put file; `
	b.inside(enter + `put .git/description; no put .git/hooks/pre-commit; echo "[core] pager = planted" >>.git/config`)
	b.host(`! grep planted .git/config`)
	b.policy.Git = sandbox.GitReadOnly
	b.inside(enter + `no put .git/description`)
}

func TestLinksInABundlesVolumeNeverWidenIt(t *testing.T) {
	b := newImage(t)
	b.host(`mkdir -p ~/bundle/data/inner`)
	b.configure(`.mounts += [{destination: "/inner", source: "data/inner", options: ["bind", "ro"]},
		{destination: "/data", source: "data", options: ["bind"]}]`)
	b.inside(`mv /data/inner /data/aside; ln -s ../../.ssh /data/inner`)
	b.refused("could have made the link")
}
