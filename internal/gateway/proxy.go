package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	headWait = 30 * time.Second
	// lingerWait is how long a peer may go on sending after its answer. Closing
	// a socket with unread bytes resets the connection, and the peer could lose the answer.
	lingerWait     = time.Second
	maxDeniedHosts = 100
)

// Proxy is an HTTP and CONNECT proxy that reaches only what its rules allow.
// Its fields must not change once it serves.
type Proxy struct {
	Rules    []Rule
	Upstream Upstream
	// Names says what the user calls the list of rules, which a denial mentions.
	Names fault.Names
	// resolver looks names up. Nil is the host's.
	resolver *net.Resolver

	mu          sync.Mutex
	denied      map[string]int
	deniedTotal int
}

// Serve answers the connections of l until ctx ends, and then closes l and all
// of them. Once it has returned, Denied is final.
func (p *Proxy) Serve(ctx context.Context, l net.Listener) {
	busy := fmt.Sprintf("the sandbox has %d connections open", maxConnections)
	serve(ctx, l, answer("503 Service Unavailable", busy), p.handle)
}

// Denied returns the first 100 hosts that were refused, the most frequent
// first, and the number of refused requests for any host.
func (p *Proxy) Denied() (hosts []report.Denial, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for host, count := range p.denied {
		hosts = append(hosts, report.Denial{Host: host, Count: count})
	}
	slices.SortFunc(hosts, func(a, b report.Denial) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Host, b.Host))
	})
	return hosts, p.deniedTotal
}

func (p *Proxy) countDenial(host string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.denied == nil {
		p.denied = map[string]int{}
	}
	p.deniedTotal++
	if p.denied[host] > 0 || len(p.denied) < maxDeniedHosts {
		p.denied[host]++
	}
}

func (p *Proxy) handle(ctx context.Context, client net.Conn) {
	fromClient := bufio.NewReader(client)
	_ = client.SetReadDeadline(time.Now().Add(headWait))
	r, err := readRequest(fromClient)
	switch {
	case errors.Is(err, errHeadTooLarge):
		refuse(client, "431 Request Header Fields Too Large", err)
		return
	case err != nil:
		refuse(client, "400 Bad Request", err)
		return
	}
	_ = client.SetReadDeadline(time.Time{})

	var denied *denial
	if err := p.forward(ctx, r, client, fromClient); errors.As(err, &denied) {
		p.countDenial(r.target.host)
		// Most clients show only the status line of a refused CONNECT.
		refuse(client, "403 Forbidden by cgrun: "+p.Names.Rename(denied.remedy()), p.Names.RenameError(err))
	} else if err != nil {
		refuse(client, "502 Bad Gateway", fmt.Errorf("cannot reach %s: %w", r.target, err))
	}
}

// forward serves r. It returns an error only if it has sent the client nothing.
func (p *Proxy) forward(ctx context.Context, r *request, client net.Conn, fromClient *bufio.Reader) error {
	via, err := p.Upstream.route(r)
	if err != nil {
		return err
	}
	server, err := p.dial(ctx, r.target, via)
	if err != nil {
		return err
	}
	defer closeWith(ctx, server)()
	fromServer := bufio.NewReader(server)
	if r.tunnel() {
		if via != nil {
			if err := via.connect(server, fromServer, r.target); err != nil {
				return err
			}
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
		join(client, fromClient, server, fromServer)
		return nil
	}

	if err := r.outgoingHead(via).write(server); err != nil {
		return err
	}
	// The body goes up while the answer comes down, as 100 Continue needs.
	var upload sync.WaitGroup
	upload.Go(func() {
		if copyBody(server, fromClient, r.length) != nil {
			closeWrite(server)
		}
		// Whatever follows is another request, which nobody has checked.
		_, _ = io.Copy(io.Discard, fromClient)
		closeWrite(server)
	})
	if err := relayResponse(client, fromServer); err != nil {
		_, _ = io.WriteString(client, answer("502 Bad Gateway", fmt.Sprintf("no answer from %s: %v", r.target, err)))
	}
	_ = server.Close()
	closeWrite(client)
	_ = client.SetReadDeadline(time.Now().Add(lingerWait))
	upload.Wait()
	return nil
}

// relayResponse copies the server's response to the client. It returns an error
// only if the client has not been sent the final response's header.
func relayResponse(client io.Writer, fromServer *bufio.Reader) error {
	for {
		h, err := readHead(fromServer)
		if err != nil {
			return err
		}
		code, err := h.status()
		if err != nil {
			return err
		}
		if code >= 200 {
			h.markLastMessage()
		}
		if err := h.write(client); err != nil {
			return err
		}
		if code >= 200 {
			_, _ = io.Copy(client, fromServer)
			return nil
		}
	}
}

func answer(status, message string) string {
	body := "cgrun: " + message + "\n"
	return fmt.Sprintf("HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n\r\n%s", status, len(body), body)
}

func refuse(client net.Conn, status string, cause error) {
	_ = client.SetDeadline(time.Now().Add(lingerWait))
	_, _ = io.WriteString(client, answer(status, cause.Error()))
	closeWrite(client)
	_, _ = io.Copy(io.Discard, client)
}
