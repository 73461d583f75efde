package sandbox_test

import (
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

// A kernel without the 32-bit ABI kills the program too, with another signal.
func TestA32BitSystemCallKills(t *testing.T) {
	testhost.Need(t, testhost.Disposable)
	b := newBench(t)
	b.host(`echo 'int main(void) { int pid = 20; __asm__ volatile("int $0x80" : "+a"(pid)); return 0; }' | gcc -x c -o getpid -`)
	if o, err := b.run("./getpid"); err != nil || !o.status.Signaled() {
		t.Errorf("status %#x, %v", o.status, err)
	}
}
