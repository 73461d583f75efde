package secret

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// The server answers each line as it comes, and the client waits for that answer before
// it sends the next. Any buffering in either direction would stop both.
func TestBodiesStreamBothWays(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, request *http.Request) {
			control := http.NewResponseController(w)
			w.Header().Set("Trailer", "Grpc-Status")
			w.Header()["Content-Type"] = nil
			_, _ = control.EnableFullDuplex(), control.Flush()
			for lines := bufio.NewScanner(request.Body); lines.Scan(); _ = control.Flush() {
				_, _ = fmt.Fprintln(w, "got", lines.Text())
			}
			w.Header().Set("Grpc-Status", "0")
		}})
		body, sending := io.Pipe()
		reply := must(r.transport(http2).RoundTrip(request("POST", "https://api.test/", body, bearer())))
		defer reply.Body.Close()
		replies := bufio.NewReader(reply.Body)
		for _, line := range []string{"one\n", StandIn("TOKEN") + "\n"} {
			must(io.WriteString(sending, line))
			if got, err := replies.ReadString('\n'); got != "got "+line {
				t.Fatalf("got %q, %v", got, err)
			}
		}
		_ = sending.Close()
		if rest, err := io.ReadAll(replies); len(rest) > 0 || err != nil || reply.Trailer.Get("Grpc-Status") != "0" || reply.Header["Content-Type"] != nil {
			t.Errorf("the reply ends with %q, %v and %v, and has %v", rest, err, reply.Trailer, reply.Header)
		}
	})
}

func TestAReplyThatIsCutShortIsAnError(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		begun := make(chan struct{})
		r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
			<-begun
			panic(http.ErrAbortHandler)
		}})
		reply := must(r.transport(http2).RoundTrip(request("GET", "https://api.test/", nil)))
		defer reply.Body.Close()
		close(begun)
		if got, err := io.ReadAll(reply.Body); err == nil {
			t.Errorf("%q seems to be the whole reply", got)
		}
	})
}

func TestAWebSocketGetsTheValueAndCarriesBothWays(t *testing.T) {
	r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello ")
		_, _ = io.Copy(conn, buffered.Reader)
	}})
	reply := must(r.transport(true).RoundTrip(request("GET", "https://api.test/", nil, bearer(), "Connection: Upgrade", "Upgrade: websocket")))
	socket, ok := reply.Body.(io.ReadWriter)
	if !ok || r.lastRequest().Header.Get("Authorization") != "Bearer "+realValue {
		t.Fatalf("got %s for %v", reply.Status, r.lastRequest().Header)
	}
	must(io.WriteString(socket, bearer()+"\n"))
	if got, err := bufio.NewReader(socket).ReadString('\n'); got != "hello "+bearer()+"\n" {
		t.Errorf("got %q, %v", got, err)
	}
	_ = reply.Body.Close()
	r.awaitSessions()
}

func TestTheClientGetsTheProtocolThatTheServerChose(t *testing.T) {
	for _, noHTTP2 := range []bool{false, true} {
		reply := must(newRig(t, rigOptions{noHTTP2: noHTTP2}).transport(true).RoundTrip(request("GET", "https://api.test/", nil)))
		_ = reply.Body.Close()
		if reply.StatusCode != 200 || (reply.ProtoMajor == 1) != noHTTP2 {
			t.Errorf("without HTTP/2 is %v: got %s %s", noHTTP2, reply.Proto, reply.Status)
		}
	}
}

func TestOneConnectionServesManyRequests(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, request *http.Request) { _, _ = w.Write(must(io.ReadAll(request.Body))) }})
		transport, body := r.transport(http2), strings.Repeat("x", 1e5)
		transport.MaxConnsPerHost = 1
		var sending sync.WaitGroup
		for range 30 {
			sending.Go(func() {
				if status, got := send(t, transport, request("POST", "https://api.test/", strings.NewReader(body), bearer())); got != body {
					t.Errorf("got %d %.100q", status, got)
				}
			})
		}
		sending.Wait()
		for _, got := range r.arrived() {
			if first := r.arrived()[0].RemoteAddr; got.RemoteAddr != first {
				t.Fatalf("requests came from %s and from %s", first, got.RemoteAddr)
			}
		}
		transport.CloseIdleConnections()
		r.awaitSessions()
	})
}

func TestTheServerIsDialledAgainAfterItCloses(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }})
		transport := r.transport(http2)
		for range 3 {
			if status, body := send(t, transport, request("GET", "https://api.test/", nil, bearer())); status != 200 {
				t.Fatalf("got %d %s", status, body)
			}
		}
		if first, last := r.arrived()[0], r.lastRequest(); first.RemoteAddr == last.RemoteAddr || last.Header.Get("Authorization") != "Bearer "+realValue {
			t.Errorf("the last request is %v", last)
		}
	})
}

func TestARequestIsDeliveredAfterItsClientHasGone(t *testing.T) {
	const size = 100_000
	received := make(chan int64, 1)
	r := newRig(t, rigOptions{handler: func(_ http.ResponseWriter, request *http.Request) {
		n, _ := io.Copy(io.Discard, request.Body)
		received <- n
		<-request.Context().Done()
	}})
	// No request can be sent on until the client has gone.
	for range maxRequests {
		r.requests <- struct{}{}
	}
	for _, length := range []int{0, size} {
		conn := tls.Client(r.connect(), r.tlsConfig())
		must(fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: %d\r\n\r\n%s", length, make([]byte, length)))
		_ = conn.Close()
		select {
		case <-received:
			t.Fatalf("more than %d requests are served at once", maxRequests)
		case <-time.After(100 * time.Millisecond):
		}
		<-r.requests
		// The server never answers, so this also shows that the request is then given up.
		r.awaitSessions()
		select {
		case n := <-received:
			if n != int64(length) {
				t.Errorf("%d of %d bytes arrived", n, length)
			}
		case <-time.After(testWait):
			t.Fatal("the request was lost")
		}
		r.requests <- struct{}{}
	}
}

func TestAnEarlyRefusalOfAnUploadReachesTheClient(t *testing.T) {
	r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }})
	conn := tls.Client(r.connect(), r.tlsConfig())
	if status := sendRaw(t, conn, "POST / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 9000000\r\n\r\n"); status != 401 {
		t.Errorf("got %d", status)
	}
	_ = conn.Close()
	r.awaitSessions()
}

func TestTheEndOfTheContextCutsBothSides(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, rigOptions{handler: func(w http.ResponseWriter, request *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-request.Context().Done()
		}})
		reply := must(r.transport(http2).RoundTrip(request("GET", "https://api.test/", nil)))
		defer reply.Body.Close()
		r.stop()
		r.awaitSessions()
		if _, err := io.ReadAll(reply.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the reply ends with %v", err)
		}
	})
}

func TestOtherProtocolsAreLeftToTheCaller(t *testing.T) {
	r := newRig(t, rigOptions{})
	for opening, serverFirst := range map[string]bool{"SSH-2.0-x\r\n": false, "GET key\r\n": false, "GET /key\r\n": false, "220 mail\r\n": true} {
		client, clientSide := tcpPair()
		server, serverSide := tcpPair()
		from, fromSide, to := client, clientSide, server
		if serverFirst {
			from, fromSide, to = server, serverSide, client
		}
		must(io.WriteString(from, opening))
		if served, err := r.Serve(context.Background(), Conn{Target: r.target, Client: clientSide, Server: serverSide}); served || err != nil {
			t.Fatalf("%q gives %v, %v", opening, served, err)
		}
		must(io.WriteString(from, "more\n"))
		passed, _ := bufio.NewReader(to).ReadString('\n')
		if more, err := bufio.NewReader(fromSide).ReadString('\n'); passed != opening || more != "more\n" {
			t.Errorf("%q arrives as %q, and then comes %q, %v", opening, passed, more, err)
		}
		_ = errors.Join(client.Close(), clientSide.Close(), server.Close(), serverSide.Close())
	}
}
