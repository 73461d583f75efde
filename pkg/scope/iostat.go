package scope

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// ioStat is the content of io.stat: for each device, as MAJOR:MINOR, its counters
// by name.
type ioStat map[string]map[string]int64

func parseIOStat(text string) ioStat {
	stat := ioStat{}
	// Some kernels leave out the newline after a device that has no counters.
	var device string
	for field := range strings.FieldsSeq(text) {
		key, value, isCounter := strings.Cut(field, "=")
		if !isCounter {
			device = field
		} else if n := orZero(number(value)); n > 0 {
			if stat[device] == nil {
				stat[device] = map[string]int64{}
			}
			stat[device][key] = n
		}
	}
	return stat
}

// totals adds up each counter over the devices. sys is the content of /sys.
//
// The kernel counts a request to a stacked device, such as a logical volume or a
// RAID array, at that device. It may count it again at each device below, or not,
// as with an encrypted volume. So a device adds only what it has beyond the
// devices that are stacked on it.
func (stat ioStat) totals(sys fs.FS) map[string]int64 {
	var devices []string
	below := map[string][]string{}
	for device := range stat {
		devices = append(devices, device)
		if len(stat) > 1 {
			below[device] = disksBelow(sys, device, nil)
		}
	}
	// A device has more disks below it than any of those has, so this order visits
	// each stack from the top.
	slices.SortFunc(devices, func(a, b string) int { return len(below[b]) - len(below[a]) })
	type deviceCounter struct{ device, key string }
	totals, passedDown := map[string]int64{}, map[deviceCounter]int64{}
	for _, device := range devices {
		for key, n := range stat[device] {
			own := max(n-passedDown[deviceCounter{device, key}], 0)
			totals[key] += own
			for _, disk := range below[device] {
				passedDown[deviceCounter{disk, key}] += own
			}
		}
	}
	return totals
}

// disksBelow adds to found the whole disks that a device is stacked on, at any depth.
func disksBelow(sys fs.FS, device string, found []string) []string {
	slaves, _ := fs.ReadDir(sys, "dev/block/"+device+"/slaves")
	for _, slave := range slaves {
		// The link leads to a disk's directory, or to a partition's within it.
		link, _ := fs.ReadLink(sys, "class/block/"+slave.Name())
		dir := path.Join("class/block", link)
		if _, err := fs.Stat(sys, dir+"/partition"); err == nil {
			dir = path.Dir(dir)
		}
		text, err := fs.ReadFile(sys, dir+"/dev")
		if disk := strings.TrimSpace(string(text)); err == nil && !slices.Contains(found, disk) {
			found = disksBelow(sys, disk, append(found, disk))
		}
	}
	return found
}
