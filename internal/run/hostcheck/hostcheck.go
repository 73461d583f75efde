// Package hostcheck completes the refusal of a run that the host lacks something
// for. A launch stops at the first thing that is missing. [Complete] then probes
// for the others, so that one refusal lists them all, and a launch that succeeds
// pays nothing for it.
package hostcheck

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/pidfd"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Feature is something that a run may need of its host. A layer's value is the
// name by which it is waived.
type Feature string

// The features, in the order in which a refusal lists them.
const (
	Groups Feature = "groups"
	// Cgroup is the layer, together with whatever limits the run asks for.
	Cgroup  Feature = "cgroup"
	Sandbox Feature = "sandbox"
)

// Needs is what one run needs of its host.
type Needs struct {
	Scope                        scope.Options
	AllowNoGroups, AllowNoCgroup bool
	// ReadsCgroup means that a setting outside Scope depends on the cgroup layer,
	// so that to waive the layer would not help.
	ReadsCgroup bool
	// ProbeSandbox is nil if the run has no sandbox.
	ProbeSandbox func(context.Context) error
}

// Lack is one feature that the host lacks.
type Lack struct {
	Feature Feature
	// Cause says what is wrong, and Remedy how to get the feature.
	Cause, Remedy string
	// Waivable means that the run would go ahead if it waived this layer.
	Waivable bool
}

// Error is a refusal with everything that the host lacks for the run. It wraps a
// *report.Error that has the code and the field of the first thing found.
type Error struct {
	Lacks   []Lack
	summary *report.Error
	first   error
}

func (e *Error) Error() string   { return e.summary.Error() }
func (e *Error) Unwrap() []error { return []error{e.summary, e.first} }

// Waiver lists the layers that the run could waive, as "groups,cgroup", or is empty.
func (e *Error) Waiver() string {
	var layers []string
	for _, lack := range e.Lacks {
		if lack.Waivable {
			layers = append(layers, string(lack.Feature))
		}
	}
	return strings.Join(layers, ",")
}

// Complete returns an *Error if first, the failure of a launch, says that the host
// lacks a feature. Any other error is returned as it is.
func Complete(ctx context.Context, first error, needs Needs) error {
	failed, ok := featureOf(first)
	if !ok {
		return first
	}
	e := &Error{summary: fault.Explain(first), first: first}
	for _, feature := range []Feature{Groups, Cgroup, Sandbox} {
		err := first
		if feature != failed {
			err = needs.probe(ctx, feature)
		}
		if lacking, ok := featureOf(err); ok && lacking == feature {
			e.Lacks = append(e.Lacks, needs.describe(feature, err))
		}
	}
	if len(e.Lacks) > 1 {
		e.summarise()
	}
	return e
}

// featureOf says which feature an error is about the lack of.
func featureOf(err error) (feature Feature, ok bool) {
	refusal, ok := errors.AsType[*report.Error](err)
	switch {
	case !ok:
		return "", false
	case refusal.Code == report.CodeLayerMissing:
		_, layer := fault.CutWaiver(refusal.Remedy)
		return Feature(layer), layer != ""
	case refusal.Code == report.CodeCannotEnforce && strings.HasPrefix(refusal.Field, "Scope."):
		return Cgroup, true
	}
	return Sandbox, refusal.Code == report.CodeUnavailable && refusal.Field == string(fault.Sandbox)
}

// probe returns nil if the host has the feature, or the run can do without it.
func (n Needs) probe(ctx context.Context, feature Feature) error {
	switch {
	case feature == Groups && !n.AllowNoGroups:
		if err := ProbeGroups(); err != nil {
			return GroupsMissing(err)
		}
	case feature == Cgroup:
		if _, err := scope.Place(n.Scope); !n.AllowNoCgroup || !errors.Is(err, scope.ErrUnavailable) {
			return err
		}
	case feature == Sandbox && n.ProbeSandbox != nil:
		return n.ProbeSandbox(ctx)
	}
	return nil
}

func (n Needs) describe(feature Feature, err error) Lack {
	refusal := fault.Explain(err)
	remedy, layer := fault.CutWaiver(refusal.Remedy)
	return Lack{feature, refusal.Cause, remedy, layer != "" && (feature != Cgroup || !n.ReadsCgroup)}
}

// summarise puts every lack into the one cause and the one remedy of a report.
func (e *Error) summarise() {
	var causes, remedies []string
	for i, lack := range e.Lacks {
		causes = append(causes, fmt.Sprintf("(%d) %s", i+1, lack.Cause))
		remedies = append(remedies, fmt.Sprintf("(%d) %s", i+1, lack.Remedy))
	}
	if waiver := e.Waiver(); waiver != "" {
		remedies = append(remedies, "a missing layer can be waived instead, with "+fault.AllowMissing.Is(waiver))
	}
	e.summary.Cause = fmt.Sprintf("this host lacks %d things that the run needs: %s", len(e.Lacks), strings.Join(causes, "; "))
	e.summary.Remedy = "to mend them: " + strings.Join(remedies, "; ")
}

// ProbeGroups asks the kernel to signal a process group through a pidfd, with the
// signal 0, which sends nothing. Before Linux 6.9 the error is EINVAL.
func ProbeGroups() error {
	self, err := pidfd.Open(os.Getpid())
	if err != nil {
		return nil // Without any pidfd, to waive the layer would not help.
	}
	defer self.Close()
	// ESRCH only says that this process leads no group.
	if err := self.SignalGroup(0); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// GroupsMissing is the refusal of a run on a host where that signal failed with cause.
func GroupsMissing(cause error) error {
	return fault.New(report.CodeLayerMissing, fault.AllowMissing, "the groups layer is missing: "+cause.Error(),
		fault.OrWaive("use Linux 6.9 or later, with no seccomp filter against that call", string(Groups)))
}
