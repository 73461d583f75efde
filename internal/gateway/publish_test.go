package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

func TestParsePublish(t *testing.T) {
	for text, want := range map[string]Publish{"8080": {8080, 8080}, "8080:3000": {8080, 3000}, "": {}, "0": {}, "80:": {}, "1:2:3": {}, "70000": {}, "+1": {}} {
		if got, err := ParsePublish(text); got != want || (err != nil) != (want == Publish{}) {
			t.Errorf("ParsePublish(%q) = %v, %v", text, got, err)
		}
	}
}

func FuzzParsePublish(f *testing.F) {
	f.Add("80")
	f.Add("08:65535")
	f.Fuzz(func(t *testing.T, s string) {
		if p, err := ParsePublish(s); err == nil {
			if again, err := ParsePublish(p.String()); err != nil || again != p {
				t.Errorf("%q became %v, then %v, %v", s, p, again, err)
			}
		}
	})
}

func TestForwardCarriesConnectionsUntilItEnds(t *testing.T) {
	server := tcpServer(t, echo)
	address, stop := startServing(t, func(ctx context.Context, l net.Listener) {
		Forward(ctx, l, func() (net.Conn, error) { return net.Dial("tcp", server) })
	})
	if got := exchange(t, address, "ping"); got != "ping" {
		t.Errorf("got %q", got)
	}
	open := connect(t, address)
	_, _ = io.WriteString(open, "x")
	if _, err := open.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	stop()
	if _, err := io.ReadAll(open); err != nil {
		t.Errorf("the open connection did not end: %v", err)
	}
}

func TestForwardHangsUpWhenNothingListens(t *testing.T) {
	address, _ := startServing(t, func(ctx context.Context, l net.Listener) {
		Forward(ctx, l, func() (net.Conn, error) { return nil, errors.New("refused") })
	})
	if got, err := io.ReadAll(connect(t, address)); err != nil || len(got) > 0 {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSlotsAreGivenBack(t *testing.T) {
	server := tcpServer(t, countAfterEOF)
	proxy := startProxy(t, &Proxy{Rules: rules(t, server)})
	for i := range 2 * maxConnections {
		if got := exchange(t, proxy, "CONNECT "+server+" HTTP/1.1\r\n\r\n"); !strings.HasSuffix(got, "0 bytes") {
			t.Fatalf("connection %d: %q", i, got)
		}
	}
}
