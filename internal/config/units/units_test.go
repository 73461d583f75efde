package units

import (
	"flag"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// check requires each good text to give its value, and each bad one an error
// that quotes it.
func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("%q gives %v, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestParseDuration(t *testing.T) {
	check(t, ParseDuration, map[string]time.Duration{
		"0": 0, "0.0s": 0, "0e9": 0, "1.5": 1500 * time.Millisecond, ".5": 500 * time.Millisecond,
		"1.1": 1100 * time.Millisecond, "90s": 90 * time.Second, "2m30s": 150 * time.Second,
		"1m30": 90 * time.Second, "5min": 5 * time.Minute, " 5 minutes ": 5 * time.Minute,
		"1h 30min": 90 * time.Minute, "1d": 24 * time.Hour, "1w": 168 * time.Hour, "1e3": 1000 * time.Second,
		"1M": 2629800 * time.Second, "1y": 31557600 * time.Second, "3\u00b5s": 3 * time.Microsecond,
		"0.0000000000001": 1, "1e-999": 1, "0.1ns": 1,
		"infinity": Forever, "9223372037": Forever, "18446744074s": Forever, "1e999": Forever,
		"99999999999999999999999d": Forever, "200y 200y": Forever, "1e999d 1s": Forever,
	}, "", " ", "-1", "abc", "5x", "s", ".", "1..2", "1,5", "1 30", "1h30", "1h-5m", "nan", "0x10", "1:30", "1e999d 1x")
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]int64{
		"0": 0, "4096": 4096, "12B": 12, "512M": 512 << 20, "512m": 512 << 20, "1.5G": 3 << 29,
		"2GiB": 2 << 30, "2 gb": 2 << 30, "64Ki": 64 << 10, "1G 512M": 3 << 29, "1E": 1 << 60,
		"1e3": 1000, "0.0001": 1, "9223372036854775807": math.MaxInt64,
	}, "", "-1", "M", "12Q", "1 000 000", "1,5G", "1M 1G", "8E", "7E 1024P", "9223372036854775808", "1e99", "50%")
}

func TestParseSignal(t *testing.T) {
	check(t, ParseSignal, map[string]syscall.Signal{
		"TERM": 15, "sigint": 2, "SIGKILL": 9, "9": 9, "RTMIN": 34, "SIGRTMIN+3": 37, "rtmax-1": 63, "RTMAX": 64,
	}, "", "0", "65", "-9", "SIG", "SIG9", "TERMINATE", "RTMIN+31", "RTMIN-1")
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{FormatDuration(90 * time.Minute), "1h30m"},
		{FormatDuration(250 * time.Millisecond), "250ms"},
		{FormatDuration(Seconds(1e300)), "infinity"},
		{FormatDuration(Seconds(1.001)), "1.001s"},
		{RoughDuration(1254 * time.Millisecond), "1.25s"},
		{RoughDuration(76*time.Hour + 10*time.Minute), "3d4h"},
		{FormatSize(512 << 20), "512M"},
		{FormatSize(1000), "1000B"},
		{RoughSize(3 << 29), "1.5G"},
		{RoughSize(1<<20 - 1), "1M"},
		{RoughSize(math.MaxInt64), "8E"},
		{SignalName(15), "SIGTERM"},
		{SignalName(37), "SIGRTMIN+3"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestFormattedValuesReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64Range(0, int64(Forever)).Draw(t, "duration"))
		if got, err := ParseDuration(FormatDuration(d)); got != d || err != nil {
			t.Errorf("%d is written %s and read as %d, %v", d, FormatDuration(d), got, err)
		}
		n := rapid.Int64Range(0, math.MaxInt64>>20).Draw(t, "size") << rapid.IntRange(0, 20).Draw(t, "shift")
		if got, err := ParseSize(FormatSize(n)); got != n || err != nil {
			t.Errorf("%d is written %s and read as %d, %v", n, FormatSize(n), got, err)
		}
		if got, err := ParseDuration(d.String()); got != d || err != nil {
			t.Errorf("Go's %s is read as %d, %v", d, got, err)
		}
	})
	for sig := syscall.Signal(1); sig <= rtMax; sig++ {
		if got, err := ParseSignal(SignalName(sig)); got != sig || err != nil {
			t.Errorf("%d is written %s and read as %d, %v", sig, SignalName(sig), got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1.5", "1h 30min", "2GiB", "1e-400", "9223372036854775807", "7E 1023P", "RTMIN+3", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		nonzero := !strings.ContainsAny(s, "eE") && strings.ContainsAny(s, "123456789")
		if d, err := ParseDuration(s); err == nil && (d < 0 || d > Forever || d == 0 && nonzero) {
			t.Errorf("duration %q gives %d", s, d)
		}
		if n, err := ParseSize(s); err == nil && (n < 0 || n == 0 && nonzero) {
			t.Errorf("size %q gives %d", s, n)
		}
		if sig, err := ParseSignal(s); err == nil && (sig < 1 || sig > rtMax) {
			t.Errorf("signal %q gives %d", s, sig)
		}
	})
}
