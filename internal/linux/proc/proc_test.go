package proc

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzStat(f *testing.F) {
	for _, name := range []string{"sh", "", "a) S 1 2 3 \n(b", "((", "\xff)"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat([]byte(name))
		got, err := parseStat(fmt.Appendf(nil, "9 (%s) Z 1 2 3 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 777 0 0\n", name))
		if want := (Stat{Name: name, State: 'Z', Parent: 1, PGID: 2, SID: 3, StartTicks: 777}); got != want || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

// The kernel escapes a newline in a name, and nothing else.
func FuzzStatus(f *testing.F) {
	for _, name := range []string{"sh", "", "Uid:\t0", "\nUid:\t0", "\rUid: 0"} {
		f.Add(name, 1000)
	}
	f.Fuzz(func(t *testing.T, name string, uid int) {
		_, _ = parseNumber([]byte(name), "Uid")
		status := fmt.Sprintf("Name:\t%s\nPid:\t9\nUid:\t%d\t1\t2\t3\n", strings.ReplaceAll(name, "\n", `\n`), uid)
		if got, err := parseNumber([]byte(status), "Uid"); got != uid || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	})
}

func TestReadsThisProcess(t *testing.T) {
	if stat, err := ReadStat(os.Getpid()); stat.Parent != os.Getppid() || stat.PGID != unix.Getpgrp() || err != nil {
		t.Errorf("the stat is %+v, %v", stat, err)
	}
	if uid, err := UID(os.Getpid()); uid != os.Getuid() || err != nil {
		t.Errorf("the user is %d, %v", uid, err)
	}
}
