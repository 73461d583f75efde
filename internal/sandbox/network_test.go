package sandbox_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// serve starts a server on the host's loopback, and names it in the sandbox's
// variable of that name.
func (b *bench) serve(name string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, name, "served", r.Host)
	}))
	b.Cleanup(server.Close)
	b.request.Env = append(b.request.Env, name+"="+server.URL)
	return server.Listener.Addr().String()
}

func TestThereIsNoNetworkByDefault(t *testing.T) {
	b := newBench(t)
	b.serve("SERVER")
	b.inside(`no curl -s $SERVER; test -z "$http_proxy"`)
}

func TestTheGatewayIsTheOnlyWayOut(t *testing.T) {
	b := newBench(t)
	b.policy.AllowHosts = []string{b.serve("ALLOWED")}
	other := b.serve("OTHER")
	o := b.inside(`curl -sSf $ALLOWED; curl -sSf --proxytunnel $ALLOWED/tunnel >tunnelled; grep -q served tunnelled
		curl -sSf --noproxy '*' $ALLOWED; no curl -s --noproxy '*' $OTHER; no curl -sf --proxytunnel $OTHER; curl -si $OTHER`)
	contains(t, o.output, "ALLOWED served", "403", "--allow-host "+other)
	if n := o.report.Network; n.Mode != "proxy" || n.DeniedTotal != 2 || !slices.Equal(n.Denied, []report.Denial{{Host: "127.0.0.1", Count: 2, MissingRule: other}}) {
		t.Errorf("the report has %+v", n)
	}
}

func TestTheCallersProxyIsUsed(t *testing.T) {
	b := newBench(t)
	upstream := "http://" + b.serve("UPSTREAM")
	for name, value := range map[string]string{"http_proxy": upstream, "HTTP_PROXY": upstream, "no_proxy": "", "NO_PROXY": ""} {
		t.Setenv(name, value)
	}
	// The address is for documentation, and only the test's own server is dialled.
	b.policy.AllowHosts = []string{"192.0.2.1"}
	contains(t, b.inside(`curl -sSf http://192.0.2.1/`).output, "UPSTREAM served 192.0.2.1")
}

func TestPublishedPorts(t *testing.T) {
	b := newBench(t)
	taken, err := net.Listen("tcp4", "127.0.0.1:0")
	must.Do(t, err)
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	// 3128 is where the proxy would be.
	b.policy.Publish, b.policy.AllowHosts = []string{port + ":3128"}, []string{"example.invalid"}
	b.refused("--publish", "already in use")
	must.Do(t, taken.Close())

	got := make(chan string, 1)
	b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) {
		go func() {
			// A connection made before the server listens is closed at once.
			for t.Context().Err() == nil {
				if conn, err := net.Dial("tcp4", "127.0.0.1:"+port); err == nil {
					text, _ := io.ReadAll(conn)
					if _ = conn.Close(); len(text) > 0 {
						got <- string(text)
						return
					}
				}
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
	b.inside(`python3 -c 'import socket
client, _ = socket.create_server(("127.0.0.1", 3128)).accept()
client.sendall(b"from inside"); client.shutdown(socket.SHUT_WR); client.recv(1)'`)
	contains(t, <-got, "from inside")
}

func TestHostNetworkClosesAbstractSocketsWhereItCan(t *testing.T) {
	b := newBench(t)
	testhost.AlsoOn(t, testhost.Linux61)
	name := "cgrun-test-" + strconv.Itoa(os.Getpid())
	listener, err := net.Listen("unix", "@"+name)
	must.Do(t, err)
	defer listener.Close()
	b.serve("SERVER")
	b.policy.Network = sandbox.HostNetwork
	o := b.inside(`curl -sSf $SERVER; python3 -c 'import socket
own = socket.socket(socket.AF_UNIX); own.bind("\0` + name + `-own"); own.listen()
socket.socket(socket.AF_UNIX).connect("\0` + name + `-own")
print("closed:", socket.socket(socket.AF_UNIX).connect_ex("\0` + name + `") != 0)'`)
	want := map[bool]string{true: "closed: True", false: "closed: False"}[o.report.Network.AbstractSocketsClosed]
	contains(t, o.output, "SERVER served", want)
	if o.report.Network.Mode != "host" || slices.Contains(o.report.Namespaces, "net") {
		t.Errorf("the report has %+v", o.report)
	}
}
