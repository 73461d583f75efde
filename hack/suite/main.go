// Suite is the program behind hack/test. It builds the test binaries once, runs them on the test
// hosts and adds up the results.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cgrun/cgrun/internal/testhost"
)

const usage = `usage: hack/test [flags] [HOST...] [PACKAGE...]

With no HOST, tests run on every host, the virtual machines taking only those that need them.
A HOST may be cut short at a dash: systemd-252 means systemd-252-root and systemd-252-user.
A PACKAGE starts with a dot; the default is ./...

Hosts: %s

`

type options struct {
	run      string
	count    int
	verbose  bool
	short    bool
	race     bool
	timeout  time.Duration
	args     []string        // for the test binaries
	hosts    []testhost.Host // empty for all
	packages []string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		if !errors.Is(err, errFailed) {
			fmt.Fprintln(os.Stderr, "hack/test:", err)
		}
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	opts, err := parseOptions(os.Args[1:])
	if err != nil {
		return err
	}
	job, err := os.MkdirTemp("", "cgrun-job-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(job)
	s := &suite{options: opts, job: job, tally: &tally{out: os.Stdout, verbose: opts.verbose}}
	if len(opts.hosts) == 0 {
		defer prepareImages(ctx).Wait()
	}
	if err := s.build(ctx); err != nil {
		return err
	}
	s.runAll(ctx)
	return errors.Join(ctx.Err(), s.tally.summarise(len(opts.hosts) == 0 && !opts.short))
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("hack/test", flag.ExitOnError)
	flags.StringVar(&o.run, "run", "", "run only the tests that match `regexp`, as in go test")
	flags.IntVar(&o.count, "count", 1, "run each test `n` times")
	flags.BoolVar(&o.verbose, "v", false, "print every test's result and log")
	flags.BoolVar(&o.short, "short", false, "leave out the slow tests, which a full run gives to one host only")
	flags.BoolVar(&o.race, "race", false, "use the race detector for the unit tests on the local host")
	flags.DurationVar(&o.timeout, "timeout", 15*time.Minute, "give each test binary this long")
	flags.Func("arg", "pass this `flag` to the test binaries (repeatable)", func(arg string) error {
		o.args = append(o.args, arg)
		return nil
	})
	flags.Usage = func() {
		var names []string
		for _, h := range testhost.Hosts() {
			names = append(names, h.Name)
		}
		fmt.Fprintf(flags.Output(), usage, strings.Join(names, " "))
		flags.PrintDefaults()
	}
	var names []string
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return o, err
		}
		if args = flags.Args(); len(args) == 0 {
			break
		}
		if strings.HasPrefix(args[0], ".") {
			o.packages = append(o.packages, args[0])
		} else {
			names = append(names, args[0])
		}
		args = args[1:]
	}
	if len(o.packages) == 0 {
		o.packages = []string{"./..."}
	}
	var err error
	o.hosts, err = hostsCalled(names)
	return o, err
}

func hostsCalled(names []string) ([]testhost.Host, error) {
	is := func(h testhost.Host, name string) bool { return strings.HasPrefix(h.Name+"-", name+"-") }
	all := testhost.Hosts()
	for _, name := range names {
		if !slices.ContainsFunc(all, func(h testhost.Host) bool { return is(h, name) }) {
			return nil, fmt.Errorf("no host is called %q; see hack/test -h", name)
		}
	}
	return slices.DeleteFunc(all, func(h testhost.Host) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return is(h, name) })
	}), nil
}
