package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/doctor"
	"github.com/cgrun/cgrun/internal/run/detach"
	"github.com/cgrun/cgrun/internal/run/hostcheck"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/runner"
)

// maxRetryBytes bounds the command line that a refusal repeats.
const maxRetryBytes = 2000

// explainLacks rewrites the lines about a run that was refused because the host lacks
// something. Each lack gets a line, and the last line is a command to try again with.
func (l *launch) explainLacks(result *runner.Result, lines []string) []string {
	if result.Error == nil {
		return lines
	}
	missing, ok := errors.AsType[*hostcheck.Error](result.Err())
	if !ok {
		return lines
	}
	if i := slices.Index(lines, result.Error.Error()); i >= 0 && len(missing.Lacks) > 1 {
		listed := []string{fmt.Sprintf("this host lacks %d things that the run needs:", len(missing.Lacks))}
		for _, lack := range missing.Lacks {
			listed = append(listed, "- "+config.FieldNames().Rename(lack.Cause+"; "+lack.Remedy))
		}
		lines = slices.Replace(lines, i, i+1, listed...)
	}
	if retry := l.retryLine(missing); retry != "" {
		lines = append(lines, retry)
	}
	return lines
}

// retryLine returns this command line with the waivers that it needs, after the
// commands that mend what cannot be waived. It never drops a limit or the sandbox.
func (l *launch) retryLine(missing *hostcheck.Error) string {
	var waiver, commands []string
	if layers := missing.Waiver(); layers != "" {
		waiver = []string{"--allow-missing", layers}
	}
	for _, lack := range missing.Lacks {
		if lack.Waivable {
			continue
		}
		mending := doctor.CommandsFor(lack)
		if mending == nil && waiver != nil {
			return "once the rest is mended, the missing layers can be waived with " + text.Command(waiver)
		} else if mending == nil {
			return ""
		}
		commands = append(commands, mending...)
	}
	start, args := invocation(), os.Args[1:]
	if len(args) > 0 && (args[0] == "run" || args[0] == "open" || args[0] == "timeout") {
		start, args = append(start, args[0]), args[1:]
	}
	retry := text.Command(slices.Concat(start, waiver, args))
	// stderr is often logged, so a variable's value is not repeated there. Nor is an
	// argument that has to be escaped, since the escaped line would not work.
	escaped := func(arg string) bool { return text.Line(arg) != arg }
	if slices.ContainsFunc(l.given, config.Setting.HasVariableValue) || slices.ContainsFunc(args, escaped) || len(retry) > maxRetryBytes {
		retry = text.Command(slices.Concat(start, waiver)) + " … (and the same arguments)"
	}
	return "try: " + strings.Join(append(commands, retry), " && ")
}

// invocation is how the user started cgrun, without its arguments.
func invocation() []string {
	program := os.Args[0]
	// A detached controller has its role there.
	if self, err := os.Executable(); detach.IsController() && err == nil {
		program = self
		if found, err := exec.LookPath(filepath.Base(self)); err == nil && found == self {
			program = filepath.Base(self)
		}
	}
	// In a shell that sudo started, the variable names the shell.
	throughSudo, _, _ := strings.Cut(os.Getenv("SUDO_COMMAND"), " ")
	switch {
	case filepath.Base(throughSudo) != filepath.Base(program):
		return []string{program}
	case os.Getuid() == 0:
		return []string{"sudo", program}
	}
	return []string{"sudo", "-u", os.Getenv("USER"), program}
}
