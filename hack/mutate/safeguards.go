package main

// A safeguard is a piece of code, what stands there without it, and the tests
// that must notice. They run on a test host, since a mutant may leave processes.
type safeguard struct {
	name, file, code, without string
	host, pkg, tests          string
}

func safeguards() []safeguard {
	const (
		host     = "systemd-252-root"
		teardown = "internal/run/teardown"
	)
	return []safeguard{
		{
			"gate-wait", "pkg/pidfdgroup/fork.go", "return n == 1 && s.word == releaseWord", "return n <= 1",
			host, "./pkg/pidfdgroup", "TestGateRunsNothingUnlessReleased",
		},
		{
			"pidfd-identity", "internal/linux/pidfd/pidfd.go", "err != nil || inode != h.inode", "err != nil && inode != h.inode",
			host, "./" + teardown, "TestOwnershipControls",
		},
		{
			"group-probe", "pkg/pidfdgroup/owner.go", "populated = !errors.Is(err, unix.ESRCH)", "populated = false",
			host, "./" + teardown, "TestEachLayerStandsAlone",
		},
		{
			"reaper-probe", teardown + "/evidence.go", "layer(t.Reaper.Populated())", "layer(false, nil)",
			host, "./" + teardown, "TestEachLayerStandsAlone",
		},
		{
			"cgroup-probe", teardown + "/evidence.go", "layer(cgroup.Populated())", "layer(false, nil)",
			host, "./" + teardown, "TestEachLayerStandsAlone",
		},
		{
			"orphan-kill", teardown + "/stop.go", "t.Reaper.Signal(pid, unix.SIGKILL)", "t.Reaper.Signal(pid)",
			host, "./" + teardown, "TestOrphansAreFoundLevelByLevel",
		},
		{
			"cgroup-kill", teardown + "/stop.go", "t.noteFailure(t.Cgroup.Kill())", "t.noteFailure(nil)",
			host, "./" + teardown, "TestEachLayerStandsAlone",
		},
		{
			"inner-deadline", "internal/run/supervisor/run.go", "s.cancel(stopReason(report.Timeout))", "",
			host, "./e2e", "TestScripts/stop/timeouts",
		},
		{
			"outer-deadline", "internal/run/controller/supervisor.go", "deadline.OnChange(s.interruptAt)", "",
			host, "./e2e", "TestScripts/lost/supervisor-stopped-outer",
		},
		{
			"standby", "internal/run/standby/main.go", "last.storeReport(os.Args[1])", "",
			host, "./e2e", "TestScripts/lost/controller-finishing",
		},
		{
			"capture-bound", "pkg/capture/buffer.go", "min(len(p), b.limit-len(b.kept))", "len(p)",
			host, "./pkg/capture", "TestBufferMatchesTheModel",
		},
		{
			"limit-read-back", "pkg/scope/readback.go", "err == nil && !s.enforcedBy(got)", "false",
			"linux-6.12-root", "./pkg/scope", "TestCPUSetThatTheParentCannotGiveIsRefused",
		},
		{
			"notify-sender", "internal/service/relay.go", "!r.isFromRun(d.sender) || ", "",
			host, "./internal/service", "TestRelay",
		},
		{
			"step-deadline", "internal/run/step/run.go", "l.Stop(report.Timeout)", "",
			host, "./e2e", "TestScripts/steps/siblings",
		},
		{
			"step-client", "internal/control/step.go", "conclusion == nil && !unattended.Load()", "false",
			host, "./e2e", "TestScripts/steps/siblings",
		},
		{
			"step-verdict", "internal/run/step/table.go", "t.unclean++", "",
			host, "./e2e", "TestScripts/steps/unclean",
		},
		{
			"step-socket", "internal/control/peer.go", "err == nil && os.SameFile(own, theirs)", "err == nil && own != theirs",
			host, "./e2e", "TestScripts/steps/user",
		},
		{
			"sidecar-order", "internal/run/sidecar/set.go", "slices.Backward(s.launched)", "slices.All(s.launched)",
			host, "./e2e", "TestScripts/sidecars/order",
		},
		{
			"secret-host", "internal/gateway/secret/keeper.go", "named.Host != t.Host || ", "",
			host, "./internal/gateway", "TestRequestsThatCouldGiveTheValueAwayAreRefused",
		},
		{
			"helper-trust", "internal/sandbox/trusted/trusted.go", "err = checkHelper(p)", "",
			host, "./internal/sandbox/trusted", "Helper",
		},
	}
}
