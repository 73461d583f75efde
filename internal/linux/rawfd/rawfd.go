// Package rawfd lends out the descriptor of a file or a socket for a system call.
package rawfd

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Use calls op with the file's descriptor, and returns op's error. The descriptor stays open
// meanwhile, even if another goroutine closes the file. Unlike os.File's Fd, Use leaves
// O_NONBLOCK alone. For a file that is closed already, it fails without calling op.
func Use(file syscall.Conn, op func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var opErr error
	if err := conn.Control(func(fd uintptr) { opErr = op(int(fd)) }); err != nil {
		return err
	}
	return opErr
}

// Ioctl makes a request of the file that is answered with a number. After an error that is 0.
func Ioctl(file syscall.Conn, request uint) (answer uint32, err error) {
	err = Use(file, func(fd int) error {
		answer, err = unix.IoctlGetUint32(fd, request)
		return err
	})
	return answer, err
}
