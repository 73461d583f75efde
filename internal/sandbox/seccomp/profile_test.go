package seccomp

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"runtime"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

const (
	allowed = unix.SECCOMP_RET_ALLOW
	errno   = unix.SECCOMP_RET_ERRNO
)

// verdict runs a profile's compiled filter on one native call.
func verdict(t *testing.T, profile *specs.LinuxSeccomp, call uint32, args ...uint64) uint32 {
	t.Helper()
	filter, err := Compile(profile)
	must.Do(t, err)
	var program []bpf.Instruction
	for _, f := range filter {
		program = append(program, bpf.RawInstruction{Op: f.Code, Jt: f.Jt, Jf: f.Jf, K: f.K}.Disassemble())
	}
	vm, err := bpf.NewVM(program)
	must.Do(t, err)
	// The library's machine reads each word in network order.
	words := make([]uint32, 4+2*maxArguments)
	words[0], words[1] = call, map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	for i, arg := range args {
		words[4+2*i], words[5+2*i] = uint32(arg), uint32(arg>>32)
	}
	data, err := binary.Append(nil, binary.BigEndian, words)
	must.Do(t, err)
	result, err := vm.Run(data)
	must.Do(t, err)
	return uint32(result)
}

func parse(t *testing.T, text string) *specs.LinuxSeccomp {
	t.Helper()
	profile := &specs.LinuxSeccomp{}
	must.Do(t, json.Unmarshal([]byte(strings.ReplaceAll(text, "$", "SCMP_")), profile))
	return profile
}

func TestComparisonsUseAll64Bits(t *testing.T) {
	values := []uint64{0, 5, 6, 1<<32 - 1, 1 << 32, 1<<32 | 5, 2<<32 | 4, math.MaxUint64}
	const two = 1<<32 | 4
	for op, holds := range map[specs.LinuxSeccompOperator]func(arg, value uint64) bool{
		specs.OpEqualTo:      func(a, v uint64) bool { return a == v },
		specs.OpNotEqual:     func(a, v uint64) bool { return a != v },
		specs.OpLessThan:     func(a, v uint64) bool { return a < v },
		specs.OpLessEqual:    func(a, v uint64) bool { return a <= v },
		specs.OpGreaterThan:  func(a, v uint64) bool { return a > v },
		specs.OpGreaterEqual: func(a, v uint64) bool { return a >= v },
		specs.OpMaskedEqual:  func(a, v uint64) bool { return a&v == two&v },
	} {
		for _, value := range values {
			// Conditions that always hold, on each side, test the jumps over them.
			profile := &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{{
				Names: []string{"read"}, Action: specs.ActTrap,
				Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo}, {Index: 2, Op: op, Value: value, ValueTwo: two}, {Index: 5, Op: specs.OpEqualTo}},
			}}}
			for _, arg := range values {
				if got := verdict(t, profile, unix.SYS_READ, 0, 9, arg) == unix.SECCOMP_RET_TRAP; got != holds(arg, value) {
					t.Errorf("%#x %s %#x is %v", arg, op, value, got)
				}
			}
		}
	}
}

func TestRulesCombine(t *testing.T) {
	many := strings.Repeat(`{"index": 0, "op": "$CMP_EQ", "value": 1},`, 100)
	profile := parse(t, `{"defaultAction": "$ACT_ERRNO", "defaultErrnoRet": 13, "syscalls": [
		{"names": ["execve", "no_such_call", "getrandom"], "action": "$ACT_ALLOW"},
		{"names": ["read"], "action": "$ACT_ALLOW", "args": [`+many+`{"index": 0, "op": "$CMP_EQ", "value": 2}]},
		{"names": ["write", "close"], "action": "$ACT_ALLOW", "args": [{"index": 0, "op": "$CMP_GT", "value": 1}]},
		{"names": ["write"], "action": "$ACT_KILL_PROCESS", "args": [{"index": 0, "op": "$CMP_EQ", "value": 7}]},
		{"names": ["close"], "action": "$ACT_ERRNO"},
		{"names": ["close"], "action": "$ACT_ALLOW"}]}`)
	for _, c := range []struct {
		why  string
		call uint32
		arg  uint64
		want uint32
	}{
		{"a plain rule", unix.SYS_GETRANDOM, 0, allowed},
		{"the default", unix.SYS_GETPID, 0, errno | 13},
		{"a call newer than the profile", unix.SYS_CLONE3, 0, errno | uint32(unix.ENOSYS)},
		{"the first of a long list of alternatives", unix.SYS_READ, 1, allowed},
		{"the last of them", unix.SYS_READ, 2, allowed},
		{"none of them", unix.SYS_READ, 3, errno | 13},
		{"one condition", unix.SYS_WRITE, 2, allowed},
		{"the stricter of two", unix.SYS_WRITE, 7, unix.SECCOMP_RET_KILL_PROCESS},
		{"the first unconditional rule, with its own errno", unix.SYS_CLOSE, 2, errno | uint32(unix.EPERM)},
	} {
		if got := verdict(t, profile, c.call, c.arg); got != c.want {
			t.Errorf("%s: got %#x, want %#x", c.why, got, c.want)
		}
	}
}

func TestBadProfilesAreRefused(t *testing.T) {
	withRule := func(rule string) string {
		return `{"defaultAction": "$ACT_ALLOW", "syscalls": [{"names": ["execve"], ` + rule + `}]}`
	}
	for profile, want := range map[string]string{
		`{}`:                                `defaultAction: "" is not an action`,
		`{"defaultAction": "$ACT_KILL"}`:    "denies execve",
		withRule(`"action": "$ACT_ERRNO"`):  "denies execve",
		withRule(`"action": "$ACT_NOTIFY"`): "syscalls[0]: SCMP_ACT_NOTIFY",
		withRule(`"action": "$ACT_ERRNO", "errnoRet": 65536`):                                                          "65536 is over",
		withRule(`"action": "$ACT_LOG", "args": [{"index": 6, "op": "$CMP_EQ"}]`):                                      "index is 6",
		withRule(`"action": "$ACT_LOG", "args": [{"op": "EQ"}]`):                                                       `"EQ" is not a comparison`,
		withRule(`"action": "$ACT_LOG", "args": [` + strings.Repeat(`{"op": "$CMP_EQ"},`, 900) + `{"op": "$CMP_EQ"}]`): "at most 4096",
	} {
		if _, err := Compile(parse(t, profile)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", profile, err, want)
		}
	}
}
