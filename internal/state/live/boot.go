package live

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// BootID returns the kernel's id for this boot, or "" if it cannot be read.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// SinceBoot returns the seconds since this boot, by a clock that nobody can set.
func SinceBoot() float64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano()).Seconds()
}
