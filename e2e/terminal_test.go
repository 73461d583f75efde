package e2e_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// These commands put a script at a real terminal: an interactive bash in a tmux of its own.
//
//	terminal       starts it, 100 columns by 30 rows
//	type TEXT...   types each text and Enter
//	press KEY...   presses keys, by tmux's names
//	see REGEXP     waits for the screen or its history to match; after "!", checks that it does not
//	prompt STATUS  waits for bash's next prompt, and checks the last command's status
//	tmux ARG...    anything else
func init() {
	commands["terminal"] = (*script).openTerminal
	commands["type"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "type TEXT...")
		for _, line := range args {
			s.tmux("send-keys", "-l", "--", line+"\r")
		}
	}
	commands["press"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "press KEY...")
		s.tmux(append([]string{"send-keys"}, args...)...)
	}
	commands["tmux"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "tmux ARG...")
		s.tmux(args...)
	}
	commands["see"] = (*script).see
	commands["prompt"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) == 1, "prompt STATUS")
		s.awaitPrompt(args[0])
	}
}

func (s *script) tmux(args ...string) string {
	out, err := s.command(append([]string{"tmux", "-S", s.path("tmux.socket")}, args...)...).CombinedOutput()
	if err != nil {
		s.ts.Fatalf("tmux %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (s *script) screen() string {
	return strings.TrimRight(s.tmux("capture-pane", "-p", "-J", "-S", "-"), " \n")
}

func (s *script) openTerminal(neg bool, args []string) {
	s.usage(!neg && len(args) == 0, "terminal")
	socket := s.path("tmux.socket")
	// The test's end kills the server, which hangs up the shell.
	s.startCommand("tmux", s.path("tmux"), s.currentCommand([]string{"tmux", "-S", socket, "-f", "/dev/null", "-D"}))
	s.ts.Check(poll(patience, func() error { return s.command("tmux", "-N", "-S", socket, "start-server").Run() }))
	s.tmux("new-session", "-d", "-x", "100", "-y", "30", "env", `PS1=[\#:$?]`+" ", "HISTFILE=", "bash", "--norc")
	s.awaitPrompt("0")
}

func (s *script) see(neg bool, args []string) {
	s.usage(len(args) == 1, "[!] see REGEXP")
	pattern, err := regexp.Compile("(?m)" + args[0])
	s.ts.Check(err)
	look := func() error {
		if screen := s.screen(); pattern.MatchString(trailingBlanks.ReplaceAllString(screen, "")) == neg {
			return fmt.Errorf("the screen is\n%s", screen)
		}
		return nil
	}
	if neg {
		s.ts.Check(look())
	} else {
		s.ts.Check(poll(patience, look))
	}
}

var (
	trailingBlanks = regexp.MustCompile(`(?m) +$`)
	lastPrompt     = regexp.MustCompile(`\[(\d+):(\d+)\]\z`)
)

func (s *script) awaitPrompt(status string) {
	seen, _ := strconv.Atoi(s.ts.Getenv("PROMPTS"))
	var screen string
	var found []string
	s.ts.Check(poll(patience, func() error {
		screen = s.screen()
		if found = lastPrompt.FindStringSubmatch(screen); found != nil {
			if number, _ := strconv.Atoi(found[1]); number > seen {
				return nil
			}
		}
		return fmt.Errorf("no new prompt:\n%s", screen)
	}))
	s.ts.Setenv("PROMPTS", found[1])
	if found[2] != status {
		s.ts.Fatalf("status %s, want %s:\n%s", found[2], status, screen)
	}
}
