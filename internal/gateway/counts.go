package gateway

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxCountedHosts bounds the hosts that are counted by name. The rest share otherHosts.
	maxCountedHosts = 100
	otherHosts      = protocol.OtherHosts
	// denialPause is the least time between two batches of notices, so that a client which
	// retries in a loop cannot keep the controller busy.
	denialPause = 100 * time.Millisecond
)

// traffic counts what has left the sandbox, by host.
type traffic struct {
	mu    sync.Mutex
	hosts map[string]*hostCounts
}

type hostCounts struct{ connections, sent, received atomic.Int64 }

// connected counts a connection, and returns where to count its bytes.
func (t *traffic) connected(host string) *hostCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hosts == nil {
		t.hosts = map[string]*hostCounts{}
	}
	if t.hosts[host] == nil && len(t.hosts) >= maxCountedHosts {
		host = otherHosts
	}
	if t.hosts[host] == nil {
		t.hosts[host] = new(hostCounts)
	}
	t.hosts[host].connections.Add(1)
	return t.hosts[host]
}

func (t *traffic) report() (hosts []report.HostTraffic) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for host, c := range t.hosts {
		hosts = append(hosts, report.HostTraffic{Host: host, Connections: c.connections.Load(), SentBytes: c.sent.Load(), ReceivedBytes: c.received.Load()})
	}
	slices.SortFunc(hosts, func(a, b report.HostTraffic) int { return cmp.Compare(a.Host, b.Host) })
	return hosts
}

// denials holds the refusals that the controller has not been told of.
type denials struct {
	added chan struct{}
	// sending keeps a later notice of Traffic from overtaking a batch.
	sending sync.Mutex

	mu      sync.Mutex
	pending []protocol.Denied
}

func newDenials() *denials { return &denials{added: make(chan struct{}, 1)} }

// count notes a refusal of host if err is one, and returns err.
func (d *denials) count(host string, err error) error {
	denied, ok := errors.AsType[*policy.DeniedError](err)
	if !ok {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	entry := protocol.Denied{Host: host, Missing: denied.Missing.String()}
	find := func() int {
		return slices.IndexFunc(d.pending, func(p protocol.Denied) bool { return p.Host == entry.Host && p.Missing == entry.Missing })
	}
	if find() < 0 && len(d.pending) >= maxCountedHosts {
		entry = protocol.Denied{Host: otherHosts}
	}
	if find() < 0 {
		d.pending = append(d.pending, entry)
	}
	d.pending[find()].Count++
	select {
	case d.added <- struct{}{}:
	default:
	}
	return err
}

func (d *denials) take() (batch []protocol.Denied) {
	d.mu.Lock()
	defer d.mu.Unlock()
	batch, d.pending = d.pending, nil
	return batch
}

// send waits for as long as the controller is suspended.
func (d *denials) send(controller *controllerConn) {
	d.sending.Lock()
	defer d.sending.Unlock()
	for _, denied := range d.take() {
		_ = controller.SendBy(time.Time{}, protocol.Notice{Denied: &denied})
	}
}

func (d *denials) announce(controller *controllerConn) {
	for range d.added {
		d.send(controller)
		time.Sleep(denialPause)
	}
}
