package sandbox

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

// newBuilder gathers what package view must know of this host and this process.
func newBuilder(policy Policy, request Request) *view.Builder {
	caller := view.Caller{UID: os.Getuid(), Home: request.Home, AccountHome: "/", SearchPath: "/usr/local/bin:/usr/bin:/bin"}
	if request.User != nil {
		caller.UID = request.User.UID
	}
	if caller.UID == os.Getuid() {
		caller.Environ = os.Environ()
	}
	if account, err := user.LookupId(strconv.Itoa(caller.UID)); err == nil {
		caller.AccountHome = account.HomeDir
	}
	if path, ok := lookupEnv(request.Env, "PATH"); ok {
		caller.SearchPath = path
	}
	caller.CurrentDir, _ = os.Getwd()
	return view.New(hostfs.Real(), policy.forView(), caller, request.Dir)
}

// buildView decides the sandbox's mounts, and makes s.Dir a path of the sandbox.
// It must run with the rights of the sandbox's user.
func (s *Sandbox) buildView() (err error) {
	b := newBuilder(s.policy, s.Request)
	s.builder = b
	guard := gitguard.New(b, s.gitOptions())
	s.guard = guard
	if s.bundle != nil {
		s.Dir, err = s.bundle.Dir, s.bundle.AddMounts(b, guard.Protect)
	} else {
		s.Dir, err = b.Dir.Path, b.AddDefaults(guard, slices.Concat(s.Args[:min(len(s.Args), 1)], s.Others), s.startSearchOfEtc())
	}
	if err != nil {
		return err
	}
	if s.bundle == nil {
		s.addAccount(b)
	}
	if err := s.addNetworkFiles(); err != nil {
		return err
	}
	if s.Scratch != "" {
		b.AddScratch(s.Scratch)
	}
	// A bundle lists its own mounts.
	if s.ShowCgroup && s.bundle == nil {
		b.AddCgroup()
	}
	s.addCertificates()
	if err := s.addSteps(b); err != nil {
		return err
	}
	launch.AddInitMount(b.View, b.UID)
	return b.Finish(s.Dir)
}

// startSearchOfEtc looks for the files in /etc that only root can read. Root owns
// them, so it needs no capability to read them in a sandbox. The search runs while
// the rest of the view waits for git, and the returned function waits for it.
func (s *Sandbox) startSearchOfEtc() func() []hostfs.Private {
	if s.builder.UID != 0 || s.policy.Rootfs != "" {
		return func() []hostfs.Private { return nil }
	}
	found := make(chan []hostfs.Private, 1)
	go func() { found <- hostfs.FindPrivate("/etc") }()
	return func() []hostfs.Private { return <-found }
}

// mountChecks tells the init what each mount that could be replaced must show.
func mountChecks(b *view.Builder) ([]pid1.MountCheck, error) {
	var checks []pid1.MountCheck
	for _, e := range b.Replaceable() {
		check := pid1.MountCheck{Path: e.Path}
		if e.Kind.IsBind() && !e.CreatedLater && !hostfs.Within(e.Source, "/proc") {
			var err error
			if check, err = pid1.NewMountCheck(e.Path, e.Source); err != nil {
				return nil, fault.New(report.CodeFailed, fault.Sandbox, fmt.Sprintf("cannot show %s: %v", e.Source, err), "")
			}
		}
		checks = append(checks, check)
	}
	return checks, nil
}

// createDirs creates the host's directories that a view needs, for their owner alone.
func createDirs(dirs []view.MissingDir) error {
	for _, dir := range dirs {
		if err := os.MkdirAll(dir.Path, 0o700); err != nil {
			remedy := ""
			if dir.Field == fault.Cache {
				remedy = "run with " + fault.Cache.Is("false")
			}
			return fault.New(report.CodeFailed, dir.Field, fmt.Sprintf("%s: %v", dir.Field, err), remedy)
		}
	}
	return nil
}
