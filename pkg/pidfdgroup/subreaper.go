package pidfdgroup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/internal/linux/proc"
)

var (
	// ErrSubreaperLost means that a subreaper died before it had reaped everything.
	ErrSubreaperLost = errors.New("the subreaper was lost")
	// ErrMustMigrate means that this host cannot clone a process straight into its
	// cgroup. Nothing has run, and ForkSubreaper may be tried again with migrate.
	ErrMustMigrate = errors.New("cannot start a process inside its cgroup")
)

// Subreaper is the hold on a process that adopts and reaps every orphan of one
// command. It lets a program have many commands at once, each with its own proof that
// no descendant is left, and lets another process be their parent:
//
//	subreaper, socket, err := pidfdgroup.NewSubreaper()
//	pidfdgroup.ForkSubreaper(socket, command, false) // here, or wherever socket is sent
//	socket.Close()
//	group, err := owner.Accept(ctx, subreaper)
//	err = owner.Release(ctx, group)
//
// Its methods are safe for concurrent use once Accept has returned.
type Subreaper struct {
	socket  *os.File
	process *pidfd.Handle
	pid     int
	leader  *pidfd.Handle
	wake    chan struct{}

	mu            sync.Mutex
	status        syscall.WaitStatus
	ended, paused bool
	empty, lost   bool
}

// NewSubreaper returns a hold on a subreaper that has yet to be forked, and the socket
// to give ForkSubreaper. The caller closes both, the socket as soon as it is passed on.
func NewSubreaper() (r *Subreaper, socket *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	// Only this end is for Go's poller. The subreaper's blocks, so that it loses no news.
	_ = unix.SetNonblock(ends[0], true)
	r = &Subreaper{socket: os.NewFile(uintptr(ends[0]), "subreaper"), wake: make(chan struct{}, 1)}
	return r, os.NewFile(uintptr(ends[1]), "subreaper"), nil
}

// Accept owns the group that was forked below r, and returns once its leader waits at
// the gate. After an error nothing has run, and both processes exit by themselves.
//
// A caller that does not trust the process which forked them must check the group's
// UID and Parent, which is the subreaper, before it signals anything.
func (o *Owner) Accept(ctx context.Context, r *Subreaper) (Group, error) {
	files, err := r.receiveFiles(ctx)
	if err != nil {
		return Group{}, err
	}
	defer files[0].Close()
	defer files[1].Close()
	g := &gate{socket: files[2]}
	if len(files) > 3 {
		g.anchor = &anchor{pipe: files[3]}
	}
	group, err := r.identify(ctx, g, files[0], files[1])
	if err == nil {
		err = o.own(group, &entry{leader: g.leader, gate: g, anchor: g.anchor})
	}
	if err != nil {
		// The gate exits when its socket closes, so nothing need be signalled.
		_ = g.socket.Close()
		_ = g.anchor.dismiss(ctx)
		if g.leader != nil {
			_ = g.leader.Close()
		}
		return Group{}, err
	}
	r.leader = g.leader
	go r.listen()
	return group, nil
}

// receiveFiles returns the three or four files of the subreaper's first packet.
func (r *Subreaper) receiveFiles(ctx context.Context) (files []*os.File, err error) {
	stop := interruptWhenDone(ctx, r.socket)
	packet, control := make([]byte, 512), make([]byte, unix.CmsgSpace(4*4))
	var n, controlSize int
	var receiveErr error
	raw, _ := r.socket.SyscallConn() // It fails only for a nil file.
	err = raw.Read(func(fd uintptr) bool {
		n, controlSize, _, _, receiveErr = unix.Recvmsg(int(fd), packet, control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(receiveErr, unix.EAGAIN)
	})
	if !stop() {
		err = ctx.Err()
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "gate"))
		}
	}
	news := decodeNews(packet)
	switch err = errors.Join(err, receiveErr); {
	case err != nil:
		err = fmt.Errorf("wait for the subreaper: %w", err)
	case n < int(newsSize):
		err = errors.New("the subreaper ended before it was ready")
	case news.kind == newsFailed && n > int(newsSize):
		err = errors.New(string(packet[newsSize:n]))
	case news.kind == newsFailed && cannotCloneIntoCgroup(syscall.Errno(news.status)):
		err = fmt.Errorf("%w: %w", ErrMustMigrate, syscall.Errno(news.status))
	case news.kind == newsFailed:
		err = fmt.Errorf("cannot start a process: %w", syscall.Errno(news.status))
	case news.kind != newsForked || len(files) < 3:
		err = fmt.Errorf("receive the subreaper's descriptors: %w", unix.EMFILE)
	default:
		return files, nil
	}
	for _, file := range files {
		_ = file.Close()
	}
	return nil, err
}

// interruptWhenDone ends a read of file when ctx ends. stop reports false if it has.
func interruptWhenDone(ctx context.Context, file *os.File) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Unix(1, 0)) })
}

func decodeNews(packet []byte) subreaperNews {
	field := func(i int) int32 { return int32(binary.NativeEndian.Uint32(packet[4*i:])) }
	return subreaperNews{kind: field(0), code: field(1), status: field(2)}
}

// identify waits for the gate, and fills in both processes from their pidfds.
func (r *Subreaper) identify(ctx context.Context, g *gate, subreaper, leader *os.File) (group Group, err error) {
	if r.process, err = pidfd.FromFile(subreaper); err != nil {
		return Group{}, err
	}
	if g.leader, err = pidfd.FromFile(leader); err != nil {
		return Group{}, err
	}
	stop := interruptWhenDone(ctx, g.socket)
	_, err = g.awaitReady()
	if !stop() {
		return Group{}, fmt.Errorf("the gate did not get ready: %w", ctx.Err())
	}
	if errors.Is(err, errGateDied) {
		return Group{}, fmt.Errorf("%w: %w", ErrMustMigrate, err)
	}
	if err != nil {
		return Group{}, err
	}
	if g.pid, err = pidOf(g.leader); err == nil {
		group, err = describe(g.leader, g.pid)
	}
	if err == nil {
		r.pid, err = pidOf(r.process)
	}
	if err == nil && group.Parent != r.pid {
		err = fmt.Errorf("%w: the gate %d is not its subreaper's child", ErrNotOwned, g.pid)
	}
	if err == nil && g.anchor != nil {
		// Nothing has run, so the subreaper's only other child is the anchor.
		children, _ := r.children()
		for _, pid := range children {
			if pid != g.pid && g.anchor.process == nil {
				g.anchor.process, _ = r.openChild(pid)
			}
		}
	}
	return group, err
}

func (r *Subreaper) listen() {
	for done := false; !done; {
		var packet [newsSize]byte
		_, err := io.ReadFull(r.socket, packet[:])
		r.mu.Lock()
		switch news := decodeNews(packet[:]); {
		case err != nil:
			r.lost, done = true, true
		case news.kind == newsEmpty:
			r.empty, done = true, true
		case news.code == childStopped:
			r.paused = true
		default:
			r.status, r.ended = pidfd.WaitStatus(news.code, news.status), true
		}
		r.mu.Unlock()
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// Wake fires when the leader has stopped or ended, when the last child has been
// reaped, and when the subreaper is lost. It does not fire for each orphan.
func (r *Subreaper) Wake() <-chan struct{} { return r.wake }

// LeaderStatus says how the group's leader ended, once the subreaper has reaped it.
func (r *Subreaper) LeaderStatus() (status syscall.WaitStatus, ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status, r.ended
}

// LeaderStopped reports whether a signal has stopped the leader since the last call.
func (r *Subreaper) LeaderStopped() (stopped bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stopped, r.paused = r.paused, false
	return stopped
}

// Populated reports whether the subreaper may have a child, a zombie included. Only its
// word that the kernel gave it ECHILD counts as no. If it died without saying so, the
// error is ErrSubreaperLost.
func (r *Subreaper) Populated() (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost {
		return true, ErrSubreaperLost
	}
	return !r.empty, nil
}

// Orphans lists the subreaper's living children, but for the leader. It reads all of /proc.
func (r *Subreaper) Orphans() (orphans []int, err error) {
	if populated, err := r.Populated(); !populated || err != nil {
		return nil, nil //nolint:nilerr // A lost subreaper has no children.
	}
	children, err := r.children()
	leader, _ := pidOf(r.leader)
	for _, pid := range children {
		if pid != leader {
			orphans = append(orphans, pid)
		}
	}
	return orphans, err
}

func (r *Subreaper) children() (children []int, err error) {
	pids, err := proc.PIDs()
	for _, pid := range pids {
		if stat, err := proc.ReadStat(pid); err == nil && stat.Parent == r.pid {
			if child, err := r.openChild(pid); err == nil {
				if exited, _ := child.Exited(); !exited {
					children = append(children, pid)
				}
				_ = child.Close()
			}
		}
	}
	return children, err
}

// openChild returns a handle only if the process behind it is the subreaper's child.
func (r *Subreaper) openChild(pid int) (*pidfd.Handle, error) {
	child, err := pidfd.Open(pid)
	if err != nil {
		return nil, err
	}
	stat, err := proc.ReadStat(pid)
	// If neither has been reaped by now, both numbers were theirs when /proc was read.
	if err != nil || stat.Parent != r.pid || errors.Is(r.process.Signal(0), unix.ESRCH) || errors.Is(child.Signal(0), unix.ESRCH) {
		_ = child.Close()
		return nil, unix.ECHILD
	}
	return child, nil
}

// Signal sends the signals, in order, to the subreaper's child with this number. If the
// number is not a child's, it sends nothing and gives ECHILD or ESRCH.
func (r *Subreaper) Signal(pid int, sigs ...syscall.Signal) error {
	child, err := r.openChild(pid)
	if err != nil {
		return err
	}
	defer child.Close()
	for _, sig := range sigs {
		if err := child.Signal(sig); err != nil {
			return err
		}
	}
	return nil
}

// SignalSelf signals the subreaper. CONT wakes one that the command has stopped, and
// KILL passes its children on to the next subreaper above. One that is gone is no error.
func (r *Subreaper) SignalSelf(sig syscall.Signal) error { return unlessGone(r.process.Signal(sig)) }

// Close releases the descriptors. A subreaper that has children goes on reaping them.
func (r *Subreaper) Close() error {
	if r.process != nil {
		_ = r.process.Close()
	}
	return r.socket.Close()
}
