package e2e_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi" //nolint:gosec // It runs git's own server, for a test.
	"net/http/httputil"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/net/websocket"

	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/runner"
)

// apiAddress is set aside for documentation, and counts as public. It is put on the test host's loopback.
const apiAddress = "203.0.113.77"

func init() {
	commands["api-servers"] = startAPIServers
	programs["api-listen"] = listenAsRoot
	programs["api-serve"] = serveAPI
	programs["api-get"] = getFromAPI
	programs["secret-in-go"] = useSecretFromGo
}

// startAPIServers serves api.test, other.test, bad.test, git.test and agentHosts until the script ends. It sets
// $TOKEN to the key that they accept, and $SSL_CERT_FILE to their authority. They have the usual ports,
// so the script must be exclusive. Each request is added to the file HOST.log.
func startAPIServers(s *script, neg bool, args []string) {
	s.usage(!neg && len(args) == 0, "api-servers")
	s.ts.Setenv("TOKEN", "real-"+rand.Text())
	s.ts.Setenv("SSL_CERT_FILE", s.path("ca.pem"))
	s.ts.Check(s.ts.Exec("sh", "-ec", `
		new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
		$new -subj /CN=company -keyout ca.key -out ca.pem
		$new -subj /CN=api -keyout api.key -out api.pem -CA ca.pem -CAkey ca.key \
			-addext basicConstraints=CA:false -addext subjectAltName=DNS:api.test,DNS:other.test,DNS:`+strings.ReplaceAll(agentHosts, " ", ",DNS:")))

	cmd := exec.Command("sudo", kit+"/api-listen", s.ts.Getenv("TOKEN"), fmt.Sprint(os.Getuid()), fmt.Sprint(os.Getgid()))
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	s.ts.Check(errors.Join(inErr, outErr, cmd.Start()))
	s.ts.Defer(func() {
		if err := errors.Join(stdin.Close(), cmd.Wait()); err != nil || s.t.Failed() {
			s.t.Errorf("the servers: %v\n%s", err, &stderr)
		}
	})
	_, err := bufio.NewReader(stdout).ReadString('\n')
	s.ts.Check(err)
}

// listenAsRoot gives the names an address, runs api-serve as the test's user, and undoes its changes.
func listenAsRoot(args []string) (err error) {
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, os.WriteFile("/etc/hosts", hosts, 0o644), exec.Command("ip", "address", "del", apiAddress+"/32", "dev", "lo").Run())
	}()
	err = errors.Join(os.WriteFile("/etc/hosts", fmt.Appendf(nil, "%s\n%s api.test other.test bad.test git.test %s\n", hosts, apiAddress, agentHosts), 0o644),
		exec.Command("ip", "address", "add", apiAddress+"/32", "dev", "lo").Run())
	if err != nil {
		return err
	}
	self, _ := os.Executable()
	serve := exec.Command("setpriv", "--reuid", args[1], "--regid", args[2], "--clear-groups", strings.TrimSuffix(self, "programs")+"api-serve", args[0])
	serve.Stdin, serve.Stdout, serve.Stderr = os.Stdin, os.Stdout, os.Stderr
	for _, port := range []string{"443", "80", "22"} {
		listener, err := net.Listen("tcp", apiAddress+":"+port)
		if err != nil {
			return err
		}
		file, err := listener.(*net.TCPListener).File()
		if err != nil {
			return err
		}
		serve.ExtraFiles = append(serve.ExtraFiles, file)
	}
	return serve.Run()
}

// serveAPI serves HTTPS, HTTP and ssh on the descriptors from 3 up, until its stdin ends.
func serveAPI(args []string) error {
	var listeners [3]net.Listener
	for i := range listeners {
		file := os.NewFile(uintptr(3+i), "listener")
		var err error
		if listeners[i], err = net.FileListener(file); err != nil {
			return err
		}
		_ = file.Close()
	}
	handler := apiHandler(args[0])
	go func() { log.Fatal(http.ServeTLS(listeners[0], handler, "api.pem", "api.key")) }() //nolint:gosec // Only the test connects.
	go func() { log.Fatal(http.Serve(listeners[1], handler)) }()                          //nolint:gosec // Only the test connects.
	go func() { log.Fatal(serveSSH(listeners[2])) }()
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// serveSSH gives each connection to an sshd, which reads the script's sshd_config.
func serveSSH(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		socket, err := conn.(*net.TCPConn).File()
		if err != nil {
			return err
		}
		sshd := exec.Command("/usr/sbin/sshd", "-i", "-e", "-f", "sshd_config")
		sshd.Stdin, sshd.Stdout, sshd.Stderr = socket, socket, os.Stderr
		if err := errors.Join(sshd.Start(), socket.Close(), conn.Close()); err != nil {
			return err
		}
		go func() { _ = sshd.Wait() }()
	}
}

func apiHandler(token string) http.HandlerFunc {
	dir, _ := os.Getwd()
	released := make(chan struct{})
	routes := http.NewServeMux()
	addModelRoutes(routes)
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprintln(w, "authorized", r.Proto) })
	routes.Handle("/away", http.RedirectHandler("https://other.test/", http.StatusTemporaryRedirect))
	routes.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s\n%s\n", r.RequestURI, body)
		_ = r.Header.WriteSubset(w, map[string]bool{"Authorization": true})
	})
	// The second event waits until the client says that it has the first.
	routes.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		<-released
		_, _ = io.WriteString(w, "second\n")
	})
	routes.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { released <- struct{}{} })
	routes.Handle("/socket", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	routes.Handle("/repo.git/", &cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"}, Dir: dir, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"},
	})
	return func(w http.ResponseWriter, r *http.Request) {
		name := r.Host
		if r.TLS != nil {
			name = r.TLS.ServerName
		}
		head, _ := httputil.DumpRequest(r, false)
		if file, err := os.OpenFile(name+".log", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
			_, _ = file.Write(head)
			_ = file.Close()
		}
		_, password, _ := r.BasicAuth()
		keys := []string{password, r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"), r.Header.Get("X-Company-Key")}
		switch {
		case strings.HasSuffix(r.URL.Path, "/hello"): // Claude Code tries its connection so, before it has a key.
		case r.Header.Get("Authorization") == "Bearer "+token || slices.Contains(keys, token):
			routes.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "unauthorized", http.StatusUnauthorized)
		}
	}
}

// getFromAPI is a Go client. It prints the answer to a request, and then a WebSocket's echo.
func getFromAPI([]string) error {
	bearer := "Bearer " + os.Getenv("TOKEN")
	request, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, "https://api.test/", nil)
	request.Header.Set("Authorization", bearer)
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	_, _ = io.Copy(os.Stdout, answer.Body)

	config, _ := websocket.NewConfig("wss://api.test/socket", "https://api.test")
	config.Header.Set("Authorization", bearer)
	socket, err := websocket.DialConfig(config)
	if err != nil {
		return err
	}
	defer socket.Close()
	_, _ = fmt.Fprintln(socket, "echo of", os.Getenv("TOKEN"))
	line, err := bufio.NewReader(socket).ReadString('\n')
	fmt.Print(line)
	return err
}

// useSecretFromGo gives a run its secret in Env alone, and runs its arguments in a step and then in bwrap.Run.
func useSecretFromGo(args []string) error {
	ctx, env := context.Background(), []string{"PATH=/usr/bin", "KEY=" + os.Getenv("TOKEN")}
	policy := bwrap.Policy{Secrets: []string{"KEY=api.test"}}
	spec := runner.Spec{Sandbox: &policy}
	spec.Env = env
	run, err := runner.Open(ctx, spec)
	if err != nil {
		return err
	}
	result, err := run.Exec(ctx, runner.Step{Args: args, Env: env, OnlyEnv: true, Streams: runner.Streams{Stdout: os.Stdout, Stderr: os.Stderr}})
	fmt.Println(result.Command)
	run.Stop()
	if err := errors.Join(err, run.Wait().Err()); err != nil {
		return err
	}
	_, err = bwrap.Run(ctx, policy, bwrap.Command{Args: args, Env: env, Stdout: os.Stdout, Stderr: os.Stderr})
	return err
}
