package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/must"
)

func TestThePrintedAppArmorProfileIsTheShippedOne(t *testing.T) {
	shipped, err := os.ReadFile("../../configs/apparmor/cgrun-bwrap")
	must.Do(t, err)
	file := filepath.Join(t.TempDir(), "made/profile")
	command := strings.Replace(writeFile(file, appArmorProfile("/usr/bin/bwrap")...), "| sudo ", "| ", 1)
	must.Do(t, exec.CommandContext(t.Context(), "sh", "-c", command).Run())
	written, err := os.ReadFile(file)
	must.Do(t, err)
	var want strings.Builder
	for line := range strings.Lines(string(shipped)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !strings.HasPrefix(line, "include if exists") {
			want.WriteString(line + "\n")
		}
	}
	if string(written) != want.String() {
		t.Errorf("got\n%swant\n%s", written, want.String())
	}
}

func TestFixDoesNotReviveACancelledWaiver(t *testing.T) {
	store := profile.Store{Dirs: []string{t.TempDir(), t.TempDir()}}
	host, own := filepath.Join(store.Dirs[0], "config.toml"), filepath.Join(store.Dirs[1], "config.toml")
	must.Do(t, os.WriteFile(own, []byte("allow-missing = []"), 0o600))
	must.Do(t, checkNotCancelling(store, own))
	must.Do(t, os.WriteFile(host, []byte(`allow-missing = ["cgroup"]`), 0o600))
	if err := checkNotCancelling(store, own); err == nil || !strings.Contains(err.Error(), own+":1") {
		t.Errorf("got %v", err)
	}
}
