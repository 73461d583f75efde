package fault

import "github.com/cgrun/cgrun/internal/text"

// Field is the path of a field within a runner.Spec. These paths are in stored
// reports, so they never change.
type Field string

// The fields that an error can be about.
const (
	None Field = ""

	Command  Field = "Args"
	Env      Field = "Env"
	Dir      Field = "Dir"
	Files    Field = "Files"
	Stdin    Field = "Stdin"
	Sidecars Field = "Sidecars"
	Capture  Field = "Capture"
	Strict   Field = "Strict"
	Terminal Field = "Terminal"
	Log      Field = "Log"

	NamedSidecars  Field = "NamedSidecars"
	StopOnOverflow Field = "StopOnOverflow"

	Timeout      Field = "Timeout"
	IdleTimeout  Field = "IdleTimeout"
	CPUTime      Field = "CPUTime"
	OuterTimeout Field = "OuterTimeout"
	ExitGrace    Field = "ExitGrace"
	Grace        Field = "Grace"
	KillWait     Field = "KillWait"
	WaitAll      Field = "WaitAll"
	StopSignal   Field = "StopSignal"
	FailOnLeak   Field = "FailOnLeak"
	// KeepLeftovers is a field of a runner.Step alone.
	KeepLeftovers Field = "KeepLeftovers"

	AllowMissing Field = "AllowMissing"
	User         Field = "User"
	Group        Field = "User.GID"
	Nice         Field = "Nice"
	Scratch      Field = "Scratch"
	Snapshot     Field = "Snapshot"
	Sampler      Field = "Sampler"
	ID           Field = "ID"
	Labels       Field = "Labels"
	Detached     Field = "Detached"
	History      Field = "History"
	ReportFile   Field = "ReportFile"

	Rlimits        Field = "Rlimits"
	IOPriority     Field = "IOPriority"
	OOMScoreAdjust Field = "OOMScoreAdjust"

	Unit         Field = "Scope.Unit"
	Description  Field = "Scope.Description"
	Slice        Field = "Scope.Slice"
	SliceInherit Field = "Scope.SliceInherit"
	SendSIGHUP   Field = "Scope.SendSIGHUP"
	Backend      Field = "Scope.Backend"
	Manager      Field = "Scope.Manager"
	CgroupParent Field = "Scope.Parent"
	Properties   Field = "Scope.Properties"

	Resources  Field = "Scope.Limits.Resources"
	Memory     Field = "Scope.Limits.Resources.Memory.Limit"
	MemoryHigh Field = "Scope.Limits.Resources.Unified[memory.high]"
	Swap       Field = "Scope.Limits.Resources.Memory.Swap"
	CPUs       Field = "Scope.Limits.Resources.CPU.Quota"
	CPUSet     Field = "Scope.Limits.Resources.CPU.Cpus"
	Pids       Field = "Scope.Limits.Resources.Pids.Limit"
	OOM        Field = "Scope.Limits.OOM"

	AllowSteps Field = "AllowSteps"

	Sandbox    Field = "Sandbox"
	ReadOnly   Field = "Sandbox.ReadOnly"
	Writable   Field = "Sandbox.Writable"
	Hidden     Field = "Sandbox.Hidden"
	Tmpfs      Field = "Sandbox.Tmpfs"
	Cache      Field = "Sandbox.Cache"
	State      Field = "Sandbox.State"
	Toolchains Field = "Sandbox.Toolchains"
	Git        Field = "Sandbox.Git"
	Network    Field = "Sandbox.Network"
	AllowHosts Field = "Sandbox.AllowHosts"
	Forward    Field = "Sandbox.Forward"
	Publish    Field = "Sandbox.Publish"
	SSHAgent   Field = "Sandbox.SSHAgent"
	Rootfs     Field = "Sandbox.Rootfs"
	Bundle     Field = "Sandbox.Bundle"

	Secrets       Field = "Sandbox.Secrets"
	SecretsIfSet  Field = "Sandbox.SecretsIfSet"
	SecretHeaders Field = "Sandbox.SecretHeaders"

	// DenyHosts is a field of a runner.Update alone.
	DenyHosts Field = "DenyHosts"
)

// mentionPrefix starts every mention of a field in a message.
const mentionPrefix = "Spec."

// String is how a message mentions the field.
func (f Field) String() string { return mentionPrefix + string(f) }

// Is mentions the field with a value.
func (f Field) Is(value string) string { return f.String() + "=" + value }

// ToPaste is Is for a remedy, whose reader may paste it into a shell.
func (f Field) ToPaste(value string) string { return f.Is(text.Command([]string{value})) }
