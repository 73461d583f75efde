package scope

import (
	"os"
	"path/filepath"
	"testing"
)

func TestADeviceWhoseNameWouldBeMisreadGoesByItsNumber(t *testing.T) {
	link := filepath.Join(t.TempDir(), `My\x20Disk`)
	if err := os.Symlink("/dev/null", link); err != nil {
		t.Fatal(err)
	}
	for device, want := range map[string]string{link: "/dev/char/1:3", "/dev/not-yet": "/dev/not-yet", "char-pts": "char-pts", "/dev/no%n": ""} {
		if got, err := unitDevice(device); got != want || (err == nil) != (want != "") {
			t.Errorf("%s became %q, %v; want %q", device, got, err, want)
		}
	}
}
