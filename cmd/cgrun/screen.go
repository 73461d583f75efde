package main

import (
	"fmt"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/jobctl"
)

// drawFrame replaces what the terminal on stdout shows with as many of the lines as fit.
func drawFrame(lines []string) error {
	if _, height := terminalSize(); height > 2 && len(lines) >= height {
		lines = append(lines[:height-2:height-2], fmt.Sprintf("and %d more", len(lines)-(height-2)))
	}
	_, err := os.Stdout.WriteString("\x1b[H\x1b[2J" + strings.Join(lines, "\n") + "\n")
	return err
}

// A screen delivers keys as they are pressed, and gives the terminal its settings back
// when this process ends or is suspended.
type screen struct {
	keys chan byte
	// signals are for obey.
	signals chan os.Signal
	// usual is nil if stdin is not a terminal. No keys are read then.
	usual *unix.Termios
}

func openScreen() *screen {
	s := &screen{keys: make(chan byte), signals: make(chan os.Signal, 8)}
	signal.Notify(s.signals, unix.SIGWINCH, unix.SIGCONT)
	usual, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return s
	}
	s.usual = usual
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGTSTP} {
		if !signal.Ignored(sig) {
			signal.Notify(s.signals, sig)
		}
	}
	s.takeKeys()
	go func() {
		for key := make([]byte, 1); ; s.keys <- key[0] {
			if n, _ := os.Stdin.Read(key); n == 0 {
				return
			}
		}
	}()
	return s
}

// takeKeys turns off line editing and echo. If it cannot, a key needs Enter after it.
func (s *screen) takeKeys() {
	if s.usual != nil {
		direct := *s.usual
		direct.Lflag &^= unix.ICANON | unix.ECHO
		direct.Cc[unix.VMIN], direct.Cc[unix.VTIME] = 1, 0
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &direct)
	}
}

// obey does what the signal would have done uncaught, with the terminal in order meanwhile.
func (s *screen) obey(caught os.Signal) {
	switch sig, _ := caught.(unix.Signal); sig {
	case unix.SIGWINCH:
	case unix.SIGCONT:
		s.takeKeys()
	case unix.SIGTSTP:
		s.close()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
	default:
		s.close()
		jobctl.DieOf(sig)
		os.Exit(128 + int(sig))
	}
}

func (s *screen) close() {
	if s.usual != nil {
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, s.usual) // It fails only on a terminal that is gone.
	}
}
