package config

import (
	"errors"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/runner"
)

// updateKeys are the options of a run that can be changed while it lasts. Where the help
// has to differ, it is given.
var updateKeys = map[string]string{
	"timeout": "stop the run this long after its start; 0 is never",
	"memory":  "", "memory-high": "", "swap": "", "cpus": "", "cpuset": "", "pids": "",
	"allow-host": "let the sandbox reach a further host",
}

// UpdateOptions describes the options of an update. Those that cannot be changed are there
// too, with no help, so that they can be refused with the reason.
func UpdateOptions() []*Option { return newTable(new(draft).updateTopics()).all }

func (d *draft) updateTopics() []Topic {
	deny := list("deny-host", fault.DenyHosts, "HOST[:PORT]", "withdraw an allowed host, and cut its connections", &d.denyHosts)
	return append(restrict(d.topics(), updateKeys, errors.New("this cannot be changed in a live run")), Topic{Options: []Option{deny}})
}

// BuildUpdate turns a request's settings into the changes that they make to a live run.
func BuildUpdate(request Request) (update runner.Update, warnings []string, err error) {
	if len(request.Settings) == 0 {
		return update, nil, fault.Invalid(fault.None, "nothing to change: give a ceiling, a timeout or a host")
	}
	d := &draft{request: request}
	d.begin(d.updateTopics())
	settings, err := d.layers(nil, false)
	if err == nil {
		err = d.apply(settings)
	}
	d.warnOfValues()
	update = runner.Update{Limits: d.Spec.Scope.Limits, AllowHosts: d.sandbox.policy.AllowHosts, DenyHosts: d.denyHosts, FieldNames: d.Spec.FieldNames}
	for _, s := range d.applied {
		if s.Key == "timeout" {
			update.Timeout = &d.Spec.Timeout
		}
	}
	return update, d.Warnings, d.rename(err)
}
