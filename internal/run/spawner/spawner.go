// Package spawner forks the steps of a run, for its controller. The spawner is the parent
// of the run's main command: the supervisor, or in a sandbox the init. A step therefore
// inherits the same user, namespaces and filters as that command did.
//
// Orders go one way. Everything that the controller learns of a step, it learns from
// the step's own subreaper.
package spawner

import (
	"os"

	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// Order is one step to fork. It travels with the subreaper's socket, the cgroup if
// there is one, the terminal if there is one, and then a file for each of FDs.
type Order struct {
	Args, Env        []string
	Dir              string
	FDs              []int
	Cgroup, Terminal bool
	// Migrate has the gate move into the cgroup after its birth.
	Migrate bool
}

// Conn is the controller's end of the socket to a spawner.
type Conn = fdpass.Conn[Order, struct{}]

// Pair returns the controller's end of a new socket, and the end to pass to [Serve].
func Pair() (*Conn, *os.File, error) { return fdpass.Pair[Order, struct{}]() }

// Send orders c to be forked below a subreaper. Of c, only Args, Env, Dir, Files,
// Terminal and Cgroup count. The files stay the caller's to close.
func Send(conn *Conn, subreaperSocket *os.File, c pidfdgroup.Command, migrate bool) error {
	order := Order{Args: c.Args, Env: c.Env, Dir: c.Dir, Cgroup: c.Cgroup != nil, Terminal: c.Terminal != nil, Migrate: migrate}
	files := []*os.File{subreaperSocket}
	for _, file := range []*os.File{c.Cgroup, c.Terminal} {
		if file != nil {
			files = append(files, file)
		}
	}
	for fd, file := range c.Files {
		order.FDs, files = append(order.FDs, fd), append(files, file)
	}
	return conn.Send(order, files...)
}

// Serve carries out the orders on socket, which it takes over, until the controller
// closes its end. A step is like template in all that its order does not say.
//
// Each fork is made by calling around, on the calling goroutine. around may set up the
// thread first, or not call fork at all. fork returns the subreaper's PID, or 0.
func Serve(socket *os.File, template pidfdgroup.Command, around func(fork func() (pid int))) {
	conn, err := fdpass.FromFile[struct{}, Order](socket)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		order, files, err := conn.Receive()
		if err != nil {
			return
		}
		if command, ok := order.command(template, files); ok {
			around(func() int { return pidfdgroup.ForkSubreaper(files[0], command, order.Migrate) })
		}
		fdpass.CloseAll(files)
	}
}

// command reports false if the files do not match the order.
func (o *Order) command(template pidfdgroup.Command, files []*os.File) (c pidfdgroup.Command, ok bool) {
	next := 1
	take := func(present bool) (file *os.File) {
		if present {
			if next < len(files) {
				file = files[next]
			}
			next++
		}
		return file
	}
	c = template
	c.Args, c.Env, c.Dir, c.Path, c.PIDVariables, c.NoExec = o.Args, o.Env, o.Dir, "", nil, false
	c.Cgroup, c.Terminal, c.JobControl = take(o.Cgroup), take(o.Terminal), true
	c.Files = make(map[int]*os.File, len(o.FDs))
	for _, fd := range o.FDs {
		c.Files[fd] = take(true)
	}
	return c, next == len(files)
}
