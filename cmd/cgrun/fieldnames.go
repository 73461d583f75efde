package main

import "github.com/cgrun/cgrun/internal/fault"

// flagNames turns the fields that the libraries' messages mention into flags.
func flagNames() fault.Names {
	names := fault.Names{}
	for field, flag := range map[fault.Field]string{
		fault.Env: "--setenv", fault.Dir: "--working-directory", fault.Files: "--keep-fd", fault.Stdin: "--stdin",
		fault.Sidecars: "--sidecar", fault.Capture: "--capture", fault.Strict: "--strict-output", fault.Terminal: "--tty",
		fault.Timeout: "--timeout", fault.IdleTimeout: "--idle-timeout", fault.CPUTime: "--cpu-time",
		fault.OuterTimeout: "--outer-timeout", fault.StopSignal: "--signal", fault.AllowMissing: "--allow-missing",
		fault.User: "--uid", fault.Group: "--gid", fault.Nice: "--nice", fault.Scratch: "--scratch", fault.Labels: "--label",
		fault.ReportFile: "--report", fault.Unit: "--unit", fault.Description: "--description", fault.Slice: "--slice",
		fault.SliceInherit: "--slice-inherit", fault.Backend: "--backend", fault.CgroupParent: "--cgroup-parent",
		fault.Manager + "=user": "--user", fault.Manager + "=system": "--system", fault.Properties: "-p",
		fault.Resources: "--resources", fault.Memory: "--memory", fault.MemoryHigh: "--memory-high", fault.Swap: "--swap",
		fault.CPUs: "--cpus", fault.CPUSet: "--cpuset", fault.Pids: "--pids", fault.OOM: "--oom",
		fault.Sandbox: "--sandbox", fault.ReadOnly: "--ro", fault.Writable: "--rw", fault.Hidden: "--hide", fault.Tmpfs: "--tmpfs",
		fault.Cache: "--cache", fault.Git: "--git", fault.Network: "--net", fault.AllowHosts: "--allow-host",
		fault.Publish: "--publish", fault.Rootfs: "--rootfs", fault.Bundle: "--bundle",
	} {
		names[string(field)] = flag
	}
	return names
}
