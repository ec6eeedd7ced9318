package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"time"
)

// This file is the mesh gateway. It passes TLS on by its server name, and can read none of it.

// A helloReader keeps what is read from a connection, and lets nothing be written to it.
type helloReader struct {
	net.Conn
	read bytes.Buffer
}

func (r *helloReader) Read(buffer []byte) (int, error) {
	n, err := r.Conn.Read(buffer)
	r.read.Write(buffer[:n])
	return n, err
}

func (*helloReader) Write(data []byte) (int, error) { return len(data), nil }

var errHelloRead = errors.New("the hello has been read")

// readHello returns the server name that a caller asks for, and the bytes that were read to learn it.
func (p *Proxy) readHello(conn net.Conn, limit time.Duration) (serverName string, read []byte, _ error) {
	remove := p.handshakes.add(conn)
	defer remove()
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	reader := &helloReader{Conn: conn}
	err := tls.Server(reader, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		serverName = hello.ServerName
		return nil, errHelloRead
	}}).Handshake()
	if !errors.Is(err, errHelloRead) {
		return "", nil, err
	}
	return serverName, reader.read.Bytes(), conn.SetReadDeadline(time.Time{})
}

// transitFor returns where a server name leads: to a service of this datacenter, or to the gateways of another. It returns nil for any other name.
func (p *plan) transitFor(serverName string) *resolver {
	if local := p.transit[serverName]; local != nil {
		return local()
	}
	for suffix, remote := range p.otherDatacenters {
		if strings.HasSuffix(serverName, suffix) {
			return remote()
		}
	}
	return nil
}

func (p *Proxy) serveTransit(conn net.Conn) {
	current := p.plan.Load()
	serverName, hello, err := p.readHello(conn, current.handshakeTimeout)
	if err != nil { // as a TCP check ends
		return
	}
	allowed, uncount := p.countOutbound()
	defer uncount()
	v := visit{direction: transit, peer: conn.RemoteAddr().String(), began: time.Now()}
	defer p.record(&v)
	r := current.transitFor(serverName)
	switch {
	case !allowed:
		v.step = stepLimit
		return
	case r == nil:
		v.step = stepRoute
		p.log.warn("refused a connection for a service or a datacenter that the gateway does not know, or that its token may not read", "name", clip(serverName))
		return
	}
	v.destination = r.targets[0].name
	remote, err := p.connect(r, &v)
	if err != nil {
		p.log.warn("cannot pass a connection on", "name", clip(serverName), "error", err)
		return
	}
	defer remote.release()
	if send(remote.conn, hello) == nil {
		pipe(conn, remote.conn)
	}
}
