package runner_test

import (
	"encoding/binary"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/linux/fdpass"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// sendRaw connects to a run's control socket, and writes data with copies of files.
func sendRaw(t *testing.T, p *runner.Process, data []byte, files ...*os.File) *control.Conn {
	t.Helper()
	dir, err := layout.MakeRuntimeDir()
	must.Do(t, err)
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: layout.ControlSocket(dir, p.ID())})
	must.Do(t, err)
	defer socket.Close()
	var rights []byte
	if len(files) > 0 {
		var fds []int
		for _, file := range files {
			fds = append(fds, int(file.Fd()))
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, err = socket.WriteMsgUnix(data, rights, nil)
	must.Do(t, err)
	file, err := socket.File()
	must.Do(t, err)
	conn, err := fdpass.FromFile[control.Request, control.Reply](file)
	must.Do(t, err)
	conn.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func frame(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestABadRequestGetsAnErrorAndHarmsNoStep(t *testing.T) {
	spec := shell(t, "")
	spec.Args = nil
	p := open(t, spec)
	sibling := startReady(t, p, script(`trap 'exit 42' TERM; echo; while :; do sleep 0.05; done`))
	openFile := func(path string) *os.File {
		file, err := os.Open(path)
		must.Do(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	own, other := openFile("/proc/self/ns/pid"), openFile("/proc/self/ns/uts")
	encode := func(version int, start *step.Spec) []byte {
		body, err := wire.Encode(control.Request{Version: version, Start: start})
		must.Do(t, err)
		return frame(body)
	}
	good := step.Spec{Args: []string{"true"}, StopSignal: syscall.SIGTERM}
	noFiles := good
	noFiles.FDs = []int{0, 1}

	// This client never finishes its request, and the others are served meanwhile.
	abandoned := sendRaw(t, p, encode(control.Version, &good)[:7], own)
	for _, c := range []struct {
		data  []byte
		files []*os.File
		code  report.Code
		cause string
	}{
		{frame([]byte("\xff\xffnonsense")), nil, report.CodeInvalid, "cannot read the request"},
		{[]byte("GET / HTTP/1.1\r\n\r\n"), nil, report.CodeInvalid, "too large"},
		{encode(control.Version, &good), slices.Repeat([]*os.File{own}, 100), report.CodeInvalid, "more than 66 descriptors"},
		{encode(control.Version+1, &good), []*os.File{own}, report.CodeUnavailable, "its client version 2"},
		{encode(control.Version, &good), nil, report.CodeInvalid, "lacks the client's PID namespace"},
		{encode(control.Version, &good), []*os.File{other}, report.CodePermission, "from a sandbox"},
		{encode(control.Version, nil), []*os.File{own}, report.CodeUnavailable, "does not know this request"},
		{encode(control.Version, &step.Spec{}), []*os.File{own}, report.CodeInvalid, "no command"},
		{encode(control.Version, &noFiles), []*os.File{own}, report.CodeInvalid, "0 files for 2 descriptors"},
	} {
		reply, _ := control.Receive(sendRaw(t, p, c.data, c.files...))
		if e := reply.Error; e == nil || e.Code != c.code || !strings.Contains(e.Cause, c.cause) {
			t.Errorf("got %+v, want %s: %s", e, c.code, c.cause)
		}
	}
	execStep(t, p, script("true"), report.Exited, report.Clean)

	sibling.Stop()
	equal(t, "the sibling's status", await(t, sibling, report.Stopped).ExitStatus(), 42)
	p.Stop()
	equal(t, "steps", await(t, p, report.Stopped).Steps.Total, 2)
	if reply, _ := control.Receive(abandoned); reply.Error == nil {
		t.Errorf("half a request got %+v", reply)
	}
}

func TestAnUpdateBringsTheTimeoutForward(t *testing.T) {
	spec := shell(t, "sleep 600")
	spec.Timeout, spec.OuterTimeout = 30*time.Minute, time.Hour
	p := start(t, spec)
	if _, err := p.Update(bounded(t), runner.Update{Timeout: new(2 * time.Hour)}); err == nil || !strings.Contains(err.Error(), "outer timeout") {
		t.Errorf("a timeout beyond the outer one gave %v", err)
	}
	updated, err := p.Update(bounded(t), runner.Update{Timeout: new(time.Millisecond)})
	must.Do(t, err)
	equal(t, "the timeout that was read back", *updated.Limits.TimeoutSeconds, 0.001)
	equal(t, "the timeout in the report", *await(t, p, report.Timeout).Limits.TimeoutSeconds, 0.001)
}
