package client

import "slices"

// Busy reports whether any allocation has yet to end. A nil Client has none.
func (c *Client) Busy() bool {
	return c != nil && slices.ContainsFunc(c.all(), func(a *allocRunner) bool {
		return a.holds(func() bool { return !a.ended() })
	})
}
