package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
)

// systemdRunOptions are the flags that exist so that a systemd-run line works
// with the name swapped, or is refused with the reason.
func (d *draft) systemdRunOptions() []Option {
	always := func(bool) {}
	s := &d.Spec.Scope
	options := []Option{
		resettable("description", fault.Description, "TEXT", "the unit's description, which goes to the journal", &s.Description),
		toggle("slice-inherit", fault.SliceInherit, "put --slice under the caller's slice", &s.SliceInherit),
		toggle("send-sighup", fault.SendSIGHUP, "send HUP after the stop signal", &d.Spec.Scope.SendSIGHUP),
		onSwitch("same-dir", fault.Dir, "start in the current directory (the default)", func(on bool) {
			if on {
				d.Spec.Dir = ""
			}
		}).withShort("d"),
		toggle("shell", fault.Command, "run $SHELL", &d.shell).withShort("S"),
		onSwitch("pty", fault.Terminal, "--tty=always; with -P, --tty=auto", func(on bool) { d.chooseTTY(on, d.pipe) }).withShort("t"),
		onSwitch("pipe", fault.Terminal, "--tty=never; with -t, --tty=auto", func(on bool) { d.chooseTTY(d.pty, on) }).withShort("P"),
		onSwitch("scope", fault.None, "has no effect: cgrun always does so", always),
		onSwitch("wait", fault.None, "has no effect: cgrun always does so", always),
		onSwitch("collect", fault.None, "has no effect: cgrun always does so", always).withShort("G"),
		onSwitch("no-ask-password", fault.None, "has no effect: cgrun always does so", always),
		{Name: "expand-environment", Arg: "no", Help: "has no effect: cgrun always does so", set: func(value string) error {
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

func (d *draft) chooseTTY(pty, pipe bool) {
	d.pty, d.pipe = pty, pipe
	switch {
	case pty == pipe:
		d.tty = "auto"
	case pty:
		d.tty = "always"
	default:
		d.tty = "never"
	}
}

// refused makes hidden options that fail with the reason. Each is written
// "[LETTER,]NAME", with "=" after it if it takes a value.
func refused(reason string, flags ...string) []Option {
	options := make([]Option, len(flags))
	for i, flag := range flags {
		o := Option{set: func(string) error { return errors.New("not supported: " + reason) }}
		if letter, name, ok := strings.Cut(flag, ","); ok {
			o.Short, flag = letter, name
		}
		if o.Name = strings.TrimSuffix(flag, "="); o.Name != flag {
			o.Arg = "VALUE"
		}
		options[i] = o
	}
	return options
}
