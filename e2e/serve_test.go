package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

func sh(script string) []string { return []string{"sh", "-c", script} }

func TestServeAnswersEveryMethod(t *testing.T) {
	t.Parallel()
	c := newArena(t, testhost.Bwrap).serve()
	run := c.call("open", params{"sandbox": true, "ro": []string{kit}, "setenv": []string{"JUDGE"}, "label": params{"job": "7"}, "timeout": nil}).Run

	got := c.send("exec", params{"run": run, "command": []string{"cat"}, "input": params{"base64": "/2E="}, "timeout": 60}).response()
	if !strings.Contains(string(got.Result), `"base64":"/2E="`) {
		t.Errorf("the bytes did not survive: %s", got.Result)
	}

	step := c.call("start", params{"run": run, "command": sh(`read x; printf '\377'; read x; echo "$x"; exec sleep 600`)}).Name
	c.call("write", params{"step": step, "data": "\n"})
	c.awaitOutput(step, `{"base64":"/w=="}`)
	c.call("write", params{"step": step, "data": "two\n", "close": true})
	c.awaitOutput(step, `{"base64":"/w=="}`+"two\n")
	c.call("signal", params{"step": step, "signal": "USR1"})
	if r := c.call("wait", params{"step": step}); r.Signal != "SIGUSR1" {
		t.Errorf("the signal is %q", r.Signal)
	}

	step = c.call("start", params{"run": run, "command": sh("trap 'stty size' WINCH; stty size; while :; do sleep 600 & wait; done"), "tty": true}).Name
	c.awaitOutput(step, "24 80\r\n")
	c.call("resize", params{"step": step, "rows": 5, "columns": 7})
	c.awaitOutput(step, "24 80\r\n5 7\r\n")
	if r := c.call("stop", params{"step": step}); r.Outcome != report.Stopped || r.Cleanup.Verdict != report.Clean {
		t.Errorf("the step is %s and %s", r.Outcome, r.Cleanup.Verdict)
	}

	slow := c.send("exec", params{"run": run, "command": []string{"watched", "slow"}})
	c.await("slow")
	c.call("cancel", params{"request": slow.id})
	if r := slow.result(); r.Outcome != report.Stopped {
		t.Errorf("the cancelled step is %s", r.Outcome)
	}
	c.gone("slow")

	if r := c.call("update", params{"run": run, "timeout": "2h"}); r.Limits.TimeoutSeconds == nil || *r.Limits.TimeoutSeconds != 7200 {
		t.Errorf("the limits are %+v", r.Limits)
	}
	r := c.call("close", params{"run": run})
	must.Do(t, checkClean(&r.Report))
	if r.Steps.Total != 4 || r.Labels["job"] != "7" {
		t.Errorf("the run has %d steps and the labels %v", r.Steps.Total, r.Labels)
	}
	c.finish("0")
}

func TestServeRefusesBadRequestsAndHarmsNoStep(t *testing.T) {
	t.Parallel()
	c := newArena(t).serve()
	run := c.call("open", params{}).Run
	sibling := c.call("start", params{"run": run, "command": []string{"cat"}}).Name
	request := func(method, members string) string {
		members = strings.NewReplacer("RUN", `"run":"`+run+`"`, "STEP", `"step":"`+sibling+`"`, "TRUE", `"command":["true"]`).Replace(members)
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":"x","method":%q,"params":{%s}}`, method, members)
	}
	for _, bad := range []struct {
		line, id     string
		number       int
		key, message string
	}{
		{`{"id":"x",`, "null", -32700, "", "not JSON"},
		{`[]`, "null", -32600, "", "batches"},
		{`{"id":"x","method":"open"}`, `"x"`, -32600, "", `"jsonrpc"`},
		{`{"jsonrpc":"2.0","id":{},"method":"open"}`, "null", -32600, "", "id must be"},
		{`{"jsonrpc":"2.0","id":"x","method":"open","params":[]}`, `"x"`, -32602, "", "must be an object"},
		{request("exec", `RUN,TRUE,"input":"`+strings.Repeat("x", 17<<20)+`"`), `"x"`, -32600, "", "16 MiB"},
		{request("run", ""), `"x"`, -32601, "", "no method"},
		{request("open", `"memroy":1`), `"x"`, -32602, "memroy", `the nearest is "memory"`},
		{request("open", `"detach":true`), `"x"`, -32602, "detach", "cannot be detached"},
		{request("open", `"timeout":1,"timeout":2`), `"x"`, -32602, "", "twice"},
		{request("exec", `RUN`), `"x"`, -32602, "command", "is missing"},
		{request("exec", `RUN,"command":["\ud800"]`), `"x"`, -32602, "command", "surrogate"},
		{request("exec", `RUN,TRUE,"timeout":"soon"`), `"x"`, -32602, "timeout", `"timeout": `},
		{request("exec", `RUN,TRUE,"timeout":[1]`), `"x"`, -32602, "timeout", "one value"},
		{request("exec", `RUN,TRUE,"sandbox":true`), `"x"`, -32602, "sandbox", "the run's to choose"},
		{request("exec", `RUN,TRUE,"keep-leftovers":true,"wait-all":true`), `"x"`, -32602, "keep-leftovers", `and "wait-all" waits`},
		{request("exec", `RUN,TRUE,"detach":true`), `"x"`, -32602, "detach", "use the method start"},
		{request("exec", `RUN,TRUE,"input":"","stdin":"null"`), `"x"`, -32602, "input", "both"},
		{request("exec", `"run":"zzzzzzzz",TRUE`), `"x"`, -32000, "run", "no live run"},
		{request("start", `RUN,TRUE,"rows":1`), `"x"`, -32602, "tty", "only a terminal"},
		{request("resize", `STEP,"rows":1,"columns":1`), `"x"`, -32602, "step", "no terminal"},
		{request("signal", `STEP,"signal":"NONE"`), `"x"`, -32602, "signal", "a signal's name"},
		{request("stop", `STEP,"grace":1`), `"x"`, -32602, "grace", "unknown key"},
		{request("wait", `"step":"`+run+`/9"`), `"x"`, -32000, "step", "has not started"},
		{request("update", `RUN,"sandbox":true`), `"x"`, -32602, "sandbox", "cannot be changed"},
		{request("close", `"run":"zzzzzzzz"`), `"x"`, -32000, "run", "has not opened"},
	} {
		c.sendLine(bad.line)
		if e := c.response(bad.id).Error; e == nil || e.Code != bad.number || e.Data.Key != bad.key || !strings.Contains(e.Message, bad.message) {
			t.Errorf("%.200s: got %+v, want %d, key %q and %q", bad.line, e, bad.number, bad.key, bad.message)
		}
	}

	// A byte order mark, CRLF and a blank line change nothing.
	c.sendLine("\ufeff" + request("write", `STEP,"data":"alive"`) + "\r\n\r")
	c.awaitOutput(sibling, "alive")
	c.finish("0")
}

// A setting that names the server's stdin or stdout must not reach the protocol's stream.
func TestServeKeepsItsStreamsToItself(t *testing.T) {
	t.Parallel()
	c := newArena(t).serve()
	run := c.call("open", params{}).Run
	if r := c.call("exec", params{"run": run, "command": []string{"cat"}, "stdin": "/dev/stdin", "report": "/dev/stdout"}); r.ExitStatus() != 0 {
		t.Errorf("the step is %s", r.Outcome)
	}
	c.finish("0")
}

func TestServeEndsItsRunsWithItself(t *testing.T) {
	t.Parallel()
	for status, sig := range map[string]unix.Signal{"0": 0, "143": unix.SIGTERM, "SIGKILL": unix.SIGKILL} {
		t.Run(status, func(t *testing.T) {
			t.Parallel()
			a := newArena(t)
			c := a.serve()
			one, other := c.call("open", params{}).Run, c.call("open", params{}).Run
			c.call("start", params{"run": one, "command": sh("setsid watched daemon & exec sleep 600"), "detach": true})
			waiting := c.send("exec", params{"run": other, "command": []string{"watched", "waited"}})
			a.alive("daemon", "waited")
			if sig != 0 {
				a.signal("serve", sig)
				c.job.exitsWithin(patience)
			}
			if c.finish(status); sig == unix.SIGKILL {
				a.awaitGone("daemon", "waited")
				return
			}
			a.gone("daemon", "waited")
			if r := waiting.result(); r.Outcome != report.Stopped || r.Cleanup.Verdict != report.Clean {
				t.Errorf("the step in flight is %s and %s", r.Outcome, r.Cleanup.Verdict)
			}
		})
	}
}

// A client that has stopped reading must not keep the server, or its steps, from ending.
func TestServeEndsThoughNobodyReads(t *testing.T) {
	t.Parallel()
	testhost.Once(t)
	a := newArena(t)
	must.Do(t, unix.Mkfifo(a.path("requests"), 0o600))
	must.Do(t, unix.Mkfifo(a.path("responses"), 0o600))
	server := a.start("serve", sh("exec cgrun serve <requests >responses")...)
	requests, err := os.OpenFile(a.path("requests"), os.O_WRONLY, 0)
	must.Do(t, err)
	responses, err := os.Open(a.path("responses"))
	must.Do(t, err)
	defer responses.Close()

	fmt.Fprintln(requests, `{"jsonrpc":"2.0","id":1,"method":"open"}`)
	var opened, run string
	_, err = fmt.Fscanln(responses, &opened)
	must.Do(t, err)
	run = strings.TrimSuffix(opened[strings.LastIndexByte(opened, ':')+1:], "}}")
	fmt.Fprintf(requests, `{"jsonrpc":"2.0","id":2,"method":"start","params":{"run":%s,"command":["watched","noisy","yes"]}}`+"\n", run)
	a.alive("noisy")
	requests.Close()
	server.finish("0")
	a.gone("noisy")
}
