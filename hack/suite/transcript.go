package main

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Under -test.v=test2json, the testing package starts each of its own lines with this byte.
const (
	framing   = "\x16"
	stepStart = framing + "=== START"
	stepExit  = framing + "=== EXIT "
)

var (
	announcement = regexp.MustCompile(`^=== (?:RUN|CONT|NAME|PAUSE) *(.*)`)
	verdict      = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+) \((.*)\)`)
	// The testing package brackets the text of errors with these.
	errorMarks = strings.NewReplacer("\x0f", "", "\x0e", "")
)

type status string

const (
	passed  status = "PASS"
	failed  status = "FAIL"
	skipped status = "SKIP"
)

// A result is one test's, or a test binary's own if it failed outside any test.
type result struct {
	name    string
	status  status
	elapsed string
	log     string
}

// A transcript splits the output of a machine into the results of its steps.
type transcript struct {
	steps   []step // those that have not finished
	record  func(step, time.Duration, []result)
	partial []byte
	started time.Time
	current string
	logs    map[string]*strings.Builder // of unfinished tests, and under "" of the binary
	results []result
}

func newTranscript(steps []step, record func(step, time.Duration, []result)) *transcript {
	return &transcript{steps: steps, record: record, started: time.Now(), logs: map[string]*strings.Builder{}}
}

func (t *transcript) Write(p []byte) (int, error) {
	t.partial = append(t.partial, p...)
	for {
		line, rest, complete := bytes.Cut(t.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		t.partial = rest
		text, frame, framed := strings.Cut(string(line), framing)
		if text != "" || !framed {
			t.log().WriteString(errorMarks.Replace(text) + "\n")
		}
		if framed {
			t.frame(frame)
		}
	}
}

func (t *transcript) log() *strings.Builder {
	if t.logs[t.current] == nil {
		t.logs[t.current] = new(strings.Builder)
	}
	return t.logs[t.current]
}

func (t *transcript) frame(line string) {
	if m := announcement.FindStringSubmatch(line); m != nil {
		t.current = m[1]
		t.log()
	} else if m := verdict.FindStringSubmatch(line); m != nil {
		t.current = m[2]
		t.results = append(t.results, result{m[2], status(m[1]), m[3], t.log().String()})
		delete(t.logs, m[2])
		t.current = ""
	} else if framing+line == stepStart {
		t.started = time.Now()
	} else if code, ok := strings.CutPrefix(framing+line, stepExit); ok {
		t.finish(code == "0", "the test binary's exit status is "+code)
	}
}

// finish ends the current step. One that went wrong has at least one failed result.
func (t *transcript) finish(ok bool, reason string) {
	if len(t.steps) == 0 {
		return
	}
	var rest strings.Builder
	for name, log := range t.logs {
		if log.Len() > 0 {
			fmt.Fprintf(&rest, "%s\n%s", name, log)
		}
	}
	if !ok && (rest.Len() > 0 || count(t.results, failed) == 0) {
		t.results = append(t.results, result{"(binary)", failed, reason, rest.String()})
	}
	t.record(t.steps[0], time.Since(t.started), t.results)
	t.steps, t.results, t.current = t.steps[1:], nil, ""
	clear(t.logs)
}

// close fails the steps that the machine did not get through.
func (t *transcript) close(err error) {
	t.log().Write(t.partial)
	for len(t.steps) > 0 {
		t.finish(false, fmt.Sprint("the host ended first: ", err))
	}
}
