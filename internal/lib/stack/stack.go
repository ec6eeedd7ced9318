// Package stack spares a short-lived goroutine the repeated growth of its stack.
package stack

import "runtime"

// Grow makes the goroutine's stack large enough for a request. Call it first: Go copies the stack each
// time that it doubles, which costs little while it is shallow, and up to a fifth of a request's time later.
//
//go:noinline
func Grow() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}
