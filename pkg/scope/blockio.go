package scope

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
)

// setIOProperty applies IOWeight, or an I/O property whose value is a path and
// an amount.
func (v values) setIOProperty(name, value string) error {
	file, key, parse := ioProperty(name)
	if value == "" {
		v.dropEntries(file, func(device, k string) bool { return k == key && (device == "default") == (name == "IOWeight") })
		return nil
	}
	device, amount := "default", value
	if name != "IOWeight" {
		path, rest, ok := strings.Cut(value, " ")
		if !ok {
			return fmt.Errorf("%q is not a path and an amount", value)
		}
		var err error
		if device, err = diskOf(path); err != nil {
			return err
		}
		amount = strings.TrimSpace(rest)
	}
	amount, err := parse(amount)
	if err != nil {
		return err
	}
	v.setEntry(file, device+" "+strings.TrimPrefix(key+"="+amount, "="))
	return nil
}

func ioProperty(name string) (file, key string, parse func(string) (string, error)) {
	switch name {
	case "IOReadBandwidthMax":
		return ioMax, "rbps", parseRate
	case "IOWriteBandwidthMax":
		return ioMax, "wbps", parseRate
	case "IOReadIOPSMax":
		return ioMax, "riops", parseRate
	case "IOWriteIOPSMax":
		return ioMax, "wiops", parseRate
	case "IODeviceLatencyTargetSec":
		return ioLatency, "target", func(text string) (string, error) {
			target, err := units.ParseDuration(text)
			return itoa(max(target.Microseconds(), 1)), err
		}
	}
	return ioWeight, "", parseWeight
}

// parseRate reads a rate as systemd does, where K is 1000 and not 1024.
func parseRate(text string) (string, error) {
	if isUnlimited(text) {
		return unlimited, nil
	}
	digits, power := strings.TrimSuffix(text, "B"), 0
	if digits != "" {
		power = strings.IndexByte("KMGTPE", digits[len(digits)-1]) + 1
	}
	rate, ok := decimal(digits[:len(digits)-min(power, 1)])
	if rate = math.Round(rate * math.Pow10(3*power)); !ok || rate < 2 || rate >= math.MaxInt64 {
		return "", fmt.Errorf("%q is not a rate of 2 or more, such as 500 or 10M", text)
	}
	return itoa(int64(rate)), nil
}

// diskOf names, as MAJOR:MINOR, the whole disk that a block device is part of
// or that a file is stored on. The kernel limits only whole disks.
func diskOf(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", fmt.Errorf("%q: %w", path, err)
	}
	number := stat.Dev
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		number = stat.Rdev
	}
	if unix.Major(number) == 0 {
		return "", fmt.Errorf("%q is not on one block device: name the disk, as in /dev/sda", path)
	}
	device := fmt.Sprint(unix.Major(number), ":", unix.Minor(number))
	if _, err := os.Stat("/sys/dev/block/" + device + "/partition"); err == nil {
		disk, _ := os.ReadFile("/sys/dev/block/" + device + "/../dev")
		device = cmp.Or(strings.TrimSpace(string(disk)), device)
	}
	return device, nil
}
