package config

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

// stepKeys are the options of a run that a step has too. Where the help has to differ, it is given.
var stepKeys = map[string]string{
	"timeout": "stop the step after this long; 0 is never", "outer-timeout": "",
	"idle-timeout": "stop the step after this long without output",
	"cpu-time":     "stop the step once all its processes have used this much CPU",
	"signal":       "", "grace": "", "exit-grace": "", "kill-wait": "", "wait-all": "", "fail-on-leak": "",

	"memory": "", "memory-high": "", "swap": "", "cpus": "", "cpuset": "", "pids": "", resourcesKey: "",
	"oom": "whether one OOM kill ends the whole step, as it does by default",

	"capture": "", "on-overflow": "", "strict-output": "", "log": "", "stdin": "", "tty": "", "pty": "", "pipe": "",

	"setenv": "", envFileKey: "", "shell": "",
	"working-directory": "where the command starts; a relative path starts from the run's directory",
	"keep-fd":           "let an inherited descriptor into a sandbox",
	"label":             "a label for the report",

	"report": "", "json": "", "quiet": "", "verbose": "", profileKey: "",
	"detach": "print the step's name once it has started, and return; its output goes to its log",
}

// StepTopics describes the options of a step, in the order of the help. Those that only a
// run has are there too, with no help, so that they can be refused with the reason.
func StepTopics() []Topic { return new(draft).stepTopics() }

// StepOptions is StepTopics as one list.
func StepOptions() []*Option { return newTable(StepTopics()).all }

func (d *draft) stepTopics() []Topic {
	topics := restrict(d.topics(), stepKeys, errors.New("a step cannot have its own, since this is the run's to choose"))
	topics[0].Options = append(topics[0].Options,
		toggle("keep-leftovers", fault.KeepLeftovers, "return when the command exits, and let what it started live on in the step", &d.keepLeftovers))
	return topics
}

// restrict makes every option that is not among keys hidden, and fail with refusal.
func restrict(topics []Topic, keys map[string]string, refusal error) []Topic {
	refuse := func(string) error { return refusal }
	for _, topic := range topics {
		for i := range topic.Options {
			o := &topic.Options[i]
			if help, kept := keys[o.Name]; kept {
				o.Help = cmp.Or(help, o.Help)
			} else {
				o.Help, o.set, o.emptied = "", refuse, nil
			}
		}
	}
	return topics
}

// BuildStep is Build for a step of the live run with that id, or of the caller's own run if
// id is empty. The result is in the Run's Step. The configuration files do not apply, since
// they are for runs.
func BuildStep(id string, request Request) (Run, error) {
	d := newStepDraft(id, request)
	files, err := d.readFiles()
	if err = cmp.Or(err, d.applySettings(files, request.Caller.onTerminal())); err == nil {
		err = d.completeStep()
	}
	return d.Run, d.rename(err)
}

// BuildRefusedStep is BuildRefused for a step.
func BuildRefusedStep(request Request) Run { return newStepDraft("", request).refused() }

func newStepDraft(id string, request Request) *draft {
	d := &draft{request: request, stepOf: &id}
	d.begin(d.stepTopics())
	return d
}

// completeStep is fitCircumstances for a step.
func (d *draft) completeStep() error {
	s, caller := &d.Spec, &d.request.Caller
	if d.Detach && s.ReportFile != "" {
		return fault.New(report.CodeInvalid, fault.ReportFile, "--report waits for the end of the step, and --detach does not", `"cgrun wait --json RUN/N" gives its report`)
	}
	if d.Detach && d.log != "" {
		return fault.New(report.CodeInvalid, fault.Log, "--log needs this process to stay, and with --detach it does not", `"cgrun logs" gives the step's output`)
	}
	if d.Detach && d.Stdin == "" {
		d.Stdin = "null"
	}
	// The run's own TERM describes the terminal that the run was started on.
	if caller.onTerminal() && s.Terminal != runner.TerminalNever && !d.Detach {
		d.env = slices.Insert(d.env, 0, "TERM", "COLORTERM")
	}
	d.envAllow = []string{}
	if err := d.chooseCommand(); err != nil {
		return err
	}
	if err := cmp.Or(d.buildEnvironment(), d.connectStreams(), d.passFiles()); err != nil {
		return err
	}
	if d.Detach {
		s.Stdout, s.Stderr = nil, nil
	}
	d.Step = &runner.Step{
		Args: s.Args, Env: s.Env, Dir: s.Dir, Streams: s.Streams, Files: s.Files, Output: s.Output,
		Timeout: s.Timeout, IdleTimeout: s.IdleTimeout, CPUTime: s.CPUTime, OuterTimeout: s.OuterTimeout,
		ExitGrace: s.ExitGrace, Grace: s.Grace, KillWait: s.KillWait, StopSignal: s.StopSignal, WaitAll: s.WaitAll, FailOnLeak: s.FailOnLeak,
		Limits: s.Scope.Limits, KeepLeftovers: d.keepLeftovers, Detach: d.Detach,
		Labels: s.Labels, ReportFile: s.ReportFile, FieldNames: s.FieldNames,
	}
	return nil
}

// describeRun asks about the run that a step is for. Few steps need to.
func (d *draft) describeRun() (control.Description, error) {
	client, _, err := control.Connect(*d.stepOf)
	if err != nil {
		return control.Description{}, err
	}
	return client.Describe()
}

// openForStep is openForReading for a step.
func (d *draft) openForStep(path string, flags int) (*os.File, error) {
	run, err := d.describeRun()
	if err != nil {
		return nil, err
	}
	return run.OpenFile(path, os.O_RDONLY|flags, 0)
}

// sandboxed reports whether the command will be in a sandbox that its caller is not in.
func (d *draft) sandboxed() (bool, error) {
	if d.stepOf == nil || len(d.request.Caller.Files) == 0 {
		return d.Spec.Sandbox != nil || len(d.sandbox.keep) > 0, nil
	}
	run, err := d.describeRun()
	return run.Sandboxed, err
}

// findStepsProgram chooses this executable as the cgrun that a sandbox gets.
func (d *draft) findStepsProgram() (err error) {
	if d.Spec.AllowSteps {
		d.Spec.StepsProgram, err = os.Executable()
	}
	return fault.Tag(report.CodeUnavailable, fault.AllowSteps, err)
}
