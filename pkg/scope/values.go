package scope

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
)

// maxValueBytes is the most that can be written to a cgroup's file at once.
const maxValueBytes = 4096

// values holds the text to write to each cgroup file, spelled as the kernel
// reads it back.
type values map[string]string

// The kernel's terms for cpu.max, in microseconds.
const (
	defaultPeriod = 100_000
	longestPeriod = 1_000_000
	leastQuota    = 1000
)

func isUnlimited(text string) bool { return text == unlimited || text == "infinity" }

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// setEntry merges a line such as "8:0 rbps=1000" into a file that has a line
// for each device.
func (v values) setEntry(file, line string) {
	// setFile will refuse this value. To go on adding would take quadratic time.
	if len(v[file]) > maxValueBytes {
		return
	}
	fields := strings.Fields(line)
	lines := strings.FieldsFunc(v[file], func(r rune) bool { return r == '\n' })
	at := slices.IndexFunc(lines, func(old string) bool { return strings.HasPrefix(old, fields[0]+" ") })
	if at < 0 {
		at, lines = len(lines), append(lines, fields[0])
	}
	merged := strings.Fields(lines[at])
	for _, field := range fields[1:] {
		kept := slices.DeleteFunc(merged[1:], func(old string) bool { return fieldKey(old) == fieldKey(field) })
		merged = slices.Concat(merged[:1], kept, []string{field})
	}
	lines[at] = strings.Join(merged, " ")
	v[file] = strings.Join(lines, "\n")
}

// dropEntries removes the fields of a per-device file that match.
func (v values) dropEntries(file string, match func(device, key string) bool) {
	old := v[file]
	delete(v, file)
	for line := range strings.Lines(old) {
		fields := strings.Fields(line)
		for _, field := range fields[1:] {
			if !match(fields[0], fieldKey(field)) {
				v.setEntry(file, fields[0]+" "+field)
			}
		}
	}
}

// fieldKey is "rbps" for "rbps=1000", and "" for a bare value.
func fieldKey(field string) string {
	return field[:max(strings.IndexByte(field, '='), 0)]
}

func (v values) setMemory(file, text string) error {
	if isUnlimited(text) {
		v[file] = unlimited
		return nil
	}
	page := int64(os.Getpagesize())
	var size int64
	var err error
	if isPercentage(text) {
		size, err = share(text, hostMemory()/page)
		size *= page
	} else {
		size, err = units.ParseSize(text)
	}
	if err != nil {
		return err
	}
	if size < page && (file == memoryMax || file == memoryHigh) {
		return fmt.Errorf("%q is less than a page of memory: add a unit, as in 512M, or say max", text)
	}
	v[file] = itoa(size)
	return nil
}

func (v values) setTasks(text string) error {
	if isUnlimited(text) {
		v[pidsMax] = unlimited
		return nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if isPercentage(text) {
		n, err = share(text, hostTasks())
	}
	if err != nil || n < 1 || n > maxPIDs {
		return fmt.Errorf("%q is not a number of tasks from 1 to %d, a percentage or max", text, maxPIDs)
	}
	v[pidsMax] = itoa(n)
	return nil
}

// setCPUs takes a number of processors, or a percentage of one.
func (v values) setCPUs(text string) error {
	_, period := v.quota()
	if isUnlimited(text) {
		v.setQuota(-1, period)
		return nil
	}
	cpus, ok := decimal(text)
	if isPercentage(text) {
		cpus, ok = fraction(text)
	}
	if !ok || cpus < 0.001 || cpus > 1e6 {
		return fmt.Errorf("%q is not a CPU quota such as 1.5 or 150%%; the least is 0.1%%", text)
	}
	v.setQuota(int64(math.Round(cpus*float64(period))), period)
	return nil
}

// setPeriod changes the period and keeps the share of it.
func (v values) setPeriod(period int64) {
	period = min(max(period, leastQuota), longestPeriod)
	quota, old := v.quota()
	if quota > 0 {
		quota = max(int64(math.Round(float64(quota)*float64(period)/float64(old))), 1)
	}
	v.setQuota(quota, period)
}

// quota returns the CPU quota and its period. The quota is negative if there is none.
func (v values) quota() (quota, period int64) {
	quotaText, periodText, _ := strings.Cut(v[cpuMax], " ")
	return *cmp.Or(number(quotaText), new(int64(-1))), *cmp.Or(number(periodText), new(int64(defaultPeriod)))
}

func (v values) setQuota(quota, period int64) { v[cpuMax] = ceiling(quota) + " " + itoa(period) }

// stretchPeriod lengthens the period of a quota that is too small for the
// kernel, as systemd does.
func (v values) stretchPeriod() error {
	quota, period := v.quota()
	if quota < 0 || quota >= leastQuota {
		return nil
	}
	if quota*longestPeriod < leastQuota*period {
		return fmt.Errorf("a CPU quota of %d µs in %d is less than the least, 0.1%%", quota, period)
	}
	v.setQuota(leastQuota, leastQuota*period/quota)
	return nil
}

// ceiling spells a limit for a cgroup file. A negative n means no limit.
func ceiling(n int64) string {
	if n < 0 {
		return unlimited
	}
	return itoa(n)
}

func (v values) setList(file, text string) error {
	members, err := parseList(text)
	if err != nil {
		return err
	}
	var spans []string
	for len(members) > 0 {
		n := 1
		for n < len(members) && members[n] == members[0]+n {
			n++
		}
		span := strconv.Itoa(members[0])
		if n > 1 {
			span += "-" + strconv.Itoa(members[n-1])
		}
		spans, members = append(spans, span), members[n:]
	}
	v[file] = strings.Join(spans, ",")
	return nil
}

// parseList expands a list of processors or nodes such as "0-3,8" or "0 2".
func parseList(text string) ([]int, error) {
	const most = 8192
	var present [most]bool
	for span := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, last := number(from), number(to)
		if first == nil || last == nil || *first > *last || *last >= most {
			return nil, notList(text)
		}
		for i := *first; i <= *last; i++ {
			present[i] = true
		}
	}
	var members []int
	for i, in := range present {
		if in {
			members = append(members, i)
		}
	}
	if members == nil {
		return nil, notList(text)
	}
	return members, nil
}

func notList(text string) error {
	return fmt.Errorf("%q is not a list of numbers below 8192, such as 0-3,8", text)
}

// decimal reads digits with an optional point, and none of the other forms of
// a Go float.
func decimal(text string) (float64, bool) {
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && strings.Trim(text, "0123456789.") == "" && !strings.ContainsAny(text, "eExX_")
}

func isPercentage(text string) bool { return strings.TrimRight(text, "%‰‱") != text }

// fraction reads "50%", or systemd's "500‰" and "5000‱", as 0.5.
func fraction(text string) (float64, bool) {
	for sign, whole := range map[string]float64{"%": 100, "‰": 1000, "‱": 10000} {
		if digits, ok := strings.CutSuffix(text, sign); ok {
			f, ok := decimal(digits)
			return f / whole, ok
		}
	}
	return 0, false
}

// share takes a percentage of total, rounding as systemd does.
func share(text string, total int64) (int64, error) {
	f, ok := fraction(text)
	if !ok || f > 1 {
		return 0, fmt.Errorf("%q is not a percentage from 0%% to 100%%", text)
	}
	high, low := bits.Mul64(uint64(total), uint64(math.Round(f*math.MaxUint32)))
	part, _ := bits.Div64(high, low, math.MaxUint32)
	return int64(part), nil
}

// hostMemory is the machine's memory, or the container's ceiling.
func hostMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host)
	return min(int64(host.Totalram)*int64(host.Unit), topCeiling(memoryMax))
}

// hostTasks is how many tasks the machine, or the container, can hold.
func hostTasks() int64 {
	sysctl := func(name string) int64 {
		text, _ := os.ReadFile("/proc/sys/kernel/" + name)
		return *cmp.Or(number(strings.TrimSpace(string(text))), new(int64(maxPIDs)))
	}
	return min(sysctl("threads-max"), sysctl("pid_max")-1, topCeiling(pidsMax))
}

func topCeiling(file string) int64 {
	top, err := Hierarchy()
	if err != nil {
		return math.MaxInt64
	}
	defer func() { _ = top.Close() }()
	return *cmp.Or(number(top.text(file)), new(int64(math.MaxInt64)))
}
