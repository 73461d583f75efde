package e2e_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// unitEnvironmentFile has the spellings on which readers of such files disagree.
const unitEnvironmentFile = `# comment
; comment
T_PLAIN=a b  c
  T_SPACED = x
T_DOUBLE="a \"b\" \\ \$c \n $HOME"
T_SINGLE='a \ "b"'
T_JOINED="a" 'b'c "d"
T_CONTINUED=a\
b
T_LINES="a
b"
T_HASH=a # b
T_ESCAPED=a\ b\#
T_EMPTY=
T_BOTH=file
not an assignment
` + "T_CRLF=a\r\n"

// systemd has these properties only for a service, so cgrun is compared with "systemd-run --wait".
// Each case has a script that prints what its properties change, and a part of what it must print.
func TestServicePropertiesMatchSystemdRun(t *testing.T) {
	t.Parallel()
	a := newArena(t, testhost.Systemd, testhost.Disposable)
	must.Do(t, os.WriteFile(a.path("unit.env"), []byte(unitEnvironmentFile), 0o644))
	const variables = `env -0 | grep -z ^T_ | sort -z`
	type example struct {
		properties   []string
		script, want string
	}
	examples := []example{
		{[]string{`Environment=T_A=1 "T_B=b c" T_C='d e' T_D=\x41\t$X`, "Environment=T_A=2"}, variables, "T_A=2\x00T_B=b c"},
		{[]string{"Environment=T_A=1", "Environment=", "Environment=T_B=2"}, variables, "T_B=2"},
		{[]string{"EnvironmentFile=" + a.path("*.env"), "EnvironmentFile=-/missing", "Environment=T_BOTH=property"}, variables, "T_BOTH=file"},
		{[]string{"WorkingDirectory=/usr", "Nice=7", "OOMScoreAdjust=700"}, "pwd; nice; cat /proc/self/oom_score_adj", "/usr\n7\n700"},
		{[]string{"WorkingDirectory=~"}, "pwd", "/"},
		{[]string{"IOSchedulingClass=idle"}, "ionice", "idle"},
		{[]string{"IOSchedulingClass=best-effort", "IOSchedulingPriority=6"}, "ionice", "best-effort: prio 6"},
		{[]string{"IOSchedulingClass=2"}, "ionice", "best-effort: prio 4"},
		{
			[]string{"LimitNOFILE=100:200", "LimitCORE=0", "LimitCPU=1min 500ms", "LimitAS=4G:infinity", "LimitSTACK=4M", "LimitRTTIME=2s", "LimitNPROC=3000"},
			"prlimit --raw --nofile --core --cpu --as --stack --rttime --nproc", " 100 200 ",
		},
	}
	manager := "--user"
	if os.Geteuid() == 0 {
		manager = "--system"
		examples = append(examples,
			example{[]string{"User=bob", "WorkingDirectory=~"}, "id; pwd; echo $HOME $USER $LOGNAME $SHELL", "/home/bob\n/home/bob bob"},
			example{[]string{"User=bob", "Group=alice", "Nice=-3", "OOMScoreAdjust=300", "IOSchedulingClass=realtime"},
				"id -un; id -gn; nice; ionice; cat /proc/self/oom_score_adj", "bob\nalice\n-3\nrealtime"})
	}
	for _, e := range examples {
		// systemd-run expands variables in its arguments.
		must.Do(t, os.WriteFile(a.path("script"), []byte(e.script), 0o644))
		line := []string{manager, "-q", "--wait", "--pipe", "--collect"}
		for _, property := range e.properties {
			line = append(line, "-p", property)
		}
		under := func(program string) string {
			return a.run("0", slices.Concat([]string{program}, line, []string{"sh", a.path("script")})...).stdout
		}
		if ours, theirs := under("cgrun"), under("systemd-run"); ours != theirs || !strings.Contains(ours, e.want) {
			t.Errorf("%q\ncgrun:       %q\nsystemd-run: %q\nwanted in both: %q", e.properties, ours, theirs, e.want)
		}
	}
}
