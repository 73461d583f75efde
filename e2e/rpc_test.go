package e2e_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/report"
)

// params are a request's.
type params map[string]any

// An rpcMessage is a line from "cgrun serve".
type rpcMessage struct {
	ID     json.RawMessage
	Result json.RawMessage
	Error  *struct {
		Code    int
		Message string
		Data    struct{ Code, Key string }
	}
	Params struct {
		Step string
		Data json.RawMessage
	}
}

// An rpcClient talks to a "cgrun serve" of its own, and checks both sides against the schema. Any
// goroutine may use it, so a fault is an error of the test and never fatal.
type rpcClient struct {
	*arena
	job      *job
	requests *os.File
	// unchecked leaves the schema out, which costs more than a step does.
	unchecked bool

	mu        sync.Mutex
	last      int
	responses map[string]chan rpcMessage
	// output has the data of each step's notifications, as JSON.
	output map[string][]string
	ended  chan struct{}
}

func (a *arena) serve() *rpcClient {
	a.t.Helper()
	stdin, requests, err := os.Pipe()
	must.Do(a.t, err)
	defer stdin.Close()
	lines, stdout, err := os.Pipe()
	must.Do(a.t, err)
	defer stdout.Close()
	cmd := a.command("sh", "-c", "exec cgrun serve >&3 3>&-")
	cmd.Stdin, cmd.ExtraFiles = stdin, []*os.File{stdout}
	c := &rpcClient{arena: a, requests: requests, responses: map[string]chan rpcMessage{}, output: map[string][]string{}, ended: make(chan struct{})}
	c.job = a.startCommand("serve", a.t.TempDir()+"/serve", cmd)
	go c.read(lines)
	a.t.Cleanup(func() {
		requests.Close()
		lines.Close()
		<-c.ended
	})
	return c
}

func (c *rpcClient) read(from *os.File) {
	defer close(c.ended)
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var m rpcMessage
		if err := json.Unmarshal(line, &m); err != nil {
			c.t.Errorf("%v: %.300s", err, line)
		}
		if m.ID != nil {
			c.conforms("response", line)
			c.expect(string(m.ID)) <- m
			continue
		}
		c.conforms("notification", line)
		c.mu.Lock()
		c.output[m.Params.Step] = append(c.output[m.Params.Step], string(m.Params.Data))
		c.mu.Unlock()
	}
}

var serveSchemas = struct {
	sync.Mutex
	*jsonschema.Compiler
}{Compiler: jsonschema.NewCompiler()}

func (c *rpcClient) conforms(definition string, data []byte) {
	if c.unchecked {
		return
	}
	serveSchemas.Lock()
	defer serveSchemas.Unlock()
	schema, err := serveSchemas.Compile("../configs/serve.schema.json#/$defs/" + definition)
	if err == nil {
		document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		err = errors.Join(schema.Validate(document), namesNoField(string(data)))
	}
	if err != nil {
		c.t.Errorf("%s: %v\n%.2000s", definition, err, data)
	}
}

// expect returns the channel of the response with that id.
func (c *rpcClient) expect(id string) chan rpcMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.responses[id] == nil {
		c.responses[id] = make(chan rpcMessage, 1)
	}
	return c.responses[id]
}

// response returns the response with that id, or an empty message if none comes.
func (c *rpcClient) response(id string) (m rpcMessage) {
	response := c.expect(id)
	select {
	case m = <-response:
	case <-c.ended:
		if len(response) > 0 {
			m = <-response
		}
	case <-time.After(patience):
		c.t.Errorf("request %s has no response after %v", id, patience)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.responses, id)
	return m
}

func (c *rpcClient) sendLine(line string) {
	if _, err := c.requests.WriteString(line + "\n"); err != nil {
		c.t.Error(err)
	}
}

// An rpcCall is a request that has been sent.
type rpcCall struct {
	client *rpcClient
	id     int
	method string
	line   []byte
}

func (c *rpcClient) send(method string, p params) rpcCall {
	c.mu.Lock()
	c.last++
	call := rpcCall{client: c, id: c.last, method: method}
	c.mu.Unlock()
	call.line, _ = json.Marshal(params{"jsonrpc": "2.0", "id": call.id, "method": method, "params": p})
	c.sendLine(string(call.line))
	return call
}

func (call rpcCall) response() rpcMessage {
	m := call.client.response(fmt.Sprint(call.id))
	if m.Result != nil {
		call.client.conforms("request", call.line)
		call.client.conforms(call.method+"Result", m.Result)
	}
	return m
}

// rpcResult has the fields of any method's result.
type rpcResult struct {
	report.Report
	// Name is a new step's.
	Name string
}

// result fails the test unless the call succeeds. Its Cleanup is never nil.
func (call rpcCall) result() (r rpcResult) {
	call.client.t.Helper()
	m := call.response()
	var err error
	if call.method == "start" {
		err = json.Unmarshal(m.Result, &struct{ Step *string }{&r.Name})
	} else {
		err = json.Unmarshal(m.Result, &r.Report)
	}
	if err != nil {
		call.client.t.Errorf("%.500s: %+v; %v", call.line, m.Error, err)
	}
	if r.Cleanup == nil {
		r.Cleanup = new(report.Cleanup)
	}
	return r
}

func (c *rpcClient) call(method string, p params) rpcResult {
	c.t.Helper()
	return c.send(method, p).result()
}

// awaitOutput waits until a step has written exactly that text.
func (c *rpcClient) awaitOutput(step, want string) {
	c.t.Helper()
	eventually(c.t, func() error {
		if got := c.text(step); got != want {
			return fmt.Errorf("step %s wrote %q, want %q", step, got, want)
		}
		return nil
	})
}

func (c *rpcClient) text(step string) (all string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, data := range c.output[step] {
		var text string
		if json.Unmarshal([]byte(data), &text) != nil {
			text = data
		}
		all += text
	}
	return all
}

// finish ends the requests, and fails the test unless the server exits with that status.
func (c *rpcClient) finish(status string) {
	c.t.Helper()
	c.requests.Close()
	c.job.finish(status)
}
