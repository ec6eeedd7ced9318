//go:build !linux

package cluster

import "net"

// dialedByOperator takes every caller on loopback for the operator, where no task runs.
func dialedByOperator(_, _ *net.TCPAddr) bool { return true }
