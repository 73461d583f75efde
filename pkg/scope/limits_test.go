package scope

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/must"
)

// apply takes "--flag=value", "{a resources document}" or "Property=value".
func apply(o *Options, argument string) error {
	if flag, ok := strings.CutPrefix(argument, "--"); ok {
		name, value, _ := strings.Cut(flag, "=")
		return o.Limits.Set(name, value)
	}
	if strings.HasPrefix(strings.TrimPrefix(argument, "\ufeff"), "{") {
		return o.Limits.ReadResources(strings.NewReader(argument))
	}
	_, err := o.SetProperty(argument)
	return err
}

func options(t testing.TB, arguments ...string) (o Options) {
	t.Helper()
	for _, argument := range arguments {
		if err := apply(&o, argument); err != nil {
			t.Fatalf("%s: %v", argument, err)
		}
	}
	return o
}

// resolved is what the options come to, as "file=value" and unit properties.
func resolved(o Options) (string, error) {
	settings, err := o.Limits.settings()
	if err != nil {
		return "", err
	}
	properties, err := o.unitProperties()
	var lines []string
	for _, s := range settings {
		if !s.Default {
			lines = append(lines, s.File+"="+s.Value)
		}
	}
	return strings.Join(append(lines, properties...), "; "), err
}

func TestLimitsResolve(t *testing.T) {
	const device = `"major":8,"minor":0`
	for arguments, want := range map[string]string{
		"--memory=512m":                            "memory.max=536870912; memory.swap.max=0",
		"--memory=1G|--swap=1M":                    "memory.max=1073741824; memory.swap.max=1048576",
		"--swap=max|--memory=1G":                   "memory.max=1073741824; memory.swap.max=max",
		"--memory=1G|--memory=infinity":            "memory.max=max",
		"--memory=1G|MemoryMax=":                   "",
		"MemoryMax=1G":                             "memory.max=1073741824",
		"MemoryMax=1G|--memory=2G|MemoryMax=1.5G":  "memory.max=1610612736; memory.swap.max=0",
		"MemoryLow=1M|MemoryMin=0|MemoryHigh=1G":   "memory.high=1073741824; memory.low=1048576; memory.min=0",
		"--cpus=1.5":                               "cpu.max=150000 100000",
		"CPUQuota=150%|CPUQuotaPeriodSec=10ms":     "cpu.max=15000 10000",
		"CPUQuotaPeriodSec=10ms|CPUQuota=150%":     "cpu.max=15000 10000",
		"CPUQuota=0.5%":                            "cpu.max=1000 200000",
		"CPUQuota=0.5%|CPUQuota=250‰":              "cpu.max=25000 100000",
		"CPUQuota=50%|CPUQuota=":                   "cpu.max=max 100000",
		"CPUWeight=50|CPUWeight=idle":              "cpu.idle=1",
		"CPUWeight=idle|CPUWeight=50":              "cpu.weight=50",
		"--cpuset=3 1,0-1,5":                       "cpuset.cpus=0-1,3,5",
		"--pids=5|TasksMax=infinity":               "pids.max=max",
		"--oom=continue|OOMPolicy=stop":            "memory.oom.group=1",
		"--oom=kill|OOMPolicy=continue":            "",
		"IOWeight=10|IOWeight=20|IOAccounting=yes": "io.weight=default 20",
		"IOWeight=10|IOWeight=":                    "",

		"IPAddressDeny=any|IPAddressDeny=|IPAddressDeny=::1|IPAddressDeny=10.0.0.0/8": "IPAddressDeny=::1; IPAddressDeny=10.0.0.0/8",
		"DevicePolicy=strict|DevicePolicy=auto|After=a@b.service c.target":            "After=a@b.service c.target",

		"\ufeff" + `{"memory":{"limit":8192000,"swap":9216000,"reservation":4096}}`: "memory.low=4096; memory.max=8192000; memory.swap.max=1024000",
		`{"memory":{"limit":-1,"swap":-1},"pids":{"limit":-1}}`:                     "memory.max=max; memory.swap.max=max; pids.max=max",
		`{"cpu":{"quota":50000,"shares":1024,"cpus":"1,0"}}`:                        "cpu.max=50000 100000; cpu.weight=100; cpuset.cpus=0-1",
		`{"cpu":{"shares":262144}}`:                                                 "cpu.weight=10000",
		`{"pids":{"limit":3},"unified":{"pids.max":"4","memory.high":"1M"}}`:        "memory.high=1048576; pids.max=4",
		`--pids=9|{"pids":{"limit":3}}|--cpus=1`:                                    "cpu.max=100000 100000; pids.max=3",
		`{"hugepageLimits":[{"pageSize":"2MB","limit":4194304}]}`:                   "hugetlb.2MB.max=4194304",

		`{"blockIO":{"weight":1000,"throttleReadBpsDevice":[{` + device + `,"rate":7}],"throttleWriteIOPSDevice":[{` + device + `,"rate":9}]}}`: "io.max=8:0 rbps=7 wiops=9; io.weight=default 10000",
		`{"unified":{"io.max":"8:0 rbps=7 wbps=8\n8:16 rbps=9"}}|IOReadBandwidthMax=`:                                                           "io.max=8:0 wbps=8",
		`{"devices":[{"allow":false,"access":"rwm"},{"allow":true,"type":"b",` + device + `,"access":"r"}]}`:                                    "DevicePolicy=closed; DeviceAllow=/dev/block/8:0 r",
	} {
		o := options(t, strings.Split(arguments, "|")...)
		if got, err := resolved(o); got != want || err != nil {
			t.Errorf("%s:\n got %q, %v\nwant %q", arguments, got, err, want)
		}
	}
}

var badArguments = map[string]string{
	"--memory=512": "less than a page", "--memory=0": "less than a page", "--memory=lots": `"lots"`, "--memory=101%": `"101%"`,
	"--swap=-1": `"-1"`, "--cpus=0": `"0"`, "--cpus=NaN": `"NaN"`, "--cpus=1e3": `"1e3"`, "--cpus=0.0001": "least",
	"--cpuset=3-1": `"3-1"`, "--cpuset=0-99999999999": "8192", "--cpuset=,": `","`, "--pids=0": `"0"`, "--pids=1.5": `"1.5"`,
	"--oom=stop": `"stop"`, "--pids=": "empty", "--disk=1": `"disk"`,

	"MemoryMax": "NAME=VALUE", "CPUQuota=1.5": "percentage", "CPUWeight=0": "weight", "IOWeight=10001": "weight",
	"IOReadBandwidthMax=1M": "path and an amount", "IOReadBandwidthMax=/proc 1M": "block device", "IOReadIOPSMax=/nowhere 5": "/nowhere",
	"Delegate=no": "Delegate would break containment", "KillMode=none": "KillMode would break containment",
	"memorymax=1G": "did you mean MemoryMax", "PrivateTmp=yes": `"PrivateTmp"`, "User=bob": "use Spec.User",
	"TimeoutStopSec=infinity": "for ever", "RuntimeMaxSec=soon": `"soon"`, "KillSignal=SIGNOPE": "SIGNOPE",
	"IPAddressDeny=example.org": "example.org", "DeviceAllow=/etc/passwd r": "/etc/passwd", "DevicePolicy=open": `"open"`,
	"BindsTo=db": `"db"`, "CollectMode=inactive": "always collected", "SendSIGHUP=maybe": `"maybe"`,

	`{"memroy":{}}`: "memroy", `{} {}`: "more after", `{"memory":{"swappiness":0}}`: "memory.swappiness",
	`{"memory":{"limit":8192000,"swap":1}}`: "memory.swap", `{"cpu":{"realtimeRuntime":1}}`: "cpu.realtimeRuntime",
	`{"unified":{"cgroup.procs":"1"}}`: "cgroup.procs", `{"unified":{"memory.x/../../y":"1"}}`: "not a file",
	`{"cpu":{"quota":1,"period":1000000}}`: "least", `{"cpu":{"period":1}}`: "period", `{"blockIO":{"weight":5}}`: "weight 5",
	`{"devices":[{"allow":false,"type":"c","major":1}]}`: "device rules",
	`{` + strings.Repeat(" ", maxResources):              "1 MiB",
}

func TestBadLimitsAreNamed(t *testing.T) {
	for argument, want := range badArguments {
		var o Options
		err := apply(&o, argument)
		if err == nil {
			_, err = resolved(o)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want an error with %s", argument, err, want)
		}
	}
}

func TestSettingALimitLeavesCopiesAlone(t *testing.T) {
	original := options(t, "--pids=1", "After=a.service", "DevicePolicy=closed")
	before, _ := resolved(original)
	changed := original
	for _, argument := range []string{"--pids=2", "After="} {
		must.Do(t, apply(&changed, argument))
	}
	if after, _ := resolved(original); after != before {
		t.Errorf("%s became %s", before, after)
	}
}

func TestStoppingPropertiesAreHandedBack(t *testing.T) {
	show := func(s Stopping) string {
		return fmt.Sprint(s.Timeout != nil, valueOf(s.Timeout), s.Grace != nil, valueOf(s.Grace), s.Signal)
	}
	for assignment, want := range map[string]Stopping{
		"RuntimeMaxSec=1h 30min": {Timeout: new(90 * time.Minute)},
		"RuntimeMaxSec=infinity": {Timeout: new(time.Duration)},
		"TimeoutStopSec=2":       {Grace: new(2 * time.Second)},
		"KillSignal=SIGINT":      {Signal: syscall.SIGINT},
		"TasksMax=3":             {},
	} {
		if got, err := new(Options).SetProperty(assignment); err != nil || show(got) != show(want) {
			t.Errorf("%s: got %s, %v; want %s", assignment, show(got), err, show(want))
		}
	}
}

func TestRatesAreDecimal(t *testing.T) {
	for text, want := range map[string]string{"500": "500", "1K": "1000", "1.5M": "1500000", "2GB": "2000000000", "infinity": "max"} {
		if got, err := parseRate(text); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestReadBackAllowsOnlyRounding(t *testing.T) {
	page := os.Getpagesize()
	for _, c := range []struct {
		file, want, got string
		held            bool
	}{
		{memoryMax, strconv.Itoa(9*page + 1), strconv.Itoa(9 * page), true},
		{memoryMax, strconv.Itoa(9*page + 1), strconv.Itoa(10 * page), false},
		{memoryMax, strconv.Itoa(9 * page), "max", false},
		{swapMax, "0", "", false},
		{"hugetlb.2MB.max", "3145728", "2097152", true},
		{cpusetCPUs, "0-3", "1-2", true},
		{cpusetCPUs, "3", "0-1", false},
		{cpuMax, "50000 100000", "max 100000", false},
		{ioMax, "8:0 wbps=8 riops=max", "8:16 rbps=1\n8:0 rbps=max wbps=8 riops=max wiops=max", true},
		{ioMax, "8:0 wbps=8", "8:16 wbps=8", false},
		{ioWeight, "default 20", "default 100", false},
	} {
		if held := (setting{File: c.file, Value: c.want}).enforcedBy(c.got); held != c.held {
			t.Errorf("%s set to %q and reading %q: held is %v", c.file, c.want, c.got, held)
		}
	}
}

func TestListsKeepTheirMembers(t *testing.T) {
	must.Do(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.SliceOfN(rapid.IntRange(0, 40), 1, 30).Draw(t, "members")
		v := values{}
		if err := v.setList(cpusetCPUs, strings.Trim(fmt.Sprint(members), "[]")); err != nil {
			t.Fatal(err)
		}
		got, err := parseList(v[cpusetCPUs])
		if want := slices.Compact(slices.Sorted(slices.Values(members))); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%v became %q, then %v, %v", want, v[cpusetCPUs], got, err)
		}
	})
}

// Whatever is accepted must mean the same when it is read a second time, as
// each later flag has it be, and must stay inside the cgroup's directory.
func FuzzLimits(f *testing.F) {
	for _, seed := range slices.Sorted(maps.Keys(badArguments)) {
		f.Add("--memory=1G", seed[:min(len(seed), 200)])
	}
	f.Add("CPUQuota=0.5%", "CPUQuotaPeriodSec=1ms")
	f.Add(`{"unified":{"io.max":"8:0 rbps=7\n\n8:0 rbps=9 x"}}`, "IOReadBandwidthMax=")
	f.Add(`{"rdma":{"mlx5":{"hcaHandles":3}}}`, "MemorySwapMax=12.5%")
	f.Fuzz(func(t *testing.T, first, second string) {
		var o Options
		if apply(&o, first) != nil || apply(&o, second) != nil {
			return
		}
		again := values{}
		if err := again.addResources(o.Limits.Resources); err != nil || !maps.Equal(again, values(o.Limits.Resources.Unified)) {
			t.Fatalf("%q became %q, %v", o.Limits.Resources.Unified, again, err)
		}
		settings, _ := o.Limits.settings()
		for _, s := range settings {
			if checkName(s.File) != nil || s.controller() == "cgroup" {
				t.Fatalf("accepted the file %q", s.File)
			}
			s.properties()
		}
	})
}

func TestBadResourcesAreLocated(t *testing.T) {
	for document, want := range map[string]string{
		" \n":                                  "it is empty",
		"{\n\"pids\": {\n\"limit\": 5,}\n}":    "line 3: invalid character",
		"{\n\"pids\": {\"limit\": \"5\"}\n\n}": "line 2: json: cannot unmarshal string",
		"{\n\"pids\": {":                       "line 2: unexpected EOF",
	} {
		if err := new(Limits).ReadResources(strings.NewReader(document)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", document, err, want)
		}
	}
}
