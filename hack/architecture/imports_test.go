package architecture_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// layers lists every package, from the top down. A package imports only from the lines below its own.
// The prefix "internal/" is left out.
var layers = []string{
	// The command, and what only it uses.
	"cmd/cgrun",
	"serve",
	"cmd/cgrun/internal/headstart  cmd/cgrun/internal/processors  config  doctor  inventory/metrics  jobctl  run/detach",
	"config/profile  inventory",

	// A run: its API, its processes, and what they share.
	"pkg/runner",
	"run/controller  run/supervisor",
	"control  run/hostcheck  run/sidecar  run/standby  service",
	"run/step",
	"run/events  run/record  run/stdio",
	"run/protocol  run/teardown",
	"run/budget",

	// The sandbox.
	"pkg/bwrap",
	"sandbox",
	"sandbox/launch",
	"sandbox/gitreview",
	"sandbox/castore  sandbox/fakehost  sandbox/gitguard  sandbox/linkmount  sandbox/oci  sandbox/pid1  sandbox/trusted  sandbox/watch",
	"sandbox/fsuser  sandbox/network  sandbox/view",
	"gateway  sandbox/gitconfig  sandbox/hostfs  sandbox/procattr  sandbox/seccomp",
	"gateway/divert  gateway/protocol",
	"gateway/secret",
	"gateway/policy",

	// A project's files before and after a run.
	"snapshot",

	// The supervisor and a sandbox's init both fork steps.
	"run/spawner",

	// The libraries that can be used alone, and what is stored.
	"pkg/capture  pkg/pidfdgroup  pkg/reap  pkg/scope",
	"state/history  state/journal  state/live  state/runlog  state/scratch  state/snapstore",
	"jsonin  jsonout  linux/account  linux/environ  linux/inherit",

	// The words that all the others share: errors and the report.
	"fault",
	"pkg/report",

	// These know nothing of runs, except for their ids and the names of their files.
	"linux/fdpass  linux/reexec  manager  state/layout",
	"linux/pidfd  linux/proc  linux/pty  linux/sigaction  linux/threads  state/runid  wire",
	"channel  config/envfile  config/textfile  config/units  configs  linux/migration  linux/rawfd  must  testhost  text",
}

// processes lists the packages that each hold the code of one process.
var processes = []string{"run/controller", "run/supervisor", "run/standby", "sandbox/pid1", "gateway"}

// directory returns the directory of a package that is named as in these lists.
func directory(name string) string {
	if top, _, _ := strings.Cut(name, "/"); top == "cmd" || top == "pkg" || top == "configs" {
		return name
	}
	return "internal/" + name
}

func TestImportsGoDown(t *testing.T) {
	s, depth := parseSource(t), map[string]int{}
	for i, layer := range layers {
		for name := range strings.FieldsSeq(layer) {
			dir := directory(name)
			if _, twice := depth[dir]; twice || s.packages[dir] == nil {
				t.Errorf("%s is listed twice or does not exist; take it out of the layers in imports_test.go", dir)
			}
			depth[dir] = i
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(s.packages)) {
		own, listed := depth[dir]
		if !listed {
			t.Errorf("%s is in no layer. Add it to the layers in imports_test.go, below what imports it and above what it imports, "+
				"and say in docs/architecture.md what its job is.", dir)
			continue
		}
		for _, imported := range s.imports(dir) {
			if other, listed := depth[imported]; listed && other <= own {
				t.Errorf("%s imports %s, which is not in a layer below it. Move what both need into a lower package, "+
					"or have the caller pass it in. The layers are in imports_test.go.", dir, imported)
			}
		}
	}
}

// Processes share only their messages and the packages below them.
func TestProcessesDoNotImportEachOther(t *testing.T) {
	s := parseSource(t)
	for _, from := range processes {
		for _, to := range processes {
			// The standby's package also has the handle with which the controller starts and dismisses it.
			if from == "run/controller" && to == "run/standby" {
				continue
			}
			if slices.Contains(s.imports(directory(from)), directory(to)) {
				t.Errorf("%s imports %s, which is another process. Send it a message, or move what both need into a lower package.", from, to)
			}
		}
	}
}

func TestLibrariesWorkWithoutTheRunner(t *testing.T) {
	forbidImports(t, []string{"pkg/bwrap", "pkg/capture", "pkg/pidfdgroup", "pkg/reap", "pkg/scope"},
		[]string{"pkg/runner"}, "must be usable without the runner")
}

func TestPureSandboxPackagesStartNoProcess(t *testing.T) {
	forbidImports(t, []string{"internal/sandbox/gitguard", "internal/sandbox/oci", "internal/sandbox/view"},
		[]string{"os/exec", "pkg/pidfdgroup", "internal/linux/reexec", "internal/manager"}, "only computes mounts, and must start no process")
}

// forbidImports fails the test if one of the packages imports a forbidden one, directly or through others.
func forbidImports(t *testing.T, packages, forbidden []string, reason string) {
	t.Helper()
	s := parseSource(t)
	for _, from := range packages {
		if s.packages[from] == nil {
			t.Errorf("%s does not exist", from)
		}
		for _, to := range forbidden {
			if chain := s.importChain(from, to); chain != nil {
				t.Errorf("%s %s, but it has these imports: %s", from, reason, strings.Join(chain, " → "))
			}
		}
	}
}

func TestEveryPackageIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	for dir := range parseSource(t).packages {
		if !strings.Contains(string(page), "\n| `"+dir+"` |") {
			t.Errorf("docs/architecture.md has no row for %s. Say there what its job is.", dir)
		}
	}
}
