package client

import "slices"

// Busy reports whether any allocation has yet to end. A nil Runner has none.
func (r *Runner) Busy() bool {
	return r != nil && slices.ContainsFunc(r.all(), func(a *allocation) bool {
		return a.holds(func() bool { return !a.ended() })
	})
}
