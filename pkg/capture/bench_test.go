package capture_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/capture"
)

// BenchmarkFlood compares keeping 64 KiB of 2 GiB with a pipe into cat.
func BenchmarkFlood(b *testing.B) {
	for _, writer := range []struct{ name, script string }{
		{"head", "head -c 2G /dev/zero"},
		{"dd", "dd if=/dev/zero bs=1M count=2048 status=none"},
	} {
		b.Run(writer.name, func(b *testing.B) {
			var kept, piped time.Duration
			for b.Loop() {
				start := time.Now()
				keep := buffer(b, 64<<10)
				relayed(b, capture.Sink{Keep: keep}, writer.script)
				kept += time.Since(start)

				start = time.Now()
				must.Do(b, exec.CommandContext(b.Context(), "sh", "-c", writer.script+" | cat >/dev/null").Run())
				piped += time.Since(start)
			}
			b.ReportMetric(float64(kept.Milliseconds())/float64(b.N), "ms/capture")
			b.ReportMetric(kept.Seconds()/piped.Seconds(), "x-cat")
		})
	}
}
