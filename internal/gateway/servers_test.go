package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cgrun/cgrun/internal/channel"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/must"
)

const patience = time.Minute

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// tcpServer runs handle for each connection and returns the address.
func tcpServer(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return l.Addr().String()
}

// countAfterEOF answers only once the client has closed its sending side.
func countAfterEOF(conn net.Conn) {
	n, _ := io.Copy(io.Discard, conn)
	_, _ = fmt.Fprint(conn, n, " bytes")
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// start returns a gateway that resolves names with a server of the test's, and the address of
// its proxy.
func start(t *testing.T, setup protocol.Setup) (s *server, dns *nameServer, proxy string) {
	t.Helper()
	setup.Names = fault.Names{string(fault.AllowHosts): "--allow-host"}
	s, err := newServer(setup)
	must.Do(t, err)
	dns = new(nameServer)
	s.resolver = dns.start(t)
	l := listen(t)
	s.serve(l.(*net.TCPListener), s.serveProxy)
	t.Cleanup(func() {
		if !channel.IsClosed(s.finishing) {
			s.finish(0)
		}
	})
	return s, dns, l.Addr().String()
}

func allow(rules ...string) protocol.Setup { return protocol.Setup{Rules: rules} }

// openTunnel returns a connection through the proxy.
func openTunnel(t *testing.T, proxy, server string) *net.TCPConn {
	t.Helper()
	conn := connect(t, proxy)
	_, _ = io.WriteString(conn, "CONNECT "+server+" HTTP/1.1\r\n\r\n")
	answer := make([]byte, len(established))
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != established {
		t.Fatalf("the proxy answered %q, %v", answer, err)
	}
	return conn
}

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

func connect(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

// talk sends raw bytes and returns all that comes back.
func talk(t *testing.T, address, raw string) string {
	t.Helper()
	conn := connect(t, address)
	defer conn.Close()
	if _, err := io.WriteString(conn, raw); err != nil {
		t.Fatal(err)
	}
	_ = conn.CloseWrite()
	got, err := io.ReadAll(conn)
	if err != nil {
		t.Fatal(err)
	}
	return string(got)
}

// nameServer is a DNS server that knows only loopback.test.
type nameServer struct {
	mu    sync.Mutex
	asked []string // The names of the A queries.
}

func (s *nameServer) questions() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked
}

func (s *nameServer) start(t *testing.T) *net.Resolver {
	t.Helper()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			n, client, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(s.answer(buf[:n]), client)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
}

func (s *nameServer) answer(query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	q := m.Questions[0]
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	if q.Type == dnsmessage.TypeA {
		s.mu.Lock()
		s.asked = append(s.asked, q.Name.String())
		s.mu.Unlock()
	}
	if q.Name.String() != "loopback.test." {
		m.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
		}}
	}
	packed, _ := m.Pack()
	return packed
}
