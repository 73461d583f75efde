// Package testhost lets a test say what it needs from the machine that it runs on.
//
// Under a plain "go test", a test whose needs are not met is skipped with the reason. hack/test
// names the host in the environment. There, a feature that the host should have and lacks is a
// failure, and so is any skip that did not come from [Need] or [Once].
package testhost

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Variable is the environment variable in which hack/test names the current [Host].
const Variable = "CGRUN_TEST_HOST"

// These start the log lines by which hack/test learns what to run where.
const (
	NeedsPrefix  = "testhost: needs "
	AlsoOnPrefix = "testhost: also runs on "
	OnceLine     = "testhost: runs on one host only"
)

// Need skips the test unless the host has all the features.
func Need(t testing.TB, features ...Feature) {
	t.Helper()
	var all Feature
	for _, f := range features {
		all |= f
	}
	for _, p := range probes() {
		if all&p.feature == 0 {
			continue
		}
		err := p.run()
		if err == nil {
			continue
		}
		if host := Current(); host.Has(p.feature) {
			t.Fatalf("%s should have %s: %v", host.Name, p.feature, err)
		}
		t.Skipf("%s%s (%s: %v)", NeedsPrefix, all, p.feature, err)
	}
}

// Has reports whether the host has all the features, for a test that can do without them.
func Has(features Feature) bool {
	return !slices.ContainsFunc(probes(), func(p probe) bool {
		return features&p.feature != 0 && p.run() != nil
	})
}

// AlsoOn asks hack/test to run the test on a virtual machine, [Linux61] or [Linux612], although
// other hosts can run it too. Call it before [Need].
func AlsoOn(t testing.TB, machine string) {
	t.Helper()
	if !slices.ContainsFunc(Hosts(), func(h Host) bool { return h.Machine == machine }) {
		t.Fatalf("no test machine is called %q", machine)
	}
	t.Log(AlsoOnPrefix + machine)
}

// Once marks a slow test. A full run of hack/test runs it on only one of the hosts that can, and
// -short leaves it out. Call it after [AlsoOn] and before [Need].
func Once(t testing.TB) {
	t.Helper()
	t.Log(OnceLine)
	if testing.Short() {
		t.SkipNow()
	}
}

// Current returns the host that hack/test named, or else the local one.
func Current() Host {
	hosts := Hosts()
	name := os.Getenv(Variable)
	return hosts[max(0, slices.IndexFunc(hosts, func(h Host) bool { return h.Name == name }))]
}

// Feature is a set of things that a host can offer.
type Feature uint

// The features. Each is probed by using it.
const (
	Root           Feature = 1 << iota // the test runs as root
	User                               // the test does not run as root
	Cgroup                             // NewCgroup works, and the test may move processes there
	Controllers                        // the same, with cpu, memory and pids; root also gets cpuset and io
	Systemd                            // systemd is the init, and this user's manager runs
	NoSystemd                          // systemd is not the init
	GroupSignals                       // PIDFD_SIGNAL_PROCESS_GROUP works (Linux 6.9)
	NoGroupSignals                     // it does not
	Sudo                               // sudo makes this user root without a password
	Bwrap                              // bubblewrap can make a sandbox
	Go                                 // the Go toolchain can build this module
	Disposable                         // a test host: alice, bob, hack/guest/packages, and free to change
	VM                                 // a test host with a kernel of its own, whose settings may change
	Outer                              // the machine that hack/test was started on, which can boot test hosts
	Agents                             // a test host that has the coding agents of hack/guest/agents
)

// String returns the features' names, separated by commas.
func (f Feature) String() string {
	var names []string
	for _, p := range probes() {
		if f&p.feature != 0 {
			names = append(names, p.name)
		}
	}
	return strings.Join(names, ",")
}

// ParseFeature is the inverse of [Feature.String].
func ParseFeature(names string) (features Feature, ok bool) {
	all := probes()
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(p probe) bool { return p.name == name })
		if i < 0 {
			return 0, false
		}
		features |= all[i].feature
	}
	return features, true
}
