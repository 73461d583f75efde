package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/cmd/cgrun/internal/processors"
	"github.com/cgrun/cgrun/internal/config"
)

// newRunCommand makes "run".
func newRunCommand(commandLine []string) *cobra.Command {
	return new(launch).newCommand(commandLine, &cobra.Command{
		Use:     "run [flags] [--] COMMAND [ARG...]",
		Short:   "Run a command, and prove that it left nothing behind",
		Long:    runDescription,
		Example: runExamples,
	})
}

// newCommand completes cmd with the flags of l's verb. The whole command line is needed to
// read on past a bad flag, or past the name of a run.
func (l *launch) newCommand(commandLine []string, cmd *cobra.Command) *cobra.Command {
	cmd.DisableFlagsInUseLine = true
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	for _, o := range l.options() {
		declare(flags, o, &l.given)
		if complete := completeOption(o); complete != nil {
			// It fails only for a flag that is missing or registered twice.
			_ = cmd.RegisterFlagCompletionFunc(o.Name, complete)
		}
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return l.refuseFlags(cmp.Or(l.readPastBadFlags(flags, commandLine[1:]), err))
	})
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := l.readRest(flags); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if help, _ := flags.GetBool("help"); help {
			return pflag.ErrHelp
		}
		processors.UseOne()
		return l.run()
	}
	return cmd
}

func (l *launch) options() []*config.Option {
	if l.verb == execVerb {
		return config.StepOptions()
	}
	return config.Options()
}

// parse reads the arguments of l's verb, and reports whether they are well formed.
func (l *launch) parse(args []string) bool {
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.Usage = func() {}
	flags.SetInterspersed(false)
	for _, o := range l.options() {
		if slices.ContainsFunc(args, func(arg string) bool { return mayBeIn(o, arg) }) {
			declare(flags, o, &l.given)
		}
	}
	return flags.Parse(args) == nil && l.readRest(flags) == nil
}

// readRest reads what follows the first flags. For "exec" that is the run's name, unless
// "--" has come already, and then more flags.
func (l *launch) readRest(flags *pflag.FlagSet) (err error) {
	if rest := flags.Args(); l.verb == execVerb && flags.ArgsLenAtDash() < 0 && len(rest) > 0 {
		if l.target, l.command = &rest[0], nil; len(rest) == 1 {
			return nil
		}
		err = flags.Parse(rest[1:])
	}
	l.command = flags.Args()
	return err
}

// mayBeIn is true of every argument that gives the option, and of few others.
func mayBeIn(o *config.Option, arg string) bool {
	if long, ok := strings.CutPrefix(arg, "--"); ok {
		return strings.HasPrefix(long, o.Name)
	}
	return o.Short != "" && strings.HasPrefix(arg, "-") && strings.Contains(arg, o.Short)
}

// declare makes a flag that adds each of its values to given.
func declare(flags *pflag.FlagSet, o *config.Option, given *[]config.Setting) {
	flag := flags.VarPF(recorder{o, given}, o.Name, o.Short, o.Help)
	flag.Hidden = o.Help == ""
	if o.Arg == "" {
		flag.NoOptDefVal = "true"
	}
}

// recorder notes a flag's values. They are set later, on top of the files'.
type recorder struct {
	option *config.Option
	given  *[]config.Setting
}

func (r recorder) Set(value string) error {
	*r.given = append(*r.given, config.Setting{Key: r.option.Name, Value: value})
	return nil
}

func (r recorder) String() string { return r.option.Default }

// Type tells the shell completion which flags take no value, and which repeat.
func (r recorder) Type() string {
	switch {
	case r.option.Arg == "":
		return "bool"
	case r.option.Repeat:
		return "stringArray"
	}
	return "string"
}

// readPastBadFlags reads args again, one flag at a time, so that a --report or
// --json after a bad flag is honoured. It returns the first bad flag's error.
func (l *launch) readPastBadFlags(flags *pflag.FlagSet, args []string) error {
	l.given = nil
	var first error
	// afterDashes is how many arguments remain from the last "--" on.
	afterDashes := len(args)
	for i, arg := range args {
		if arg == "--" {
			afterDashes = len(args) - i
		}
	}
	for nameMayCome := l.verb == execVerb; len(args) > 0 && args[0] != "--"; {
		if args[0] == "-" || !strings.HasPrefix(args[0], "-") {
			if !nameMayCome {
				break
			}
			nameMayCome, args = false, args[1:]
			continue
		}
		before := l.given
		used, err := 1, flags.Parse(args[:1])
		if _, needsValue := errors.AsType[*pflag.ValueRequiredError](err); needsValue && len(args) > 1 {
			l.given = before // The -q of "-qE" is about to be read again.
			used, err = 2, flags.Parse(args[:2])
		}
		if err != nil && first == nil {
			first = l.badFlag(args[0], err)
		}
		// The word after an unknown flag is its value or the command. Only a
		// later "--" says that it is not the command, whose flags are not ours.
		if err != nil && len(args) > afterDashes && !strings.HasPrefix(args[1], "-") {
			used = 2
		}
		args = args[used:]
	}
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	l.command = args
	return first
}

func (l *launch) badFlag(arg string, err error) error {
	// What follows "=" may be a secret, and the error is recorded.
	flag, _, _ := strings.Cut(arg, "=")
	if _, needsValue := errors.AsType[*pflag.ValueRequiredError](err); needsValue {
		return fmt.Errorf("%s needs a value", flag)
	}
	if near, isClose := config.Nearest(strings.TrimLeft(flag, "-")); isClose {
		return fmt.Errorf("unknown flag %s; did you mean --%s?", flag, near)
	}
	return fmt.Errorf(`unknown flag %s; see "cgrun help flags"`, flag)
}
