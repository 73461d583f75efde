package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/secret"
)

// The server answers each line as it comes, and the client waits for that answer before
// it sends the next. Any buffering in either direction would stop both.
func TestBodiesStreamBothWays(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, request *http.Request) {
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
		reply := sure(r.client(http2).RoundTrip(newRequest("POST", "https://loopback.test/", body, bearer())))
		defer reply.Body.Close()
		replies := bufio.NewReader(reply.Body)
		for _, line := range []string{"one\n", secret.StandIn("TOKEN") + "\n"} {
			sure(io.WriteString(sending, line))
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
		r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
			<-begun
			panic(http.ErrAbortHandler)
		}})
		reply := sure(r.client(http2).RoundTrip(newRequest("GET", "https://loopback.test/", nil)))
		defer reply.Body.Close()
		close(begun)
		if got, err := io.ReadAll(reply.Body); err == nil {
			t.Errorf("%q seems to be the whole reply", got)
		}
	})
}

func TestAWebSocketGetsTheValueAndCarriesBothWays(t *testing.T) {
	r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello ")
		_, _ = io.Copy(conn, buffered.Reader)
	}})
	reply := sure(r.client(true).RoundTrip(newRequest("GET", "https://loopback.test/", nil, bearer(), "Connection: Upgrade", "Upgrade: websocket")))
	socket, ok := reply.Body.(io.ReadWriter)
	if !ok || r.lastRequest().Header.Get("Authorization") != "Bearer "+realValue {
		t.Fatalf("got %s for %v", reply.Status, r.lastRequest().Header)
	}
	sure(io.WriteString(socket, bearer()+"\n"))
	if got, err := bufio.NewReader(socket).ReadString('\n'); got != "hello "+bearer()+"\n" {
		t.Errorf("got %q, %v", got, err)
	}
	_ = reply.Body.Close()
	r.awaitSessions()
}

func TestTheClientGetsTheProtocolThatTheServerChose(t *testing.T) {
	for _, noHTTP2 := range []bool{false, true} {
		reply := sure(newAPI(t, apiOptions{noHTTP2: noHTTP2}).client(true).RoundTrip(newRequest("GET", "https://loopback.test/", nil)))
		_ = reply.Body.Close()
		if reply.StatusCode != http.StatusOK || (reply.ProtoMajor == 1) != noHTTP2 {
			t.Errorf("without HTTP/2 is %v: got %s %s", noHTTP2, reply.Proto, reply.Status)
		}
	}
}

func TestOneConnectionServesManyRequests(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, request *http.Request) { _, _ = w.Write(sure(io.ReadAll(request.Body))) }})
		transport, body := r.client(http2), strings.Repeat("x", 1e5)
		transport.MaxConnsPerHost = 1
		var sending sync.WaitGroup
		for range 30 {
			sending.Go(func() {
				if status, got := send(t, transport, newRequest("POST", "https://loopback.test/", strings.NewReader(body), bearer())); got != body {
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
		r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }})
		transport := r.client(http2)
		for range 3 {
			if status, body := send(t, transport, newRequest("GET", "https://loopback.test/", nil, bearer())); status != 200 {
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
	r := newAPI(t, apiOptions{handler: func(_ http.ResponseWriter, request *http.Request) {
		n, _ := io.Copy(io.Discard, request.Body)
		received <- n
	}})
	// No request can be sent on until the client has gone.
	for range maxIntercepted {
		r.intercepted <- struct{}{}
	}
	for _, length := range []int{0, size} {
		conn := tls.Client(r.connect(), r.tlsConfig())
		sure(fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: loopback.test\r\nContent-Length: %d\r\n\r\n%s", length, make([]byte, length)))
		_ = conn.Close()
		select {
		case <-received:
			t.Fatalf("more than %d requests are served at once", maxIntercepted)
		case <-time.After(100 * time.Millisecond):
		}
		<-r.intercepted
		select {
		case n := <-received:
			if n != int64(length) {
				t.Errorf("%d of %d bytes arrived", n, length)
			}
		case <-time.After(patience):
			t.Fatal("the request was lost")
		}
		r.awaitSessions()
		r.intercepted <- struct{}{}
	}
}

func TestAnEarlyRefusalOfAnUploadReachesTheClient(t *testing.T) {
	r := newAPI(t, apiOptions{handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }})
	conn := tls.Client(r.connect(), r.tlsConfig())
	if status := sendRaw(t, conn, "POST / HTTP/1.1\r\nHost: loopback.test\r\nExpect: 100-continue\r\nContent-Length: 9000000\r\n\r\n"); status != 401 {
		t.Errorf("got %d", status)
	}
	_ = conn.Close()
	r.awaitSessions()
}

// endless answers with a stream that lasts until the request is given up.
func endless(w http.ResponseWriter, request *http.Request) {
	_ = http.NewResponseController(w).Flush()
	<-request.Context().Done()
}

func TestWithdrawingAHostCutsItsAnswersAndRefusesFurtherRequests(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newAPI(t, apiOptions{handler: endless})
		transport := r.client(http2)
		reply := sure(transport.RoundTrip(newRequest("GET", "https://loopback.test/", nil, bearer())))
		defer reply.Body.Close()
		if err := r.setRules(nil); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(reply.Body); err == nil {
			t.Error("the answer seems whole")
		}
		if http2 {
			if status, body := send(t, transport, newRequest("GET", "https://loopback.test/", nil, bearer())); status != 403 || len(r.arrived()) != 1 {
				t.Errorf("on the same connection: %d %s", status, body)
			}
		}
	})
}

func TestTheEndOfARunDoesNotWaitForAnAnswerThatNobodyReads(t *testing.T) {
	onBothVersions(t, func(t *testing.T, http2 bool) {
		r := newAPI(t, apiOptions{handler: endless})
		transport, conn := r.client(http2), r.connect()
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
		reply := sure(transport.RoundTrip(newRequest("GET", "https://loopback.test/", nil, bearer())))
		defer reply.Body.Close()
		_ = conn.Close()
		if undelivered := r.finish(patience); len(undelivered) > 0 {
			t.Errorf("%v is said to be undelivered", undelivered)
		}
		r.awaitSessions()
	})
}

func TestAnUploadThatCannotBeDeliveredIsReported(t *testing.T) {
	r := newAPI(t, apiOptions{})
	for range maxIntercepted {
		r.intercepted <- struct{}{}
	}
	conn := tls.Client(r.connect(), r.tlsConfig())
	sure(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: loopback.test\r\nContent-Length: 1\r\n\r\nx"))
	_ = conn.Close()
	if undelivered := r.finish(time.Second); len(undelivered) != 1 {
		t.Errorf("%v is said to be undelivered", undelivered)
	}
	<-r.intercepted
}

func TestOtherProtocolsPassUnchanged(t *testing.T) {
	greeter := tcpServer(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "220 mail\r\n")
		echo(conn)
	})
	echoer := tcpServer(t, echo)
	setup := allow("127.0.0.1")
	setup.Secrets.Secrets = []secret.Secret{{Name: "TOKEN", Value: realValue, Hosts: []policy.Target{sure(policy.ParseTarget("127.0.0.1"))}}}
	_, _, proxy := start(t, setup)
	for opening, server := range map[string]string{"SSH-2.0-x\r\n": echoer, "GET key\r\n": echoer, "GET /key\r\n": echoer, "220 mail\r\n": greeter} {
		conn := openTunnel(t, proxy, server)
		if server == echoer {
			sure(io.WriteString(conn, opening))
		}
		lines := bufio.NewReader(conn)
		first, _ := lines.ReadString('\n')
		sure(io.WriteString(conn, bearer()+"\n"))
		if second, err := lines.ReadString('\n'); first != opening || second != bearer()+"\n" {
			t.Errorf("%q comes back as %q, and then comes %q, %v", opening, first, second, err)
		}
	}
}

func TestAnUpstreamProxySeesOnlyTLS(t *testing.T) {
	seen, port := make(chan string, 1), make(chan uint16, 1)
	upstream := tcpServer(t, func(conn net.Conn) {
		var passed strings.Builder
		sure(http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &passed))))
		origin := sure(net.Dial("tcp", fmt.Sprint("127.0.0.1:", <-port)))
		defer origin.Close()
		sure(io.WriteString(conn, established))
		go func() { _, _ = io.Copy(conn, origin) }()
		_, _ = io.Copy(io.MultiWriter(origin, &passed), conn)
		seen <- passed.String()
	})
	r := newAPI(t, apiOptions{upstream: policy.Upstream{HTTPS: upstream}})
	port <- r.target.Port
	transport := r.client(false)
	if status, body := send(t, transport, newRequest("GET", "https://loopback.test/", nil, bearer())); status != 200 {
		t.Fatalf("got %d %s", status, body)
	}
	transport.CloseIdleConnections()
	if passed := <-seen; strings.Contains(passed, realValue) || r.lastRequest().Header.Get("Authorization") != "Bearer "+realValue {
		t.Errorf("the proxy saw %q, and the server %v", passed, r.lastRequest().Header)
	}
}
