// Package headstart begins the kernel's wait for a move into a systemd scope while the rest
// of cgrun is still being initialised. That saves a tenth of a launch.
//
// It has to guess from the command line whether there will be such a move, since no setting
// has been read yet. A wrong guess changes nothing but the time, which grows by that wait.
//
// Go initialises a package after those that it imports, so this one does without os and strconv.
package headstart

import (
	"runtime"
	"syscall"

	"github.com/cgrun/cgrun/internal/linux/migration"
)

// flagsAgainst are the flags with which this process may well ask for no scope.
var flagsAgainst = []string{"--backend", "--cgroup-parent", "--detach", "--dry-run", "--help"}

func init() {
	pid := decimal(syscall.Getpid())
	_, nested := syscall.Getenv("CGRUN_ID")
	serviceProcess, _ := syscall.Getenv("SYSTEMD_EXEC_PID")
	if nested || serviceProcess == pid || !makesUnit(arguments()) || syscall.Access("/run/systemd/system", 0) != nil {
		return
	}
	go migration.Prime(managerDirectory(syscall.Geteuid()), pid)
	// With one processor, the goroutine would otherwise not start until this one blocks.
	runtime.Gosched()
}

// arguments returns the program's arguments, as far as they fit in 1 KiB.
func arguments() (args []string) {
	fd, err := syscall.Open("/proc/self/cmdline", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	var line [1024]byte
	n, _ := syscall.Read(fd, line[:])
	_ = syscall.Close(fd)
	start := 0
	for i, c := range line[:max(n, 0)] {
		if c == 0 {
			args, start = append(args, string(line[start:i])), i+1
		}
	}
	return args
}

// makesUnit guesses whether a command line asks systemd for a scope at once.
func makesUnit(args []string) bool {
	if len(args) < 3 || args[1] != "run" && args[1] != "timeout" && !hasPrefix(args[1], "-") {
		return false
	}
	for _, arg := range args[1:] {
		if arg == "--" {
			break
		}
		for _, flag := range flagsAgainst {
			if hasPrefix(arg, flag) {
				return false
			}
		}
	}
	return true
}

func hasPrefix(s, prefix string) bool { return len(s) >= len(prefix) && s[:len(prefix)] == prefix }

// managerDirectory is the usual cgroup of the user's default manager.
func managerDirectory(uid int) string {
	if uid == 0 {
		return "/sys/fs/cgroup"
	}
	return "/sys/fs/cgroup/user.slice/user-" + decimal(uid) + ".slice/user@" + decimal(uid) + ".service"
}

// decimal spells a positive number.
func decimal(n int) (digits string) {
	for ; n > 0; n /= 10 {
		digits = string("0123456789"[n%10]) + digits
	}
	return digits
}
