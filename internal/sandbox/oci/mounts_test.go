package oci_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
)

// mount returns a configuration with one mount, given as "DESTINATION TYPE SOURCE OPTION...".
func mount(t *testing.T, line string) string {
	words := strings.Fields(line)
	mounts, err := json.Marshal([]specs.Mount{{Destination: words[0], Type: words[1], Source: words[2], Options: words[3:]}})
	must.Do(t, err)
	return with(t, minimal, "mounts", string(mounts))
}

func TestAMountBecomesEntries(t *testing.T) {
	_, plain, err := translate(minimal, newHost())
	must.Do(t, err)
	for _, c := range []struct{ mount, want, named string }{
		{"/d bind data rbind nosuid", "+rw /d /b/data", ""},
		{"d none data rbind ro", "+ro /d /b/data", ""},
		{"/d bind data rbind ro rw", "+ro /d /b/data", "rw"},
		{"/d bind data rbind mode=755", "+rw /d /b/data", "mode=755"},
		{"/d bind data rbind Z", "+rw /d /b/data", "Z"},
		{"/d bind nested rbind", "+rw /d /b/nested", ""},
		{"/d bind nested bind", "+rw /d /b/nested, +hidden /d/disk", ""},
		{"/etc/key bind /dev/null bind ro", "+rw /etc/key /dev/null (dev)", ""},
		{"/t tmpfs tmpfs size=1k ro", "+tmpfs /t (ro) (1024 bytes)", ""},
		{"/t tmpfs tmpfs size=10%", "+tmpfs /t (104857600 bytes)", ""},
		{"/t tmpfs tmpfs nr_inodes=1k", "+tmpfs /t", "nr_inodes"},
		{"/dev tmpfs tmpfs nosuid mode=755 ro", "-dev /dev, +dev /dev (ro)", ""},
		{"/dev tmpfs tmpfs size=1m", "", "size=1m"},
		{"/dev/pts devpts devpts newinstance gid=5", "", "gid=5"},
		{"/dev/shm tmpfs shm noexec", "+tmpfs /dev/shm", "noexec"},
		{"/proc proc proc noexec hidepid=2", "", "hidepid"},
		{"/sys/fs/cgroup cgroup cgroup noexec ro", "+cgroup /sys/fs/cgroup (ro)", ""},
		{"/sys/fs/cgroup cgroup2 cgroup rw", "+cgroup /sys/fs/cgroup", "writing"},
		{"/sys sysfs sysfs", "+tmpfs /sys (ro)", "sysfs"},
	} {
		b, mounts, err := translate(mount(t, c.mount), newHost())
		must.Do(t, err)
		got, named := strings.Join(fakehost.Difference(plain, mounts), ", "), strings.Join(b.Unapplied, "; ")
		if got != c.want || !strings.Contains(named, c.named) || (named == "") != (c.named == "") {
			t.Errorf("%s: got %q, and without %q", c.mount, got, named)
		}
	}
}

// These are the options that the specification lists for Linux.
func TestOnlyAnOptionThatConfinesIsRefused(t *testing.T) {
	confining := strings.Fields("noexec rnoexec nosymfollow rnosymfollow idmap ridmap")
	others := strings.Fields(`async atime bind defaults dev diratime dirsync exec iversion lazytime loud mand noatime nodev nodiratime
		noiversion nolazytime nomand norelatime nostrictatime nosuid private ratime rbind rdev rdiratime relatime remount rexec rnoatime
		rnodev rnodiratime rnorelatime rnostrictatime rnosuid ro rprivate rrelatime rro rrw rshared rslave rstrictatime rsuid rsymfollow
		runbindable rw shared silent slave strictatime suid symfollow sync tmpcopyup unbindable`)
	for _, option := range slices.Concat(confining, others) {
		for _, line := range []string{"/d bind data rbind ", "/t tmpfs data "} {
			if _, _, err := translate(mount(t, line+option), newHost()); (err != nil) != slices.Contains(confining, option) {
				t.Errorf("%s: %v", line+option, err)
			}
		}
	}
}
