package main

import (
	"errors"
	"fmt"
	"strings"
)

// systemdRunOptions are the flags that exist so that a systemd-run line works
// with the name swapped, or is refused with the reason.
func (l *launch) systemdRunOptions() []option {
	always := func(bool) {}
	s := &l.spec.Scope
	options := []option{
		resettable("description", "TEXT", "the unit's description, which goes to the journal", &s.Description),
		toggle("slice-inherit", "put --slice under the caller's slice", &s.SliceInherit),
		toggle("send-sighup", "send HUP after the stop signal", &l.spec.Scope.SendSIGHUP),
		onSwitch("same-dir", "start in the current directory (the default)", func(on bool) {
			if on {
				l.spec.Dir = ""
			}
		}).withShort("d"),
		toggle("shell", "run $SHELL", &l.shell).withShort("S"),
		onSwitch("pty", "--tty=always; with -P, --tty=auto", func(on bool) { l.chooseTTY(on, l.pipe) }).withShort("t"),
		onSwitch("pipe", "--tty=never; with -t, --tty=auto", func(on bool) { l.chooseTTY(l.pty, on) }).withShort("P"),
		onSwitch("scope", "always so", always),
		onSwitch("wait", "always so", always),
		onSwitch("collect", "always so", always).withShort("G"),
		onSwitch("no-ask-password", "always so", always),
		{name: "expand-environment", arg: "no", help: "always so", set: func(value string) error {
			on, err := parseSwitch(value)
			if on {
				return fmt.Errorf("%q is not supported: arguments are passed unchanged; let a shell expand them", value)
			}
			return err
		}},
	}
	options = append(options, refused("cgrun has no timers or activation; start cgrun from a systemd timer",
		"on-active=", "on-boot=", "on-startup=", "on-unit-active=", "on-unit-inactive=", "on-calendar=",
		"on-clock-change", "on-timezone-change", "timer-property=", "path-property=", "socket-property=")...)
	options = append(options, refused("cgrun proves things only of the machine that it runs on; run it there",
		"H,host=", "M,machine=", "C,capsule=")...)
	options = append(options, refused("cgrun makes scopes, not services; see --detach and --sandbox",
		"r,remain-after-exit", "service-type=", "no-block", "ignore-failure", "job-mode=", "root-directory=", "T,pty-late", "background=")...)
	return options
}

func (l *launch) chooseTTY(pty, pipe bool) {
	l.pty, l.pipe = pty, pipe
	switch {
	case pty == pipe:
		l.tty = "auto"
	case pty:
		l.tty = "always"
	default:
		l.tty = "never"
	}
}

// refused makes hidden options that fail with the reason. Each is written
// "[LETTER,]NAME", with "=" after it if it takes a value.
func refused(reason string, flags ...string) []option {
	options := make([]option, len(flags))
	for i, flag := range flags {
		o := option{set: func(string) error { return errors.New("not supported: " + reason) }}
		if letter, name, ok := strings.Cut(flag, ","); ok {
			o.short, flag = letter, name
		}
		if o.name = strings.TrimSuffix(flag, "="); o.name != flag {
			o.arg = "VALUE"
		}
		options[i] = o
	}
	return options
}
