package e2e_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func init() {
	commands["cgrun"] = func(s *script, neg bool, args []string) {
		s.usage(!neg, "status STATUS cgrun ARG..., in place of ! cgrun")
		s.status(false, append([]string{"0", "cgrun"}, args...))
	}
	commands["status"] = (*script).status
	commands["start"] = (*script).startJob
	commands["finish"] = (*script).finishJob
	commands["signal"] = (*script).sendSignal
	commands["await"] = onNames(func(j *judge, names ...string) {
		for _, name := range names {
			j.await(name)
		}
	})
	commands["alive"] = onNames((*judge).alive)
	commands["gone"] = onNames((*judge).gone)
	commands["reaped"] = onNames((*judge).reaped)
	commands["await-gone"] = onNames((*judge).awaitGone)
	commands["pid"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 2, "pid VARIABLE NAME")
		s.ts.Setenv(args[0], strconv.Itoa(s.await(args[1]).pid()))
	}
	commands["await-file"] = (*script).awaitFile
	commands["eventually"] = (*script).eventually
	commands["stopwatch"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 0, "stopwatch")
		s.stopwatch = time.Now()
	}
	commands["elapsed"] = (*script).elapsed
	commands["clean"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "clean REPORT")
		r, err := parseReport([]byte(s.ts.ReadFile(args[0])))
		s.ts.Check(err)
		s.ts.Check(checkClean(r))
	}
	commands["await-removed"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "await-removed REPORT")
		s.ts.Check(poll(patience, func() error {
			data, err := os.ReadFile(s.ts.MkAbs(args[0]))
			if err != nil {
				return err
			}
			r, err := parseReport(data)
			if err != nil {
				return err
			}
			return checkRemoved(r)
		}))
	}
}

func onNames(f func(*judge, ...string)) func(*script, bool, []string) {
	return func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "COMMAND NAME...")
		f(s.judge, args...)
	}
}

// status STATUS COMMAND... is exec with an expected status. It restarts the stopwatch.
func (s *script) status(neg bool, args []string) {
	s.usage(!neg && len(args) >= 2, "status STATUS COMMAND [ARG...]")
	s.stopwatch = time.Now()
	got := "0"
	err := s.ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = statusOf(exit.ProcessState)
	} else {
		s.ts.Check(err)
	}
	// The next run may write over these.
	files, _ := filepath.Glob(s.ts.MkAbs("*.json"))
	for _, file := range files {
		if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() {
			data, _ := os.ReadFile(file)
			s.ts.Check(validReportsIn(data))
		}
	}
	if got != args[0] {
		s.ts.Fatalf("status %s, want %s", got, args[0])
	}
}

// currentCommand prepares a command with the script's present directory and environment, which
// testscript shows only to the commands that it runs.
func (s *script) currentCommand(argv []string) *exec.Cmd {
	file := filepath.Join(s.t.TempDir(), "environ")
	s.ts.Check(s.ts.Exec("cp", "/proc/self/environ", file))
	cmd := s.command(argv...)
	cmd.Dir, cmd.Env = s.ts.MkAbs("."), strings.Split(strings.TrimSuffix(s.ts.ReadFile(file), "\x00"), "\x00")
	return cmd
}

func (s *script) startJob(neg bool, args []string) {
	s.usage(!neg && len(args) >= 2, "start NAME COMMAND [ARG...]")
	cmd := s.currentCommand(args[1:])
	s.stopwatch = time.Now()
	s.jobs[args[0]] = s.startCommand(args[0], s.path(args[0]), cmd)
}

func (s *script) job(name string) *job {
	if s.jobs[name] == nil {
		s.ts.Fatalf("no job was started as %q", name)
	}
	return s.jobs[name]
}

func (s *script) finishJob(neg bool, args []string) {
	s.usage(!neg && len(args) == 2, "finish NAME STATUS")
	e := s.job(args[0]).wait()
	_, _ = io.WriteString(s.ts.Stdout(), e.stdout)
	_, _ = io.WriteString(s.ts.Stderr(), e.stderr)
	if e.status != args[1] {
		s.ts.Fatalf("status %s, want %s", e.status, args[1])
	}
}

func (s *script) sendSignal(neg bool, args []string) {
	group := len(args) > 0 && args[0] == "-group"
	if group {
		args = args[1:]
	}
	s.usage(!neg && len(args) == 2 && unix.SignalNum("SIG"+args[0]) != 0, "signal [-group] TERM|KILL|... NAME")
	sig := unix.SignalNum("SIG" + args[0])
	s.await(args[1])
	s.stopwatch = time.Now()
	if group {
		s.job(args[1]).signalGroup(sig)
	} else {
		s.signal(args[1], sig)
	}
}

func (s *script) awaitFile(neg bool, args []string) {
	s.usage(!neg && (len(args) == 1 || len(args) == 2), "await-file FILE [REGEXP]")
	pattern, err := regexp.Compile("(?m)" + strings.Join(args[1:], ""))
	s.ts.Check(err)
	s.ts.Check(poll(patience, func() error {
		data, err := os.ReadFile(s.ts.MkAbs(args[0]))
		if err == nil && !pattern.Match(data) {
			return fmt.Errorf("%s holds %q", args[0], data)
		}
		return err
	}))
}

// eventually COMMAND... repeats a command until it succeeds or, after "!", until it fails.
func (s *script) eventually(neg bool, args []string) {
	s.usage(len(args) > 0, "[!] eventually COMMAND [ARG...]")
	s.ts.Check(poll(patience, func() error {
		err := s.ts.Exec(args[0], args[1:]...)
		if (err != nil) != neg {
			return errors.Join(errors.New("the command has not changed its answer"), err)
		}
		return nil
	}))
}

func (s *script) elapsed(neg bool, args []string) {
	s.usage(!neg && len(args) == 2, "elapsed AT-LEAST AT-MOST")
	atLeast, err := time.ParseDuration(args[0])
	s.ts.Check(err)
	atMost, err := time.ParseDuration(args[1])
	s.ts.Check(err)
	checkElapsed(s.t, s.stopwatch, atLeast, atMost)
}
