package capture_test

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/cgrun/cgrun/pkg/capture"
)

// Keep 12 bytes of a command's output, with os/exec.
func Example() {
	keep, err := capture.NewBuffer(12)
	if err != nil {
		log.Fatal(err)
	}
	relay, err := capture.NewRelay(capture.Sink{Keep: keep})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	cmd := exec.CommandContext(ctx, "seq", "-s", " ", "99")
	cmd.Stdout = relay.File()
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	relay.Start()
	err = cmd.Wait()
	end := relay.Finish(ctx, time.Now().Add(5*time.Second))

	out := keep.Output()
	fmt.Printf("%q\n", out.Text)
	fmt.Printf("%q of %d bytes\n", out.Text[out.TailOffset:], out.Bytes)
	fmt.Println(err, end.Abandoned)
	// Output:
	// "1 2 3 \n[... 276 bytes omitted ...]\n98 99\n"
	// "98 99\n" of 288 bytes
	// <nil> false
}
