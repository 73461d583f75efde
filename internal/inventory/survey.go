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

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// maxDepth bounds the descriptors that a search holds open.
const maxDepth = 64

// findings is what a search of the cgroups turned up.
type findings struct {
	runs []Run
	// husks are cgroups that cgrun made and that are empty, or about to be.
	husks []Run
}

// search is one walk of the cgroups, on as many processors as there are.
type search struct {
	inv     Inventory
	caller  int
	foreign bool
	helpers chan struct{}

	mu sync.Mutex
	findings
}

func (inv Inventory) survey(foreign bool) (findings, error) {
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
	s.below(top, 0, false, "")
	return s.findings, nil
}

func (s *search) add(list *[]Run, r Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, r)
}

// below visits c's children, but for one. If asked to count, it returns the
// number of processes in them.
func (s *search) below(c *scope.Cgroup, depth int, count bool, except string) int {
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
	// A helper is worth starting only for a crowd.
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
		processes = members(c)
	}
	return processes + s.below(c, depth, count, "")
}

// skip reports why part of the tree was passed over, unless it simply went
// away or is another user's secret.
func (s *search) skip(err error) {
	if !live.Vanished(err) && !errors.Is(err, fs.ErrPermission) {
		s.inv.warn(err)
	}
}

// members counts the processes in c itself.
func members(c *scope.Cgroup) (count int) {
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
