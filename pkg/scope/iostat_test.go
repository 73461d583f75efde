package scope

import (
	"io/fs"
	"testing"
	"testing/fstest"
)

// stackedDisks is the /sys of a host with two disks, 8:0 and 8:16. A partition of
// each is in the mirror 9:0, which holds the encrypted volume 253:0, which holds
// the logical volumes 253:1 and 253:2.
func stackedDisks() fs.FS {
	sys := fstest.MapFS{}
	add := func(name, dir, number string, slaves ...string) {
		link := &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../devices/" + dir)}
		sys["class/block/"+name], sys["dev/block/"+number] = link, link
		sys["devices/"+dir+"/dev"] = &fstest.MapFile{Data: []byte(number + "\n")}
		if name != dir {
			sys["devices/"+dir+"/partition"] = &fstest.MapFile{}
		}
		for _, slave := range slaves {
			sys["devices/"+dir+"/slaves/"+slave] = &fstest.MapFile{}
		}
	}
	add("sda", "sda", "8:0")
	add("sda2", "sda/sda2", "8:2")
	add("sdb", "sdb", "8:16")
	add("sdb2", "sdb/sdb2", "8:18")
	add("md0", "md0", "9:0", "sda2", "sdb2")
	add("dm-0", "dm-0", "253:0", "md0")
	add("dm-1", "dm-1", "253:1", "dm-0")
	add("dm-2", "dm-2", "253:2", "dm-0")
	return sys
}

func TestStackedIOCountsOnce(t *testing.T) {
	for name, test := range map[string]struct {
		stat string
		want int64
	}{
		"separate disks":         {"8:0 rbytes=1 wbytes=10\n8:16 wbytes=5", 15},
		"a mirror":               {"8:0 wbytes=10\n9:0 wbytes=10\n8:16 wbytes=10", 10},
		"and a boot partition":   {"8:0 wbytes=13\n9:0 wbytes=10\n8:16 wbytes=10", 13},
		"two volumes":            {"253:1 wbytes=10\n253:0 wbytes=15\n253:2 wbytes=5\n9:0 wbytes=15\n8:0 wbytes=15", 15},
		"not counted below":      {"253:1 wbytes=10\n253:0 wbytes=10\n8:0 wbytes=0", 10},
		"not counted in between": {"253:1 wbytes=10\n253:0 8:0 wbytes=10", 10},
		"an unknown device":      {"7:0 wbytes=4\n8:0 wbytes=10 cost.vrate=1.5", 14},
		"nothing":                {"", 0},
	} {
		if got := parseIOStat(test.stat).totals(stackedDisks())["wbytes"]; got != test.want {
			t.Errorf("%s: got %d bytes, want %d", name, got, test.want)
		}
	}
}
