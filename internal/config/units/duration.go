package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// The month and the year are systemd's.
	month = 2629800 * time.Second
	year  = 12 * month
)

// Forever is what "infinity" and every longer duration are read as. Five of
// them can be added without overflow, as a run's deadlines are.
const Forever = 50 * year

// ParseDuration reads "1.5" (seconds), "90s", "2m30s", "5min", "1h 30min",
// "1d" and systemd's other units, where "M" is months. Only zero gives zero,
// and the result is at most [Forever].
func ParseDuration(s string) (time.Duration, error) {
	if word := strings.TrimSpace(s); word == "infinity" || word == "inf" {
		return Forever, nil
	}
	parts := terms(s)
	if parts == nil {
		return 0, notDuration(s)
	}
	var sum, previous time.Duration
	for i, part := range parts {
		scale := timeUnit(part.unit)
		// The 30 of "1m30" can only be seconds. In "1h30" a person means minutes and
		// systemd reads seconds, so that is refused.
		if part.unit == "" && i == len(parts)-1 && (i == 0 || previous == time.Minute) {
			scale = time.Second
		}
		if scale == 0 && part.unit == "" && previous != 0 {
			return 0, fmt.Errorf("%q is ambiguous: say which unit %s has, as in 1h30m", s, part.number)
		}
		if scale == 0 {
			return 0, notDuration(s)
		}
		next, ok := part.addTo(int64(sum), int64(scale))
		if sum = min(time.Duration(next), Forever); !ok {
			sum = Forever
		}
		previous = scale
	}
	return sum, nil
}

// DurationWarning returns a warning if s is a duration that probably does not
// mean what its writer thought, and otherwise "". There is one such spelling: "5M"
// is five months, although case makes no difference to a size.
func DurationWarning(s string) string {
	for _, part := range terms(s) {
		if part.unit == "M" {
			return fmt.Sprintf("M in %q is months; write %sm for minutes, or %[2]smonths if you mean it", s, part.number)
		}
	}
	return ""
}

func notDuration(s string) error {
	return fmt.Errorf("%q is not a duration such as 1.5, 90s, 2m30s or 1h 30min", s)
}

func timeUnit(word string) time.Duration {
	switch word {
	case "ns", "nsec":
		return time.Nanosecond
	case "us", "usec", "\u00b5s", "\u03bcs":
		return time.Microsecond
	case "ms", "msec":
		return time.Millisecond
	case "s", "sec", "second", "seconds":
		return time.Second
	case "m", "min", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	case "M", "month", "months":
		return month
	case "y", "year", "years":
		return year
	}
	return 0
}

// FormatDuration writes d exactly, as in "250ms", "1.5s" or "1h30m", so that
// [ParseDuration] gives it back. A negative duration is "0s".
func FormatDuration(d time.Duration) string {
	switch {
	case d <= 0:
		return "0s"
	case d >= Forever:
		return "infinity"
	}
	var b strings.Builder
	for _, word := range [...]string{"d", "h", "m"} {
		if unit := timeUnit(word); d >= unit {
			b.WriteString(strconv.FormatInt(int64(d/unit), 10) + word)
			d %= unit
		}
	}
	if d > 0 {
		b.WriteString(strings.Replace(d.String(), "\u00b5", "u", 1))
	}
	return b.String()
}

// RoughDuration writes a measured time for a reader, as in "12ms", "1.25s",
// "3m20s", "5h10m" or "3d4h".
func RoughDuration(d time.Duration) string {
	step := time.Hour
	switch {
	case d < time.Millisecond:
		step = time.Microsecond
	case d < time.Second:
		step = time.Millisecond
	case d < time.Minute:
		step = 10 * time.Millisecond
	case d < time.Hour:
		step = time.Second
	case d < day:
		step = time.Minute
	}
	return FormatDuration(d.Round(step))
}

// Seconds converts a report's figure to a duration of at most [Forever].
func Seconds(s float64) time.Duration {
	return time.Duration(min(s, Forever.Seconds())*float64(time.Second) + 0.5)
}
