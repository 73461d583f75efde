package pidfdgroup

import (
	"os"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
)

// BenchmarkStart times the fork of a gate and the taking of its group.
func BenchmarkStart(b *testing.B) {
	c := Command{Args: []string{"true"}, Env: os.Environ(), Files: map[int]*os.File{0: os.Stdin, 1: os.Stdout, 2: os.Stderr}}
	b.ReportAllocs()
	for b.Loop() {
		owner := Owner{AllowUnsupported: true}
		_, err := owner.Start(c)
		b.StopTimer()
		must.Do(b, err)
		must.Do(b, owner.Close())
		b.StartTimer()
	}
}
