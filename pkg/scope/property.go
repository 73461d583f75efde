package scope

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// Stopping is what a property says of how a run ends. That is for the caller
// to carry out, not the scope. A nil or zero field was not set.
type Stopping struct {
	// Timeout is RuntimeMaxSec; zero is none.
	Timeout *time.Duration
	// Grace is TimeoutStopSec; zero is no wait.
	Grace *time.Duration
	// Signal is KillSignal.
	Signal syscall.Signal
}

// The properties that SetProperty takes, by where they go.
const (
	limitProperties = "MemoryMax MemoryHigh MemoryLow MemoryMin MemorySwapMax MemoryZSwapMax TasksMax OOMPolicy " +
		"CPUQuota CPUQuotaPeriodSec CPUWeight AllowedCPUs AllowedMemoryNodes " +
		"IOWeight IODeviceWeight IODeviceLatencyTargetSec IOReadBandwidthMax IOWriteBandwidthMax IOReadIOPSMax IOWriteIOPSMax"
	accountingProperties = "CPUAccounting MemoryAccounting TasksAccounting IOAccounting"
	stoppingProperties   = "RuntimeMaxSec TimeoutStopSec KillSignal"
	optionProperties     = "Description Slice SendSIGHUP CollectMode"
	filterProperties     = "IPAddressAllow IPAddressDeny IPAccounting DevicePolicy DeviceAllow"
	dependencyProperties = "BindsTo After PartOf"
	// oldProperties are the names from cgroup v1 that systemd translates.
	oldProperties = "MemoryLimit CPUShares"
	// processProperties describe a process and not a scope. The command carries them out.
	processProperties = "User Group WorkingDirectory Environment EnvironmentFile Nice OOMScoreAdjust IOSchedulingClass IOSchedulingPriority"
)

// among reports whether name is one of the words in names.
func among(names, name string) bool { return slices.Contains(strings.Fields(names), name) }

// SetProperty applies one NAME=VALUE assignment in the spelling of systemd's
// unit files. The last wins, lists add up, and an empty value resets.
// A property that would break containment, or is unknown, is refused by name.
func (o *Options) SetProperty(assignment string) (stopping Stopping, err error) {
	name, value, ok := strings.Cut(assignment, "=")
	switch {
	case !ok:
		return Stopping{}, fault.Invalid(fault.Properties, "%q is not a property: want NAME=VALUE", assignment)
	case among(limitProperties, name), among(oldProperties, name):
		err = o.Limits.edit(func(v values) error { return o.Limits.setProperty(v, name, strings.TrimSpace(value)) })
	case among(accountingProperties, name):
		// Whatever the host can count is always counted.
		_, err = parseBool(value)
	case among(stoppingProperties, name):
		stopping, err = parseStopping(name, value)
	case among(optionProperties, name):
		err = o.setOption(name, value)
	case among(filterProperties, name), among(dependencyProperties, name):
		err = o.setUnitProperty(name, value)
	default:
		return Stopping{}, refuseProperty(name)
	}
	if err != nil {
		return Stopping{}, fault.Invalid(fault.Properties, "%s: %w", name, err)
	}
	if among(accountingProperties, name) || name == "Description" {
		o.optional = slices.DeleteFunc(slices.Clone(o.optional), func(old string) bool { return strings.HasPrefix(old, name+"=") })
		o.optional = append(o.optional, assignment)
	}
	return stopping, nil
}

func (l *Limits) setProperty(v values, name, value string) error {
	set := func(file string, parse func(file, value string) error) error {
		if value == "" {
			delete(v, file)
			return nil
		}
		return parse(file, value)
	}
	switch name {
	case "MemoryMax", "MemoryLimit":
		l.NoSwap = l.NoSwap && value != "" && !isUnlimited(value)
		return set(memoryMax, v.setMemory)
	case "MemoryHigh":
		return set(memoryHigh, v.setMemory)
	case "MemoryLow":
		return set(memoryLow, v.setMemory)
	case "MemoryMin":
		return set(memoryMin, v.setMemory)
	case "MemorySwapMax":
		return set(swapMax, v.setMemory)
	case "MemoryZSwapMax":
		return set(zswapMax, v.setMemory)
	case "AllowedCPUs":
		return set(cpusetCPUs, v.setList)
	case "AllowedMemoryNodes":
		return set(cpusetMems, v.setList)
	case "TasksMax":
		if value == "" {
			value = unlimited
		}
		return v.setTasks(value)
	case "OOMPolicy":
		if value == "stop" {
			value = string(OOMKill)
		}
		return l.setOOM(value)
	case "CPUShares":
		return v.setCPUShares(value)
	case "CPUQuota", "CPUQuotaPeriodSec", "CPUWeight":
		return v.setCPUProperty(name, value)
	}
	return v.setIOProperty(name, value)
}

func (v values) setCPUProperty(name, value string) error {
	switch {
	case name == "CPUWeight":
		return v.setCPUWeight(value)
	case name == "CPUQuota" && value == "":
		return v.setCPUs(unlimited)
	case name == "CPUQuota" && !isPercentage(value) && !isUnlimited(value):
		return fmt.Errorf("%q is not a percentage such as 150%%", value)
	case name == "CPUQuota":
		return v.setCPUs(value)
	case value == "" || isUnlimited(value):
		v.setPeriod(defaultPeriod)
		return nil
	}
	period, err := units.ParseDuration(value)
	v.setPeriod(period.Microseconds())
	return err
}

// setCPUShares converts as systemd does, in proportion: 1024 shares weigh 100.
func (v values) setCPUShares(value string) error {
	if value == "" {
		return v.setCPUWeight("")
	}
	shares := number(value)
	if shares == nil || *shares < 2 || *shares > 262144 {
		return fmt.Errorf("%q is not a number of shares from 2 to 262144", value)
	}
	return v.setCPUWeight(itoa(min(max(*shares*100/1024, 1), 10000)))
}

func parseStopping(name, value string) (stopping Stopping, err error) {
	if name == "KillSignal" {
		stopping.Signal, err = units.ParseSignal(value)
		return stopping, err
	}
	wait := units.Forever
	if value != "" || name == "TimeoutStopSec" {
		if wait, err = units.ParseDuration(value); err != nil {
			return stopping, err
		}
	}
	switch {
	case name == "RuntimeMaxSec" && wait == units.Forever:
		stopping.Timeout = new(time.Duration)
	case name == "RuntimeMaxSec":
		stopping.Timeout = &wait
	case wait == units.Forever:
		return stopping, fmt.Errorf("%q would let a teardown last for ever: give a time", value)
	default:
		stopping.Grace = &wait
	}
	return stopping, nil
}

func (o *Options) setOption(name, value string) (err error) {
	switch name {
	case "Description":
		o.Description = value
	case "Slice":
		o.Slice = value
	case "SendSIGHUP":
		o.SendSIGHUP, err = parseBool(value)
	case "CollectMode":
		if value != "inactive-or-failed" {
			err = errors.New("a run's unit is always collected, as with inactive-or-failed")
		}
	}
	return err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "yes", "y", "true", "t", "on":
		return true, nil
	case "0", "no", "n", "false", "f", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither yes nor no", text)
}

func refuseProperty(name string) error {
	if among("Delegate DelegateSubgroup DelegateControllers DisableControllers KillMode SendSIGKILL FinalKillSignal PIDs PIDFDs Controller", name) {
		return fault.New(report.CodeInvalid, fault.Properties, "the property "+name+" would break containment", "drop it: cgrun delegates the scope and ends all of it")
	}
	instead := map[string]string{
		"User": fault.User.String(), "Group": fault.Group.String(), "Nice": fault.Nice.String(),
		"WorkingDirectory": fault.Dir.String(), "Environment": fault.Env.String(),
		"BlockIOWeight": "IOWeight", "CPUAffinity": "AllowedCPUs",
	}[name]
	remedy := "see docs/systemd-run.md for those that it does"
	if instead != "" {
		remedy = "use " + instead
	} else if nearest := nearestProperty(name); nearest != "" && nearest != name {
		remedy = "did you mean " + nearest + "?"
	}
	return fault.New(report.CodeInvalid, fault.Properties, fmt.Sprintf("cgrun does not know the property %.80q", name), remedy)
}

func nearestProperty(name string) (nearest string) {
	least := 3
	for _, names := range []string{limitProperties, accountingProperties, stoppingProperties, optionProperties, filterProperties, dependencyProperties, oldProperties, processProperties} {
		for known := range strings.FieldsSeq(names) {
			if distance := levenshtein.ComputeDistance(strings.ToLower(name[:min(len(name), 80)]), strings.ToLower(known)); distance < least {
				nearest, least = known, distance
			}
		}
	}
	return nearest
}
