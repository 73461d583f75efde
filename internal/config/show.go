package config

import (
	"cmp"
	"slices"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Shown is the effect of some profiles, on top of the configuration files.
type Shown struct {
	// Text is one profile that has the same effect.
	Text string
	// Warnings include the reason why a run would be refused here and now, if it would.
	Warnings []string
}

// Show checks profiles as a run would, and merges them into one. It fails if
// their settings are wrong in themselves, either on a terminal or off one.
func Show(names []string, store profile.Store, caller Caller) (Shown, error) {
	request := Request{DefaultCommand: []string{"true"}, Store: store, Caller: caller}
	for _, name := range names {
		request.Settings = append(request.Settings, Setting{Key: profileKey, Value: name})
	}
	// The files are read only once, since one of them may be a pipe.
	here, elsewhere := newDraft(request), newDraft(request)
	files, unreadable := here.readFiles()
	if err := cmp.Or(unreadable, here.applySettings(files, caller.onTerminal()), here.checkScope()); err != nil {
		return Shown{}, here.rename(err)
	}
	if slices.ContainsFunc(files, isForTerminal) {
		if err := cmp.Or(elsewhere.applySettings(files, !caller.onTerminal()), elsewhere.checkScope()); err != nil {
			return Shown{}, here.rename(err)
		}
	}
	unsuitable := here.fitCircumstances()
	if unsuitable == nil {
		_, unsuitable = runner.Check(here.Spec)
	}
	shown := Shown{Text: here.options.formatProfile(files), Warnings: here.Warnings}
	if unsuitable != nil {
		shown.Warnings = append(shown.Warnings, "a run would be refused here: "+here.rename(unsuitable).Error())
	}
	return shown, nil
}

// checkScope returns scope.Place's refusal, if it is one that every host would make.
// Place tries those first. Build leaves all of Place to the run, which calls it anyway.
func (d *draft) checkScope() error {
	_, err := scope.Place(d.Spec.Scope)
	if err == nil {
		return nil
	}
	refusal := fault.Explain(err)
	noSuchParent := refusal.Field == string(fault.CgroupParent) && d.Spec.Scope.Backend != scope.Systemd
	if refusal.Code != report.CodeInvalid || noSuchParent {
		return nil
	}
	return d.locate(err)
}

// formatProfile writes one profile that has the effect of all the settings.
func (t table) formatProfile(settings []Setting) string {
	plain := t.merge(slices.DeleteFunc(slices.Clone(settings), isForTerminal))
	var terminal []Setting
	for _, s := range settings {
		// A later file's plain value replaces an earlier file's value for a terminal.
		if !t.byName[s.Key].Repeat || s.empties {
			terminal = slices.DeleteFunc(terminal, func(earlier Setting) bool { return earlier.Key == s.Key })
		}
		if s.terminal {
			terminal = append(terminal, s)
		}
	}
	if len(terminal) == 0 {
		return FormatEntries(plain)
	}
	return FormatEntries(plain) + "\n[terminal]\n" + FormatEntries(t.merge(terminal))
}
