// Package seccomp assembles the sandbox's system call filters: the [Default] one,
// which binds everything in a sandbox, and one from an OCI profile, which [Compile]
// makes for a bundle's process. Where both apply, the stricter answer wins.
package seccomp

import (
	"encoding/binary"
	"fmt"
	"runtime"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data. An argument's offset is that of
// its low half. The kernel ignores the high half of the arguments that the default
// filter compares, so a filter that compared all 64 bits could be bypassed.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArg0 = 16
	offsetArg1 = 24
)

// x32Calls is where the numbers of amd64's x32 ABI begin. It shares amd64's
// architecture value.
const x32Calls = 0x40000000

// denyForeignABIs returns the start of a filter. Rules go by the native numbers of
// system calls, so every call of another ABI is denied. A native call goes on to
// the next instruction, with its number loaded.
func denyForeignABIs() ([]bpf.Instruction, error) {
	var arch uint32
	switch runtime.GOARCH {
	case "amd64":
		arch = unix.AUDIT_ARCH_X86_64
	case "arm64":
		arch = unix.AUDIT_ARCH_AARCH64
	default:
		return nil, fmt.Errorf("the sandbox has no seccomp filter for %s", runtime.GOARCH)
	}
	return []bpf.Instruction{
		load(offsetArch),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: arch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		load(offsetCall),
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: x32Calls, SkipTrue: 1},
		fail(unix.ENOSYS),
	}, nil
}

// defaultProgram returns the filter of every sandbox, which lists what is denied.
func defaultProgram() ([]bpf.Instruction, error) {
	program, err := denyForeignABIs()
	if err != nil {
		return nil, err
	}
	program = append(program, failOn(
		unix.SYS_ADD_KEY, unix.SYS_KEYCTL, unix.SYS_REQUEST_KEY, unix.SYS_BPF, unix.SYS_USERFAULTFD,
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER)...)
	program = append(program, failOnArgument(unix.SYS_IOCTL, offsetArg1, unix.TIOCSTI, unix.TIOCLINUX)...)
	// A virtual machine's sockets belong to no network namespace.
	program = append(program, failOnArgument(unix.SYS_SOCKET, offsetArg0, unix.AF_VSOCK)...)
	return append(program, allow()), nil
}

func load(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }
func allow() bpf.Instruction             { return bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW} }

func fail(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// failOn fails the call if the value last loaded is one of values.
func failOn(values ...uint32) []bpf.Instruction {
	var program []bpf.Instruction
	for _, value := range values {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: 1}, fail(unix.EPERM))
	}
	return program
}

// failOnArgument decides one call by one argument, and lets other calls go on to
// the next instruction.
func failOnArgument(call, offset uint32, values ...uint32) []bpf.Instruction {
	body := append(append([]bpf.Instruction{load(offset)}, failOn(values...)...), allow())
	return append([]bpf.Instruction{bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: call, SkipTrue: uint8(len(body))}}, body...)
}

// Default returns the filter of every sandbox, in the form that bwrap reads.
func Default() (string, error) {
	program, err := defaultProgram()
	if err != nil {
		return "", err
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return "", fmt.Errorf("assemble the seccomp filter: %w", err)
	}
	code, err := binary.Append(nil, binary.NativeEndian, raw)
	return string(code), err
}

// DenyClone3 returns a filter for the commands of a sandbox, which can see the cgroups of
// its other commands. clone3 can start a child in any cgroup that its caller owns, even by
// way of a read-only mount. It fails as on an old kernel, so that libraries use clone. The
// default filter has already denied the calls of other ABIs.
func DenyClone3() []unix.SockFilter {
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offsetCall},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_CLONE3, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
}
