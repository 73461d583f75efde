package units

import (
	"fmt"
	"strconv"
	"strings"
)

// prefixes are the powers of 1024, in order.
const prefixes = "KMGTPE"

// ParseSize reads a number of bytes: "4096", "512M", "512m", "1.5G", "2GiB",
// "2 GB", or systemd's "1G 512M". Every unit is a power of 1024. Only zero
// gives zero, and 8E or more is an error.
func ParseSize(s string) (int64, error) {
	parts := terms(s)
	if parts == nil {
		return 0, notSize(s)
	}
	var sum, previous int64
	for i, part := range parts {
		scale := sizeUnit(part.unit)
		// Units must descend, or "1 000 000" would be one byte.
		if scale == 0 || i > 0 && scale >= previous {
			return 0, notSize(s)
		}
		var ok bool
		if sum, ok = part.addTo(sum, scale); !ok {
			return 0, fmt.Errorf("%q is too large: a size is less than 8E", s)
		}
		previous = scale
	}
	return sum, nil
}

func notSize(s string) error {
	return fmt.Errorf("%q is not a size such as 4096, 512M or 1.5G", s)
}

func sizeUnit(word string) int64 {
	word = strings.ToUpper(word)
	if word == "" || word == "B" {
		return 1
	}
	power, suffix := strings.IndexByte(prefixes, word[0]), word[1:]
	if power < 0 || suffix != "" && suffix != "B" && suffix != "I" && suffix != "IB" {
		return 0
	}
	return 1024 << (10 * power)
}

// FormatSize writes n exactly, as in "512M" or "1000B", so that [ParseSize]
// gives it back.
func FormatSize(n int64) string {
	unit := "B"
	for i := 0; n != 0 && n%1024 == 0; i++ {
		n, unit = n/1024, prefixes[i:i+1]
	}
	return strconv.FormatInt(n, 10) + unit
}

// RoughSize writes a measured size for a reader, as in "900B", "1.5G" or "64M".
func RoughSize(n int64) string {
	f, unit := float64(n), "B"
	for i := 0; f >= 1023.95; i++ {
		f, unit = f/1024, prefixes[i:i+1]
	}
	return strings.TrimSuffix(strconv.FormatFloat(f, 'f', 1, 64), ".0") + unit
}
