package pidfdgroup_test

import (
	"context"
	"fmt"
	"os"

	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

func Example() {
	ctx := context.Background()
	owner := pidfdgroup.Owner{AllowUnsupported: true}
	defer owner.Close()

	group, err := owner.Start(pidfdgroup.Command{
		Args:  []string{"sh", "-c", "echo released; exit 3"},
		Files: map[int]*os.File{1: os.Stdout},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("owned")
	if err := owner.Release(ctx, group); err != nil {
		fmt.Println(err)
		return
	}
	if err := owner.Wait(ctx, group); err != nil {
		fmt.Println(err)
		return
	}
	status, _, err := owner.Reap(group)
	fmt.Println(status.ExitStatus(), err)
	// Output:
	// owned
	// released
	// 3 <nil>
}
