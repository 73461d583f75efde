package manager

import (
	"context"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	systemSocket    = "/run/systemd/private"
	systemBusSocket = "/run/dbus/system_bus_socket"
	// queryWait bounds a question about the caller's own service.
	queryWait = 5 * time.Second
)

// StartedThisProcess reports whether a service manager executed this very
// process, for one of a unit's Exec lines. That stays true across an exec, as in
// "sh -c 'exec cgrun'". It is false for the process's children, which inherit the
// variable but have other numbers.
func StartedThisProcess() bool {
	pid := os.Getenv("SYSTEMD_EXEC_PID")
	return pid != "" && pid == strconv.Itoa(os.Getpid())
}

// IsUserService reports whether the manager that started this process is a
// user's. Only those set MANAGERPID.
func IsUserService() bool { return os.Getenv("MANAGERPID") != "" }

// OwnServiceProperty asks the manager that started this process for a property
// of the service that the process is in.
func OwnServiceProperty[T any](name string) (value T, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryWait)
	defer cancel()
	ask := func(conn *Conn) error { return conn.get(ctx, unitPrefix+"self", "Service", name).Result(ctx, &value) }
	switch {
	case IsUserService():
		err = Talk(ctx, os.Getenv("XDG_RUNTIME_DIR")+"/systemd/private", queryWait, ask)
	case unix.Geteuid() == 0:
		err = Talk(ctx, systemSocket, queryWait, ask)
	default:
		// The system manager's private socket is for root alone.
		err = talkOverBus(ctx, ask)
	}
	return value, err
}

// talkOverBus runs an exchange with the system manager through the bus daemon.
func talkOverBus(ctx context.Context, exchange func(*Conn) error) error {
	conn, err := Dial(ctx, systemBusSocket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	conn.destination = "org.freedesktop.DBus"
	var ownName string
	if err := conn.send(ctx, "/org/freedesktop/DBus", "org.freedesktop.DBus.Hello").Result(ctx, &ownName); err != nil {
		return err
	}
	conn.destination = service
	return exchange(conn)
}
