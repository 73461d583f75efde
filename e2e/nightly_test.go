package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// backupScript does what /etc/backup.env tells it to, and leaves a daemon if it fails.
const backupScript = `#!/bin/sh
echo "backing up, at nice $(nice) and $(ionice)"
[ "$STATUS" = 0 ] || setsid sleep 600 &
while [ -e /run/backup-is-slow ]; do sleep 0.05; done
exit "$STATUS"
`

// TestDocsNightlyJob installs the manual's units and the shipped ones, and follows a job through a
// good night, a skipped one and a bad one. It changes the system's units, so it is not parallel.
func TestDocsNightlyJob(t *testing.T) {
	testhost.Once(t)
	a := newArena(t, testhost.Root, testhost.Systemd, testhost.Disposable)
	page := readText(t, "../docs/operators.md")
	units, commands := blocks(page, "ini"), blocks(page, "sh")
	cgrun, err := exec.LookPath("cgrun")
	must.Do(t, err)
	install := func(path, content string) {
		must.Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must.Do(t, os.WriteFile(path, []byte(strings.ReplaceAll(content, "ExecStart=cgrun", "ExecStart="+cgrun)), 0o755))
		t.Cleanup(func() { _ = os.Remove(path) })
	}
	const dir, log = "/etc/systemd/system/", "/var/log/nightly-backup.log"
	install(dir+"nightly-backup.service", units[0])
	install(dir+"nightly-backup.timer", units[1]+"[Timer]\nOnActiveSec=0\nAccuracySec=1ms\n")
	install(dir+"cgrun-metrics.service", readText(t, "../configs/systemd/cgrun-metrics.service")+"[Unit]\nStartLimitIntervalSec=0\n")
	install(dir+"cgrun-metrics.timer", readText(t, "../configs/systemd/cgrun-metrics.timer"))
	install(metricsFile, "")
	install(log, "")
	install("/usr/local/bin/backup", backupScript)
	install("/etc/backup.env", "STATUS=0\n")
	t.Cleanup(func() {
		_ = exec.Command("sh", "-c", "systemctl disable --now nightly-backup.timer cgrun-metrics.timer; systemctl reset-failed nightly-backup.service").Run()
	})
	wantAlerts := func(after time.Duration, want ...string) {
		t.Helper()
		// The second start cannot be merged with one that the timer began earlier.
		a.run("0", "sh", "-ec", "systemctl start cgrun-metrics.service; systemctl start cgrun-metrics.service")
		if got := firingAlerts(t, time.Now().Add(after)); !slices.Equal(got, want) {
			t.Fatalf("%v from now the alerts are %q, want %q\n%s", after, got, want, readText(t, metricsFile))
		}
	}
	logHas := func(runs int) func() error {
		return func() error {
			if text := readText(t, log); strings.Count(text, "backing up, at nice 10 and idle\n") != runs {
				return fmt.Errorf("want %d runs in the log: %q", runs, text)
			}
			return nil
		}
	}

	a.run("0", "sh", "-ec", commands[1])
	eventually(t, logHas(1))
	eventually(t, func() error { return unitHas("nightly-backup.service", "ActiveState=inactive", "Result=success") })
	wantAlerts(25 * time.Hour)
	wantAlerts(27*time.Hour, "CgrunNightlyJobOverdue")

	// A start by hand and the service's each give way to the other.
	byHand := a.start("by-hand", "cgrun", "--unit", "nightly-backup", "--", "sh", "-c", "touch started; until [ -e done ]; do sleep 0.05; done")
	eventually(t, func() error { _, err := os.Stat(a.path("started")); return err })
	a.run("0", "sh", "-ec", "systemctl start nightly-backup.service; touch done")
	byHand.wait()
	must.Do(t, logHas(1)())
	install("/run/backup-is-slow", "")
	install("/etc/backup.env", "STATUS=3\n")
	a.run("0", "systemctl", "start", "--no-block", "nightly-backup.service")
	eventually(t, logHas(2))
	a.run("0", "cgrun", "--unit", "nightly-backup", "--if-running=skip", "--", "false")
	must.Do(t, os.Remove("/run/backup-is-slow"))

	eventually(t, func() error { return unitHas("nightly-backup.service", "ActiveState=failed", "ExecMainStatus=3") })
	wantAlerts(0, "CgrunNightlyJobFailed")
	told := a.run("0", "sh", "-ec", `sudo() { "$@"; }; `+commands[2]).stdout
	for _, want := range []string{`nightly-backup.scope .* exited 3 +clean`, `the command exited with 3`, `(?m)^cgrun: killed 1 leftover process: sleep 600`} {
		if !regexp.MustCompile(want).MatchString(told) {
			t.Errorf("no %q in:\n%s", want, told)
		}
	}
	install("/etc/backup.env", "STATUS=0\n")
	a.run("0", "systemctl", "start", "nightly-backup.service")
	wantAlerts(0)
}

const metricsFile = "/var/lib/prometheus/node-exporter/cgrun.prom"

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must.Do(t, err)
	return string(content)
}

// firingAlerts applies the shipped rules for units to the metrics' file. The test hosts have no
// Prometheus, so it understands only the two forms that those rules have.
func firingAlerts(t *testing.T, now time.Time) (firing []string) {
	t.Helper()
	rule := regexp.MustCompile(`alert: (\w+)\n +expr: (time\(\) - )?(\w+)\{unit=~"(.*)"\} > (\d+)( \* 3600)?\n`)
	for _, parts := range rule.FindAllStringSubmatch(readText(t, "../configs/prometheus/cgrun.rules.yml"), -1) {
		alert, isAge, metric, units, inHours := parts[1], parts[2] != "", parts[3], parts[4], parts[6] != ""
		series := regexp.MustCompile(`(?m)^` + metric + `\{user="root",unit="` + units + `"\} (\S+)$`).FindStringSubmatch(readText(t, metricsFile))
		if series == nil {
			t.Fatalf("%s has no series to watch", alert)
		}
		value, badValue := strconv.ParseInt(series[1], 10, 64)
		limit, badLimit := strconv.ParseInt(parts[5], 10, 64)
		must.Do(t, errors.Join(badValue, badLimit))
		if isAge {
			value = now.Unix() - value
		}
		if inHours {
			limit *= 3600
		}
		if value > limit {
			firing = append(firing, alert)
		}
	}
	return firing
}
