package pid1

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/rawfd"
	"github.com/cgrun/cgrun/internal/run/spawner"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// steps is the init's part in a run's steps: it forks them, for the run's controller.
type steps struct {
	// template is what a step has in common with the first command.
	template pidfdgroup.Command
	// socket brings the socket for the controller's orders, before the first step.
	socket chan *os.File
	// forking is held during each fork, and for good once the init has decided to exit.
	forking sync.Mutex
	// forked ticks after each fork. mayExit is closed once the init may exit with its last child.
	forked, mayExit chan struct{}
}

func newSteps() *steps {
	return &steps{socket: make(chan *os.File, 1), forked: make(chan struct{}, 1), mayExit: make(chan struct{})}
}

// serve must run on the thread that started the first command, because a Landlock domain
// and a bundle's attributes belong to a thread.
func (s *steps) serve() {
	spawner.Serve(<-s.socket, s.template, func(fork func() int) {
		s.forking.Lock()
		defer s.forking.Unlock()
		fork()
		select {
		case s.forked <- struct{}{}:
		default:
		}
	})
}

// listen binds the socket on which the run's controller takes requests from the sandbox,
// and closes this process's copy.
func listen(socket *os.File, path string) (answer Notice) {
	defer socket.Close()
	err := rawfd.Use(socket, func(fd int) error {
		return cmp.Or(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, unix.SOMAXCONN), unix.Chmod(path, 0o600))
	})
	if err != nil {
		answer.Error = fmt.Sprintf("cannot listen on %s in the sandbox: %v", path, err)
	}
	return answer
}

// allowExit may be called more than once, but not by two goroutines at a time.
func (s *steps) allowExit() {
	select {
	case <-s.mayExit:
	default:
		close(s.mayExit)
	}
}

// waitForChild is called when the init has no child. It returns true once a step has given
// it one, and false if the init is to exit, in which case no step can be forked any more.
func (s *steps) waitForChild() bool {
	select {
	case <-s.forked:
		return true
	case <-s.mayExit:
	}
	s.forking.Lock()
	if _, err := pidfd.PeekAny(); errors.Is(err, unix.ECHILD) {
		return false
	}
	s.forking.Unlock()
	return true
}
