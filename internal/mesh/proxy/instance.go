package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"muster/internal/lib/netns"
	"muster/internal/mesh/entry"
)

const (
	// meshIdleTimeout is how long an unused connection to another proxy is kept. That proxy's idleTimeout is longer.
	meshIdleTimeout = 50 * time.Second
	// serviceIdleTimeout is the same for a service. It is below the defaults of common servers, so that no request meets one that is closing.
	serviceIdleTimeout = time.Second
	maxIdleConns       = 1024 // to one instance
	maxResponseHeaders = 1 << 20
)

// A location is where an instance is, and the service that it must prove to be.
type location struct {
	endpoint
	service    string
	datacenter string // empty for the proxy's own
	isProxy    bool
}

// An instance is a proxy, a gateway or a service that a target's traffic goes to.
type instance struct {
	location
	target *target
	seed   uint64       // for hashing; the same in every proxy
	active atomic.Int64 // requests and connections
	health health
	http1  http1Pool
	// The transports, for the rest of HTTP/1.1 and for HTTP/2, are made on first use.
	transports [2]atomic.Pointer[http.Transport]
}

func newInstance(t *target, at location) *instance {
	i := &instance{location: at, target: t, seed: hashOf(0, at.address)}
	i.http1.timeout = serviceIdleTimeout
	if at.isProxy {
		i.http1.timeout = meshIdleTimeout
	}
	return i
}

// A dialError is a failure to open a connection, before which nothing was sent.
type dialError struct {
	step step
	err  error
}

func (e *dialError) Error() string { return e.err.Error() }
func (e *dialError) Unwrap() error { return e.err }

// dial opens a connection for protocol, which is a name of ALPN. Its error is a *dialError.
func (i *instance) dial(ctx context.Context, protocol string) (net.Conn, error) {
	t := i.target
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	raw, err := i.dialSocket(ctx)
	if err != nil && t.listing == fixedAddress {
		return nil, &dialError{stepLocalService, err}
	} else if err != nil {
		return nil, &dialError{stepConnect, err}
	}
	if !t.secured && t.originTLS == nil {
		return raw, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := i.handshake(raw, protocol)
	if inTime := stop(); !inTime {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, &dialError{stepHandshake, err}
	}
	return conn, nil
}

func (i *instance) dialSocket(ctx context.Context) (net.Conn, error) {
	switch {
	case i.endpoint == endpoint{}:
		return nil, errors.New("the proxy's registration has no LocalServicePort")
	case i.target.listing == fixedAddress:
		return new(net.Dialer).DialContext(ctx, i.network, i.address)
	}
	return netns.Dial(ctx, i.address)
}

func (i *instance) handshake(raw net.Conn, protocol string) (*tls.Conn, error) {
	config, err := i.tlsConfig(protocol)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(newBatcher(raw), config)
	if err := conn.Handshake(); err != nil {
		return nil, err
	}
	return conn, awaitStatus(conn)
}

func (i *instance) tlsConfig(protocol string) (*tls.Config, error) {
	t := i.target
	var config *tls.Config
	if t.secured {
		c := t.proxy.plan.Load().credentials
		config = c.client(i.service, cmp.Or(i.datacenter, c.leaf.datacenter), i.address)
		config.ServerName = t.serverName
	} else {
		origin, err := t.originTLS()
		if err != nil {
			return nil, err
		}
		config = origin.Clone()
		config.ServerName = cmp.Or(t.origin.SNI, i.host())
	}
	if t.secured && i.isProxy { // the second name keeps a proxy that offers only h2 from refusing the handshake
		config.NextProtos = []string{statusProtocol, cmp.Or(protocol, alpnHTTP1)}
	} else if protocol != "" {
		config.NextProtos = []string{protocol}
	}
	return config, nil
}

func (e endpoint) host() string {
	host, _, _ := net.SplitHostPort(e.address)
	return host
}

// originConfig reads the files with which a terminating gateway reaches a service.
func originConfig(s entry.LinkedService) (*tls.Config, error) {
	roots, err := os.ReadFile(s.CAFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if !config.RootCAs.AppendCertsFromPEM(roots) {
		return nil, fmt.Errorf("%s holds no certificate", s.CAFile)
	}
	if s.CertFile == "" {
		return config, nil
	}
	pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	config.Certificates = []tls.Certificate{pair}
	return config, err
}

// The names of HTTP's versions in ALPN.
const (
	alpnHTTP1 = "http/1.1"
	alpnHTTP2 = "h2"
)

// An opaqueConn hides from net/http that a connection has TLS, which the proxy has seen to.
type opaqueConn struct{ net.Conn }

func (i *instance) transport(http2 bool) *http.Transport {
	slot, protocol := &i.transports[0], alpnHTTP1
	if http2 {
		slot, protocol = &i.transports[1], alpnHTTP2
	}
	if made := slot.Load(); made != nil {
		return made
	}
	made := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := i.dial(ctx, protocol)
			if err != nil {
				return nil, err
			}
			return opaqueConn{conn}, nil
		},
		Protocols: new(http.Protocols), DisableCompression: true,
		MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: i.http1.timeout, MaxResponseHeaderBytes: maxResponseHeaders,
		MaxConnsPerHost: int(i.target.limits.connections),
	}
	made.Protocols.SetHTTP1(!http2)
	made.Protocols.SetUnencryptedHTTP2(http2)
	if http2 { // HTTP/2 closes in good order
		made.IdleConnTimeout = meshIdleTimeout
	}
	slot.CompareAndSwap(nil, made)
	return slot.Load()
}

func (i *instance) closeIdle() {
	i.http1.closeOlder(0)
	for n := range i.transports {
		if made := i.transports[n].Load(); made != nil {
			made.CloseIdleConnections()
		}
	}
}
