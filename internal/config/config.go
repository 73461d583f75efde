// Package config turns settings into a runner.Spec. Every way of asking for a
// run goes through [Build], so that they all accept the same things.
//
// A [Setting] gives a value to an [Option], which is both a flag of "cgrun run"
// and the profile key of the same name. Settings apply in layers, and a later
// one wins: the configuration files, each profile, and then the request's own.
//
// There are two kinds of refusal:
//
//   - The settings are wrong in themselves: a key is unknown, a value is
//     malformed, or two values contradict each other. No command could run with
//     them on any host.
//   - The settings do not suit the circumstances: there is no command, a file, a
//     user or a descriptor does not exist, or the host cannot enforce a limit.
//     Build finds some of these, and runner.Check or runner.Start the rest.
//
// The checks themselves belong to the libraries that carry the settings out. This
// package calls them, and adds the file and line.
//
// [Show], which has no command and may be asked about a profile for another
// host, fails for the first kind and warns of the second.
//
// The package never uses this process's arguments, streams or descriptors. It
// uses those of the request's [Caller].
package config

import (
	"cmp"
	"os"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/runner"
)

// Request asks for a run.
type Request struct {
	// Command may be empty if a setting supplies one, as "shell" and "bundle" do.
	Command []string
	// DefaultCommand is used if neither Command nor a setting supplies one.
	DefaultCommand []string
	// Open asks for a run that has no command, and is there for its steps.
	Open bool
	// Settings apply in order, on top of the files. The key "profile" loads one.
	Settings []Setting
	// Store is where the configuration files and the named profiles are.
	Store  profile.Store
	Caller Caller
	// NamesKeys makes messages call a setting by its key, for a caller that has no flags.
	NamesKeys bool
}

// Caller is what a command can inherit from whoever asks for the run. Any field
// may be nil: the command then gets no variables or no input, and its output is
// captured.
type Caller struct {
	Environ               []string
	Stdin, Stdout, Stderr *os.File
	// Files are the further descriptors, by number from 3 up.
	Files map[int]*os.File
}

// Setting is one value for an option.
type Setting struct {
	// Key is the option's name, and Value is spelled as it is after the flag.
	Key, Value string

	// source is the file and the line. It is empty for a request's own setting.
	source string
	// empties stands for `key = []`, which drops the key's earlier values.
	empties bool
	// terminal means that the setting is in a file's [terminal] table.
	terminal bool
}

// Run is what a request comes to: a Spec, and the choices that the caller of
// the runner carries out itself.
type Run struct {
	Spec runner.Spec
	// Step is set by BuildStep, and is what to start. Spec then has the same settings.
	Step *runner.Step

	JSON, Quiet, Verbose bool
	Detach, DryRun       bool
	// Stdin is "inherit", "null" or a file's path. It is empty if no setting chose.
	Stdin string
	// IfRunning is "fail", "skip" or "wait". It is empty if no setting chose.
	IfRunning string
	// Warnings are about settings that apply, but may not mean what was intended.
	Warnings []string

	// applied are the settings of all the layers, in order.
	applied []Setting
	// openLog is nil unless a setting asks for a log.
	openLog func() (*os.File, error)
}

// Build turns a request into a run. An error has a code and, where one setting
// is at fault, its field.
//
// The Run is meaningful after an error too. It then has every setting that could
// be applied, so that the refusal can be reported where the settings say.
func Build(request Request) (Run, error) {
	d := newDraft(request)
	files, err := d.readFiles()
	if err = cmp.Or(err, d.applySettings(files, request.Caller.onTerminal())); err == nil {
		err = d.fitCircumstances()
	}
	return d.Run, d.rename(err)
}

// BuildRefused is Build for a request that the caller has already decided to
// refuse. It finds out only how and where to report that.
func BuildRefused(request Request) Run { return newDraft(request).refused() }

func (d *draft) refused() Run {
	// The caller's own reason comes before any of these errors.
	files, _ := d.readFiles()
	_ = d.applySettings(files, d.request.Caller.onTerminal())
	return d.Run
}

// draft is a Run in the making. An option writes to the Run where it can, and
// otherwise to one of the other fields, from which derive.go completes the Run.
type draft struct {
	Run
	request Request
	// options write to this draft.
	options table

	sandbox     sandboxSettings
	overflow    string
	tty         string
	pty, pipe   bool
	env         []string
	envAllow    []string // Nil lets every variable through.
	moreEnv     moreVariables
	user, group string
	service     serviceSettings
	log         string
	backend     string
	shell       bool
	history     bool
	// sidecarAt has the index of each name in Spec.NamedSidecars.
	sidecarAt map[string]int

	// stepOf is nil, except for a step, where it is the id of the run.
	stepOf        *string
	keepLeftovers bool
	// denyHosts is for an update.
	denyHosts []string
}

func newDraft(request Request) *draft {
	d := &draft{request: request, history: true}
	d.begin(d.topics())
	return d
}

func (d *draft) begin(topics []Topic) {
	d.options = newTable(topics)
	d.Spec.Args = d.request.Command
	if d.request.NamesKeys {
		d.Spec.FieldNames = keyNames()
	} else {
		d.Spec.FieldNames = d.options.fieldNames()
	}
}

// rename turns the fields of the Spec that a library's error mentions into flags.
func (d *draft) rename(err error) error {
	return fault.Names(d.Spec.FieldNames).RenameError(err)
}
