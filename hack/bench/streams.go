package main

import (
	"fmt"
	"strings"
)

// eachWriteSize compares two ways to carry the output of dd, which is given to each as a command line.
// mebibytes is how much is written in large blocks. Small ones are slow, so there are fewer bytes of them.
func (b *bench) eachWriteSize(work, peerName string, mebibytes int, ours, peer func(writer string) trial) error {
	for _, size := range []int{80, 4 << 10, 8 << 10, 1 << 20} {
		total := min(b.scaled(mebibytes, 4)<<20, size<<20)
		writer := fmt.Sprintf("dd if=/dev/zero bs=%d count=%d status=none", size, total/size)
		row := fmt.Sprintf("%s %d MiB in writes of %d bytes", work, total>>20, size)
		if err := compare(row, peerName, "ms", b.scaled(7, 1), ours(writer), peer(writer)); err != nil {
			return err
		}
	}
	return nil
}

func under(flags string) func(string) trial {
	return func(writer string) trial { return timed(strings.Fields("cgrun " + flags + " -- " + writer)...) }
}

func intoCat(writer string) trial { return timed("sh", "-c", writer+" | cat") }

func (b *bench) capture() error {
	return b.eachWriteSize("capture", "a pipe into `cat`", 2048, under("--capture 64K"), intoCat)
}

// relay has an idle timeout, which makes cgrun read the output and pass it on.
func (b *bench) relay() error {
	return b.eachWriteSize("relay", "a pipe into `cat`", 2048, under("--idle-timeout 1h"), intoCat)
}

func (b *bench) terminal() error {
	return b.eachWriteSize("terminal", "`script`", 32, under("--tty always"), func(writer string) trial {
		return timed("script", "--quiet", "--command", writer, "/dev/null")
	})
}
