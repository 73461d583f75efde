package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/internal/testhost"
)

func init() {
	// member NAME [deaf] is a run's command. It enlists itself, and cgrun's processes as
	// NAME-supervisor and NAME-controller, and adds a line to NAME.got for each signal. After a
	// TERM it needs a moment to finish, unless it is deaf.
	programs["member"] = func(args []string) error {
		name, signals := args[0], make(chan os.Signal, 8)
		signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
		got, err := os.Create(name + ".got")
		if id := os.Getenv("CGRUN_ID"); id != "" {
			supervisor, statErr := proc.ReadStat(os.Getppid())
			err = errors.Join(err, statErr, os.WriteFile(name+".id", []byte(id), 0o644),
				enlist(name+"-supervisor", os.Getppid()), enlist(name+"-controller", supervisor.Parent))
		}
		if err := errors.Join(err, enlist(name, os.Getpid())); err != nil {
			return err
		}
		for finished := make(<-chan time.Time); ; {
			select {
			case sig := <-signals:
				fmt.Fprintln(got, unix.SignalName(sig.(syscall.Signal)))
				if sig != syscall.SIGUSR1 && len(args) == 1 {
					finished = time.After(200 * time.Millisecond)
				}
			case <-finished:
				_, err := fmt.Fprintln(got, "finished")
				return err
			}
		}
	}
	// members NAME... waits for each member, and sets $NAME to its run's id.
	commands["members"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "members NAME...")
		for _, name := range args {
			s.await(name)
			s.ts.Setenv(name, s.ts.ReadFile(name+".id"))
		}
	}
	// abandon NAME... kills both of cgrun's processes before either can act on the other's death.
	commands["abandon"] = onNames(func(j *judge, names ...string) {
		for _, name := range names {
			j.await(name)
			j.signal(name+"-controller", unix.SIGSTOP)
			j.signal(name+"-supervisor", unix.SIGSTOP)
			for _, party := range []string{"-controller", "-supervisor"} {
				eventually(j.t, func() error {
					if stat, err := proc.ReadStat(j.await(name + party).pid()); err != nil || stat.State != 'T' {
						return errors.Join(errors.New("it has not stopped"), err)
					}
					return nil
				})
			}
			// In this order, the controller's death orphans no stopped group, which would wake it.
			j.signal(name+"-supervisor", unix.SIGKILL)
			j.signal(name+"-controller", unix.SIGKILL)
			j.awaitGone(name+"-supervisor", name+"-controller")
		}
	})
}

func TestGCBesideStartingRunsHarmsNone(t *testing.T) {
	const runs, atOnce = 200, 8
	// gc sees the whole host, so this test is not parallel.
	a := newArena(t, testhost.Disposable)
	done := make(chan struct{})
	var operators, starters sync.WaitGroup
	repeat := func(check func(output []byte) error, argv ...string) {
		operators.Go(func() {
			for stop := false; !stop; {
				select {
				case <-done:
					stop = true
				default:
				}
				output, err := a.command(argv...).CombinedOutput()
				if err = errors.Join(err, check(output)); err != nil {
					t.Errorf("%q: %v\n%s", argv, err, output)
					return
				}
			}
		})
	}
	a.run("0", "cgrun", "gc", "--older-than", "0")
	repeat(func(output []byte) error {
		for line := range strings.Lines(string(output)) {
			if !strings.Contains(line, " record") {
				return errors.New("it found something to clear")
			}
		}
		return nil
	}, "cgrun", "gc", "--older-than", "0")
	repeat(func(output []byte) error {
		var listed []struct{ Unit, State string }
		err := json.Unmarshal(output, &listed)
		for _, r := range listed {
			if !slices.Contains([]string{"running", "stopping", "frozen"}, r.State) {
				return fmt.Errorf("%s is %s", r.Unit, r.State)
			}
		}
		return err
	}, "cgrun", "list", "--json")

	for worker := range atOnce {
		starters.Go(func() {
			for i := worker; i < runs; i += atOnce {
				argv := []string{"cgrun", "--scratch", "--report", fmt.Sprint(i, ".json")}
				if i%2 == 0 {
					argv = append(argv, "--unit", fmt.Sprint("beside-gc-", i))
				}
				argv = append(argv, "--", "sh", "-c", `sleep 0.02 && touch "$CGRUN_SCRATCH/file"`)
				if output, err := a.command(argv...).CombinedOutput(); err != nil || len(output) > 0 {
					t.Errorf("run %d: %v\n%s", i, err, output)
				}
			}
		})
	}
	starters.Wait()
	close(done)
	operators.Wait()
	for i := range runs {
		if r := a.report(fmt.Sprint(i, ".json")); r.Outcome != "exited" || r.Cleanup.Verdict != "clean" {
			t.Errorf("run %d: %s, %+v", i, r.Outcome, r.Cleanup)
		}
	}
}
