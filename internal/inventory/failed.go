package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

// managerWait bounds a talk with one manager, which its user may have stopped.
const managerWait = 5 * time.Second

// failedScopes asks each running manager that the caller may ask.
func (inv Inventory) failedScopes() (runs []Run) {
	if inv.Root != "" {
		return nil // A failed unit has no cgroup, so it is not under Root.
	}
	uids := []int{os.Geteuid()}
	if uids[0] == 0 {
		entries, _ := os.ReadDir("/run/user")
		for _, entry := range entries {
			if uid, err := strconv.Atoi(entry.Name()); err == nil && uid > 0 {
				uids = append(uids, uid)
			}
		}
	}
	for _, uid := range uids {
		inv.warn(withManager(uid, func(ctx context.Context, conn *manager.Conn) error {
			units, err := conn.FailedScopes(ctx)
			for _, u := range units {
				_, ours := idOfUnit(u.Name)
				runs = append(runs, Run{
					ID: u.Name, Unit: u.Name, State: Failed, Foreign: !ours, Backend: "systemd",
					Command: []string{u.Description}, Origin: report.Origin{UID: uid},
				})
			}
			return err
		}))
	}
	return runs
}

func userRuntimeDir(uid int) string { return "/run/user/" + strconv.Itoa(uid) }

// resetFailed has the manager forget a failed unit.
func resetFailed(r Run) error {
	return withManager(r.UID, func(ctx context.Context, conn *manager.Conn) error {
		return conn.ResetFailed(ctx, r.Unit)
	})
}

// withManager talks to uid's manager, or the system's for root, if it is
// running. Nothing is activated through a manager's private socket.
func withManager(uid int, talk func(context.Context, *manager.Conn) error) error {
	runtimeDir := "/run"
	if uid != 0 {
		runtimeDir = userRuntimeDir(uid)
	}
	socket, err := os.OpenFile(filepath.Join(runtimeDir, "systemd/private"), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer socket.Close()
	// The user can make that path lead anywhere, so root checks what it opened.
	var stat unix.Stat_t
	if err := unix.Fstat(int(socket.Fd()), &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK || int(stat.Uid) != uid {
		return fmt.Errorf("%s is not a socket of user %d", socket.Name(), uid)
	}
	ctx, cancel := context.WithTimeout(context.Background(), managerWait)
	defer cancel()
	conn, err := manager.Dial(ctx, "/proc/self/fd/"+strconv.Itoa(int(socket.Fd())))
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil
	}
	if err == nil {
		err = errors.Join(talk(ctx, conn), conn.Close())
	}
	if err != nil {
		return fmt.Errorf("ask the service manager of user %d: %w", uid, err)
	}
	return nil
}
