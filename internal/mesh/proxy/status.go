package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"

	"muster/internal/lib/shell"
)

// statusProtocol is the ALPN name under which the accepting proxy sends one byte
// before any other. A handshake ends before the intention is checked and the
// service is dialled, so without that byte the caller could not safely try another instance.
const statusProtocol = "muster-verdict/1"

// A connStatus says whether a connection has reached the service.
type connStatus byte

const (
	connected   connStatus = iota
	denied                 // by an intention
	undecided              // the agent gave no answer
	full                   // the proxy has all the connections that it may
	unreachable            // the service does not take the connection
)

var errDenied = errors.New("an intention refuses the connection")

// send tells the dialling proxy the status, if that proxy asked for it in the handshake.
func (s connStatus) send(conn *tls.Conn) error {
	if conn.ConnectionState().NegotiatedProtocol != statusProtocol {
		return nil
	}
	_, err := conn.Write([]byte{byte(s)})
	return err
}

// awaitStatus returns nil if the connection has reached the service, or the peer does not say.
func awaitStatus(conn *tls.Conn) error {
	if conn.ConnectionState().NegotiatedProtocol != statusProtocol {
		return nil
	}
	var got [1]byte
	if _, err := io.ReadFull(conn, got[:]); err != nil {
		return err
	}
	switch connStatus(got[0]) {
	case connected:
		return nil
	case denied:
		return errDenied
	case undecided:
		return errors.New("its proxy cannot ask its agent about intentions")
	case full:
		return errors.New("its proxy is at its limit of connections")
	case unreachable:
		return errors.New("its proxy cannot reach the service")
	}
	return fmt.Errorf("its proxy sent the unknown status %d", got[0])
}

// intentionFix returns the command that lets source reach destination.
func intentionFix(source, destination string) string {
	command := "muster intention create -allow -replace "
	if strings.HasPrefix(source, "-") {
		command += "-- "
	}
	return command + shell.Quote(source) + " " + shell.Quote(destination)
}
