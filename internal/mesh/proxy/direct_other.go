//go:build !linux

package proxy

import (
	"io"
	"net"
)

// direct returns what to read and write conn by.
func direct(conn net.Conn) io.ReadWriter { return conn }
