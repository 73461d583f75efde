package inventory

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// maxDepth bounds the descriptors that a search holds open.
const maxDepth = 64

// findings is what a search of the cgroups turned up.
type findings struct {
	runs []Run
	// unused are cgroups that cgrun made, and in which no run lives or is starting.
	unused []Run
	// controllers are the scopes of detached runs' controllers, in use or not.
	controllers []Run
}

// search is one walk of the cgroups, on as many processors as there are.
type search struct {
	inv    Inventory
	caller int
	// foreign says that scopes which cgrun did not make are wanted too.
	foreign bool
	// helpers holds a token for each further goroutine that is walking.
	helpers chan struct{}
	// removalsDue is when to give up waiting for the scopes of ended runs to go.
	removalsDue time.Time

	mu sync.Mutex
	findings
}

// findScopes walks the cgroups once, and sorts the scopes that it meets.
func (inv Inventory) findScopes(foreign bool) (findings, error) {
	var top *scope.Cgroup
	var err error
	if inv.Root == "" {
		if top, err = scope.Hierarchy(); errors.Is(err, scope.ErrUnavailable) {
			return findings{}, nil // A host without cgroups can still have records.
		}
	} else {
		top, err = scope.Open(inv.Root)
	}
	if err != nil {
		return findings{}, err
	}
	defer top.Close()
	s := search{inv: inv, caller: os.Geteuid(), foreign: foreign, helpers: make(chan struct{}, runtime.GOMAXPROCS(0)-1)}
	s.removalsDue = time.Now().Add(settleWait)
	s.visitChildren(top, 0, false, "")
	markNestedAsStopping(s.runs)
	return s.findings, nil
}

func (s *search) add(list *[]Run, r Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, r)
}

// visitChildren visits every child of c but the one named except. With count, it
// returns the number of processes in them.
func (s *search) visitChildren(c *scope.Cgroup, depth int, count bool, except string) int {
	names, err := c.Children()
	s.skip(err)
	if depth == maxDepth && len(names) > 0 {
		s.inv.warn(fmt.Errorf("not searching below %s: it is %d levels deep", c.Path(), maxDepth))
		return 0
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == except })
	var next, processes atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(names)); i = next.Add(1) - 1 {
			processes.Add(int64(s.visit(c, names[i], depth+1, count)))
		}
	}
	var helping sync.WaitGroup
	// Another goroutine pays for itself only among many cgroups.
	for range len(names) / 16 {
		select {
		case s.helpers <- struct{}{}:
			helping.Go(func() { work(); <-s.helpers })
		default:
		}
	}
	work()
	helping.Wait()
	return int(processes.Load())
}

func (s *search) visit(parent *scope.Cgroup, name string, depth int, count bool) (processes int) {
	c, err := parent.Child(name)
	if err != nil {
		s.skip(err)
		return 0
	}
	defer c.Close()
	if strings.HasSuffix(name, scopeSuffix) {
		if processes, listed := s.visitScope(c, unitOf(name), depth); listed {
			return processes
		}
	}
	if count {
		processes = countMembers(c)
	}
	return processes + s.visitChildren(c, depth, count, "")
}

// skip warns that part of the tree was passed over, unless that part was removed
// meanwhile or the caller may not read it.
func (s *search) skip(err error) {
	if !live.Vanished(err) && !errors.Is(err, fs.ErrPermission) {
		s.inv.warn(err)
	}
}

// countMembers counts the processes in c itself.
func countMembers(c *scope.Cgroup) (count int) {
	fd, err := unix.Openat(int(c.Dir().Fd()), "cgroup.procs", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var chunk [4096]byte
	for {
		n, _ := unix.Read(fd, chunk[:])
		if n <= 0 {
			return count
		}
		count += bytes.Count(chunk[:n], []byte{'\n'})
	}
}
