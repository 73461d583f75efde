// Package latecatch lets the command line catch its signals as late as a launch
// allows. Catching takes three new threads, which are best made while the
// supervisor starts. A signal before then ends the controller as KILL would.
package latecatch

import "context"

type key struct{}

// With returns a context that carries catch, which may be called more than once,
// or never if the launch is refused.
func With(ctx context.Context, catch func()) context.Context {
	return context.WithValue(ctx, key{}, catch)
}

// Now has the signals caught, if the context says how.
func Now(ctx context.Context) {
	if catch, ok := ctx.Value(key{}).(func()); ok {
		catch()
	}
}
