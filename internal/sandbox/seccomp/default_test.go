package seccomp

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestFilterDeniesForeignABIs(t *testing.T) {
	program, err := defaultProgram()
	if err != nil {
		t.Fatal(err)
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	verdict := func(arch, call uint32) uint32 {
		// The library's machine reads in network order.
		data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, call), arch)
		result, err := vm.Run(append(data, make([]byte, 56)...))
		if err != nil {
			t.Fatal(err)
		}
		return uint32(result)
	}
	native := 0
	for _, arch := range []uint32{unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_AARCH64, unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM} {
		switch got := verdict(arch, unix.SYS_GETPID); {
		case got == unix.SECCOMP_RET_ALLOW && verdict(arch, x32Calls|unix.SYS_GETPID) == unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS):
			native++
		case got != unix.SECCOMP_RET_KILL_PROCESS:
			t.Errorf("architecture %#x gets %#x", arch, got)
		}
	}
	if native != 1 {
		t.Errorf("%d architectures are allowed", native)
	}
}
