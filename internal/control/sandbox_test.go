package control

import (
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/run/step"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/scope"
)

func startWith(resources specs.LinuxResources) Request {
	return Request{Start: &step.Spec{Args: []string{"true"}, StopSignal: syscall.SIGTERM, Limits: scope.Limits{Resources: resources}}}
}

// fromSandbox has requests, and whether a sandbox may make each.
var fromSandbox = []struct {
	name    string
	request Request
	allowed bool
}{
	{"start", startWith(specs.LinuxResources{}), true},
	{"memory ceiling", startWith(specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(1 << 30))}}), true},
	{"ceiling by its file", startWith(specs.LinuxResources{Unified: map[string]string{"pids.max": "10"}}), true},
	{"wait", Request{Step: 1, Wait: true}, true},
	{"stop, and more", Request{Step: 1, Stop: &Stop{}, Update: &Update{}, Freeze: new(true)}, true},

	{"weight", startWith(specs.LinuxResources{CPU: &specs.LinuxCPU{Shares: new(uint64(1000))}}), false},
	{"protection", startWith(specs.LinuxResources{Memory: &specs.LinuxMemory{Reservation: new(int64(1 << 30))}}), false},
	{"file of the parent", startWith(specs.LinuxResources{Unified: map[string]string{"../memory.max": "max"}}), false},
	{"move of a process", startWith(specs.LinuxResources{Unified: map[string]string{"cgroup.procs": "1"}}), false},
	{"stop of the run", Request{Stop: &Stop{}}, false},
	{"signal", Request{Step: 1, Signal: &Signal{Number: syscall.SIGKILL}}, false},
	{"freeze", Request{Step: 1, Freeze: new(true)}, false},
	{"inspect", Request{Inspect: true}, false},
	{"events", Request{Events: &Events{}}, false},
	{"describe", Request{Describe: true}, false},
	{"update", Request{Update: &Update{}}, false},
	{"nothing", Request{}, false},
}

func TestWhatASandboxMayAskFor(t *testing.T) {
	for _, c := range fromSandbox {
		message, err := wire.Encode(c.request)
		must.Do(t, err)
		if got := admitted(t, message); got != c.allowed {
			t.Errorf("%s: allowed is %v", c.name, got)
		}
	}
}

func FuzzRequestFromSandbox(f *testing.F) {
	for _, c := range fromSandbox {
		message, err := wire.Encode(c.request)
		must.Do(f, err)
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message []byte) { admitted(t, message) })
}

// admitted reads a sandbox's message as the server does. It fails the test if what it lets
// through has any power beyond the sandbox's own steps.
func admitted(t *testing.T, message []byte) bool {
	request, err := wire.Decode[Request](message)
	if err != nil || checkFromSandbox(&request) != nil {
		return false
	}
	if request.Start == nil {
		if request.Step < 1 || !reflect.DeepEqual(request, Request{Step: request.Step, Wait: request.Wait, Stop: request.Stop}) {
			t.Errorf("let through %+v", request)
		}
		return true
	}
	resources := request.Start.Limits.Resources
	for file := range resources.Unified {
		if !slices.Contains(ceilingFiles, file) {
			t.Errorf("let through a write to %s", file)
		}
	}
	if resources.Unified = nil; !reflect.ValueOf(resources).IsZero() {
		t.Errorf("let through limits that were not checked: %+v", resources)
	}
	return request.Start.Validate() == nil
}
