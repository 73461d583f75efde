package bwrap_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/bwrap"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

// The program has called bwrap.Init first in main.
func Example() {
	if err := listHome(context.Background()); err != nil {
		fmt.Println(err)
	}
}

func listHome(ctx context.Context) error {
	sandbox, err := bwrap.Prepare(
		bwrap.Policy{Tmpfs: []string{"/tmp"}},
		bwrap.Request{Args: []string{"sh", "-c", "ls -A ~"}, Dir: "/tmp"})
	if err != nil {
		return err
	}
	plan, link, err := sandbox.Open()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	defer link.Close()

	owner := &pidfdgroup.Owner{AllowUnsupported: true}
	defer owner.Close()
	instance, err := bwrap.Launch(owner, plan, link, pidfdgroup.Command{})
	if err != nil {
		return err
	}
	// bwrap leaves once the sandbox is empty.
	defer func() {
		_ = instance.Close()
		_ = owner.Wait(ctx, instance.Group())
		_, _, _ = owner.Reap(instance.Group())
	}()

	group, err := instance.Start(ctx, pidfdgroup.Command{
		Args: sandbox.Args, Env: sandbox.Env, Dir: sandbox.Dir, Files: map[int]*os.File{1: os.Stdout, 2: os.Stderr},
	})
	if err != nil {
		return err
	}
	if err := instance.Release(ctx, group); err != nil {
		return err
	}
	event, err := instance.Next(ctx)
	if err == nil && event.Status != 0 {
		err = fmt.Errorf("exit status %d", event.Status.ExitStatus())
	}
	return err
}

// The example has no Output, since not every host has bwrap.
func TestExample(t *testing.T) {
	testhost.Need(t, testhost.Bwrap)
	must.Do(t, listHome(t.Context()))
}
