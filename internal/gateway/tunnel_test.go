package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestATunnelCarriesEarlyBytesAndAHalfClose(t *testing.T) {
	server := tcpServer(t, countAfterEOF)
	s, _, proxy := start(t, allow(server))
	if got, want := talk(t, proxy, "CONNECT "+server+" HTTP/1.1\r\n\r\nearly"), established+"5 bytes"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := s.traffic.report(), []report.HostTraffic{{Host: "127.0.0.1", Connections: 1, SentBytes: 5, ReceivedBytes: 7}}; !slices.Equal(got, want) {
		t.Errorf("counted %+v", got)
	}
}

// There are more streams than pipes, so both ways of copying are used.
func TestBulkDataArrivesUnchanged(t *testing.T) {
	server := tcpServer(t, echo)
	_, _, proxy := start(t, allow(server))
	results := make(chan bool)
	for i := range 2 * maxPipes {
		conn, sent := openTunnel(t, proxy, server), make([]byte, 2<<20+i)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(sent)
		go func() {
			_, _ = conn.Write(sent)
			_ = conn.CloseWrite()
		}()
		go func() {
			got, err := io.ReadAll(conn)
			results <- err == nil && bytes.Equal(got, sent)
		}()
	}
	for range 2 * maxPipes {
		if !<-results {
			t.Error("a stream came back changed")
		}
	}
}

func TestAClientPastTheLimitWaitsForASlot(t *testing.T) {
	server := tcpServer(t, echo)
	s, _, proxy := start(t, allow(server))
	for range cap(s.slots) - 1 {
		s.slots <- struct{}{}
	}
	last, waiting := openTunnel(t, proxy, server), connect(t, proxy)
	_, _ = io.WriteString(waiting, "CONNECT "+server+" HTTP/1.1\r\n\r\nping")
	_, _ = waiting.CloseWrite(), waiting.SetReadDeadline(time.Now().Add(100*time.Millisecond))
	if n, _ := waiting.Read(make([]byte, 1)); n > 0 {
		t.Fatal("a client past the limit was served")
	}
	_, _ = last.Close(), waiting.SetReadDeadline(time.Now().Add(patience))
	if got, err := io.ReadAll(waiting); err != nil || string(got) != established+"ping" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAbandonedConnectionsGiveUpTheirSlots(t *testing.T) {
	silent, healthy := tcpServer(t, func(net.Conn) { <-t.Context().Done() }), tcpServer(t, echo)
	s, _, proxy := start(t, allow(silent, healthy))
	for range cap(s.slots) - 2 {
		s.slots <- struct{}{}
	}
	_ = openTunnel(t, proxy, silent).Close()
	plain := connect(t, proxy)
	_, _ = io.WriteString(plain, "GET http://"+silent+"/ HTTP/1.1\r\nHost: x\r\n\r\n")
	_ = plain.Close()
	openTunnel(t, proxy, healthy)
	openTunnel(t, proxy, healthy)
}

func TestWithdrawingARuleCutsOnlyItsConnections(t *testing.T) {
	kept, withdrawn := tcpServer(t, echo), tcpServer(t, echo)
	s, _, proxy := start(t, allow(kept, withdrawn))
	stays, goes := openTunnel(t, proxy, kept), openTunnel(t, proxy, withdrawn)
	rules, _ := policy.ParseRules([]string{kept})
	must.Do(t, s.setRules(rules))
	if _, err := io.ReadAll(goes); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the withdrawn connection ended with %v", err)
	}
	_, _ = io.WriteString(stays, "x")
	if _, err := stays.Read(make([]byte, 1)); err != nil {
		t.Errorf("the other connection: %v", err)
	}
}

// upload sends size bytes and leaves, as a command does at its end. It does not wait for the
// gateway to take them.
func upload(t *testing.T, proxy, server string, tunnel bool, size int) {
	conn := connect(t, proxy)
	if tunnel {
		_ = conn.Close()
		conn = openTunnel(t, proxy, server)
	}
	go func() {
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "PUT http://%s/ HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n", server, size)
		_, _ = conn.Write(make([]byte, size))
	}()
}

func TestWrittenDataIsDeliveredOrItsLossIsReported(t *testing.T) {
	const size = 32 << 20
	for _, tunnel := range []bool{true, false} {
		for _, serverReads := range []bool{true, false} {
			began, read, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
			server := tcpServer(t, func(conn net.Conn) {
				request, err := http.ReadRequest(bufio.NewReader(conn))
				close(began)
				if <-read; err == nil {
					_, err = io.CopyN(io.Discard, request.Body, size)
				}
				ended <- err
				<-t.Context().Done()
			})
			s, _, proxy := start(t, allow(server))
			upload(t, proxy, server, tunnel, size)
			<-began
			if serverReads {
				go func() { <-s.finishing; close(read) }()
				if lost, err := s.finish(patience), <-ended; lost != nil || err != nil {
					t.Errorf("tunnel %v: lost %v, and the server got %v", tunnel, lost, err)
				}
				continue
			}
			lost := s.finish(10 * time.Millisecond)
			close(read)
			if err := <-ended; !slices.Equal(lost, []string{"127.0.0.1"}) || !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("tunnel %v, stuck server: lost %v, and the server got %v", tunnel, lost, err)
			}
		}
	}
}

func TestTheCountsAreBounded(t *testing.T) {
	s, _, _ := start(t, allow())
	for i := range 3 * maxCountedHosts {
		target := policy.Target{Host: fmt.Sprintf("h%d.test", i), Port: 1}
		_, _ = s.dial(t.Context(), target)
		s.traffic.connected(target.Host)
	}
	denied, hosts := s.denials.take(), s.traffic.report()
	if len(denied) != maxCountedHosts+1 || denied[maxCountedHosts].Count != 2*maxCountedHosts || len(hosts) != maxCountedHosts+1 || hosts[0].Connections != 2*maxCountedHosts {
		t.Errorf("%d denials end with %+v; %d hosts begin with %+v", len(denied), denied[len(denied)-1], len(hosts), hosts[0])
	}
}
