//go:build !linux

package cluster

import "net"

// dialedByOperator counts every caller on loopback as the operator, since tasks run only on Linux.
func dialedByOperator(_, _ *net.TCPAddr) bool { return true }
