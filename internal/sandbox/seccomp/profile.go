package seccomp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// maxArguments is how many arguments a system call can have.
const maxArguments = 6

// ErrNotify means that a profile hands calls to another process to decide.
var ErrNotify = errors.New("SCMP_ACT_NOTIFY needs a seccomp agent")

// A rule gives an action to the calls whose arguments meet all its conditions.
type rule struct {
	action     uint32
	conditions []specs.LinuxSeccompArg
}

// Compile assembles an OCI profile for this machine's own ABI, as runc would:
//
//   - A name that is not a system call of this machine is ignored, and so is a rule
//     with the default action.
//   - A rule's conditions must all hold, unless two are on one argument. Then any
//     one of them is enough.
//   - A rule without conditions overrides the other rules for its call.
//   - If the default action denies, a call that is newer than every call in the
//     profile fails with ENOSYS. C libraries then fall back on an older call.
//
// Where two rules with conditions match one call, the stricter action wins. The
// profile's architectures and flags are not read. It must allow execve.
func Compile(profile *specs.LinuxSeccomp) ([]unix.SockFilter, error) {
	program, err := profileProgram(profile)
	if err != nil {
		return nil, err
	}
	if len(program) > unix.BPF_MAXINSNS {
		return nil, fmt.Errorf("it needs %d instructions, and the kernel takes at most %d", len(program), unix.BPF_MAXINSNS)
	}
	raw, err := bpf.Assemble(program)
	filter := make([]unix.SockFilter, len(raw))
	for i, instruction := range raw {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	return filter, err
}

func profileProgram(profile *specs.LinuxSeccomp) ([]bpf.Instruction, error) {
	program, err := denyForeignABIs()
	if err != nil {
		return nil, err
	}
	fallback, err := action(profile.DefaultAction, profile.DefaultErrnoRet)
	if err != nil {
		return nil, fmt.Errorf("defaultAction: %w", err)
	}
	rules, newest, err := rulesByCall(profile.Syscalls, fallback)
	if err != nil {
		return nil, err
	}
	if !mayAllow(rules[unix.SYS_EXECVE], fallback) {
		return nil, errors.New("it denies execve, so no process could start")
	}
	for _, call := range slices.Sorted(maps.Keys(rules)) {
		body := decideCall(rules[call], fallback)
		if len(body) <= math.MaxUint8 {
			program = append(program, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: call, SkipTrue: uint8(len(body))})
		} else {
			// A conditional jump cannot reach that far.
			program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipTrue: 1}, bpf.Jump{Skip: uint32(len(body))})
		}
		program = append(program, body...)
	}
	if !allows(fallback) && fallback&unix.SECCOMP_RET_ACTION_FULL != unix.SECCOMP_RET_TRACE {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: newest, SkipTrue: 1}, fail(unix.ENOSYS))
	}
	return append(program, bpf.RetConstant{Val: fallback}), nil
}

// action returns the value with which a filter answers for an action.
func action(name specs.LinuxSeccompAction, errnoRet *uint) (uint32, error) {
	errno := *cmp.Or(errnoRet, new(uint(unix.EPERM)))
	if errno > unix.SECCOMP_RET_DATA {
		return 0, fmt.Errorf("the errno %d is over %d", errno, unix.SECCOMP_RET_DATA)
	}
	switch name {
	case specs.ActKillProcess:
		return unix.SECCOMP_RET_KILL_PROCESS, nil
	case specs.ActKill, specs.ActKillThread:
		return unix.SECCOMP_RET_KILL_THREAD, nil
	case specs.ActTrap:
		return unix.SECCOMP_RET_TRAP, nil
	case specs.ActErrno:
		return unix.SECCOMP_RET_ERRNO | uint32(errno), nil
	case specs.ActTrace:
		return unix.SECCOMP_RET_TRACE | uint32(errno), nil
	case specs.ActLog:
		return unix.SECCOMP_RET_LOG, nil
	case specs.ActAllow:
		return unix.SECCOMP_RET_ALLOW, nil
	case specs.ActNotify:
		return 0, ErrNotify
	}
	return 0, fmt.Errorf("%.80q is not an action", name)
}

func allows(action uint32) bool {
	return action == unix.SECCOMP_RET_ALLOW || action == unix.SECCOMP_RET_LOG
}

// mayAllow reports whether a call with these rules can be allowed for some arguments.
func mayAllow(rules []rule, fallback uint32) bool {
	if len(rules) == 1 && len(rules[0].conditions) == 0 {
		return allows(rules[0].action)
	}
	return allows(fallback) || slices.ContainsFunc(rules, func(r rule) bool { return allows(r.action) })
}

// rulesByCall returns the rules for each system call number, and the highest
// number that the profile names. A call with an unconditional rule has no other.
func rulesByCall(entries []specs.LinuxSyscall, fallback uint32) (rules map[uint32][]rule, newest uint32, err error) {
	numbers := callNumbers()
	rules = map[uint32][]rule{}
	for i, entry := range entries {
		alternatives, err := rulesOf(entry)
		if err != nil {
			return nil, 0, fmt.Errorf("syscalls[%d]: %w", i, err)
		}
		for _, name := range entry.Names {
			call, known := numbers[name]
			newest = max(newest, call)
			switch old := rules[call]; {
			case !known, alternatives[0].action == fallback, len(old) == 1 && len(old[0].conditions) == 0:
			case len(entry.Args) == 0:
				rules[call] = alternatives
			case len(old)+len(alternatives) > unix.BPF_MAXINSNS:
				return nil, 0, fmt.Errorf("%s has more rules than the kernel takes instructions", name)
			default:
				rules[call] = append(old, alternatives...)
			}
		}
	}
	return rules, newest, nil
}

// rulesOf returns at least one rule. The entry matches a call if any of them does.
func rulesOf(entry specs.LinuxSyscall) ([]rule, error) {
	answer, err := action(entry.Action, entry.ErrnoRet)
	if err != nil {
		return nil, err
	}
	var seen [maxArguments]bool
	repeated := false
	for _, condition := range entry.Args {
		if condition.Index >= maxArguments {
			return nil, fmt.Errorf("an argument's index is %d, and must be from 0 to %d", condition.Index, maxArguments-1)
		}
		if compare(condition, 0) == nil {
			return nil, fmt.Errorf("%.80q is not a comparison", condition.Op)
		}
		repeated, seen[condition.Index] = repeated || seen[condition.Index], true
	}
	if !repeated {
		return []rule{{answer, entry.Args}}, nil
	}
	var rules []rule
	for i := range entry.Args {
		rules = append(rules, rule{answer, entry.Args[i : i+1]})
	}
	return rules, nil
}

// decideCall returns the instructions that answer for one system call.
func decideCall(rules []rule, fallback uint32) []bpf.Instruction {
	if len(rules[0].conditions) == 0 {
		return []bpf.Instruction{bpf.RetConstant{Val: rules[0].action}}
	}
	// Read as signed numbers, the kernel's actions go from the strictest upward.
	strictness := func(r rule) int32 { return int32(r.action & unix.SECCOMP_RET_ACTION_FULL) }
	slices.SortStableFunc(rules, func(a, b rule) int { return cmp.Compare(strictness(a), strictness(b)) })
	var program []bpf.Instruction
	for _, r := range rules {
		// The rule is built from its end, so that each condition knows how far it is to the next rule.
		body := []bpf.Instruction{bpf.RetConstant{Val: r.action}}
		for _, condition := range r.conditions {
			body = append(compare(condition, uint8(len(body))), body...)
		}
		program = append(program, body...)
	}
	return append(program, bpf.RetConstant{Val: fallback})
}

// compare returns instructions that go on to whatever follows them if the condition
// holds, and otherwise skip that many instructions more. It returns nil for an
// unknown operator. BPF has 32 bits, so an argument's high half is compared first.
func compare(c specs.LinuxSeccompArg, skip uint8) []bpf.Instruction {
	offset := offsetArg0 + 8*uint32(c.Index)
	loadHigh, loadLow := load(offset+4), load(offset)
	high, low := uint32(c.Value>>32), uint32(c.Value)
	// In an ordering, the high halves decide unless they are equal.
	ordering := func(highTest, lowTest bpf.JumpTest) []bpf.Instruction {
		return []bpf.Instruction{
			loadHigh,
			bpf.JumpIf{Cond: highTest, Val: high, SkipTrue: 3},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: high, SkipFalse: 2 + skip},
			loadLow,
			bpf.JumpIf{Cond: lowTest, Val: low, SkipFalse: skip},
		}
	}
	switch c.Op {
	case specs.OpEqualTo:
		return []bpf.Instruction{
			loadHigh, bpf.JumpIf{Cond: bpf.JumpEqual, Val: high, SkipFalse: 2 + skip},
			loadLow, bpf.JumpIf{Cond: bpf.JumpEqual, Val: low, SkipFalse: skip},
		}
	case specs.OpNotEqual:
		return []bpf.Instruction{
			loadHigh, bpf.JumpIf{Cond: bpf.JumpEqual, Val: high, SkipFalse: 2},
			loadLow, bpf.JumpIf{Cond: bpf.JumpEqual, Val: low, SkipTrue: skip},
		}
	case specs.OpMaskedEqual:
		// Value is the mask. libseccomp applies it to ValueTwo as well.
		want := c.ValueTwo & c.Value
		return []bpf.Instruction{
			loadHigh, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: high}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(want >> 32), SkipFalse: 3 + skip},
			loadLow, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: low}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(want), SkipFalse: skip},
		}
	case specs.OpGreaterThan:
		return ordering(bpf.JumpGreaterThan, bpf.JumpGreaterThan)
	case specs.OpGreaterEqual:
		return ordering(bpf.JumpGreaterThan, bpf.JumpGreaterOrEqual)
	case specs.OpLessThan:
		return ordering(bpf.JumpLessThan, bpf.JumpLessThan)
	case specs.OpLessEqual:
		return ordering(bpf.JumpLessThan, bpf.JumpLessOrEqual)
	}
	return nil
}

// callNumbers returns this machine's system calls by name. The table is a string
// constant, so a run without a profile neither builds it nor reads its pages.
func callNumbers() map[string]uint32 {
	table := callsOfAMD64
	if runtime.GOARCH == "arm64" {
		table = callsOfARM64
	}
	numbers := map[string]uint32{}
	for entry := range strings.FieldsSeq(table) {
		name, digits, _ := strings.Cut(entry, "=")
		number, _ := strconv.ParseUint(digits, 10, 32)
		numbers[name] = uint32(number)
	}
	return numbers
}
