package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync/atomic"

	"muster/internal/lib/tlsconf"
)

// PortKeys authenticates the cluster port's connections with the gossip keys, by the certificates of tlsconf.Prove.
// It admits nobody until Open. An agent without a gossip key has a nil *PortKeys.
type PortKeys struct{ opened atomic.Pointer[KeySources] }

// KeySources is where PortKeys finds the keys as they are now.
type KeySources struct {
	LAN func() [][]byte // the primary first
	WAN func() [][]byte // nil unless the agent gossips there
	// ForNodes are further secrets that a server proves, to nodes that missed a rotation of the gossip key. It may be nil.
	ForNodes  func() [][]byte
	PlainText PlainText
}

// PlainText says who may still do without TLS. Its methods must be quick.
type PlainText interface {
	// MayDial reports whether to reach the server at address in plain text, once TLS has failed.
	MayDial(address string) bool
	// CheckAPI and CheckRaft return why a caller that proved nothing may not use that protocol.
	CheckAPI() error
	CheckRaft() error
}

var (
	errStarting = errors.New("this server is starting")
	errNoKey    = errors.New("it holds none of this agent's gossip keys")
)

// Open gives k its keys. It is called after the port listens, since gossip, which holds the keys, must advertise that port.
func (k *PortKeys) Open(sources KeySources) { k.opened.Store(&sources) }

func keysFrom(source func() [][]byte) [][]byte {
	if source == nil {
		return nil
	}
	return source()
}

func (k *PortKeys) sources() *KeySources {
	if k != nil {
		if s := k.opened.Load(); s != nil {
			return s
		}
	}
	return &noSources
}

var noSources = KeySources{PlainText: refuseAll{}}

// refuseAll is the PlainText of a server that is starting.
type refuseAll struct{}

func (refuseAll) MayDial(string) bool { return false }
func (refuseAll) CheckAPI() error     { return errStarting }
func (refuseAll) CheckRaft() error    { return errStarting }

func (k *PortKeys) lan() [][]byte { return keysFrom(k.sources().LAN) }

func (k *PortKeys) gossip() [][]byte { return distinct(k.lan(), keysFrom(k.sources().WAN)) }

func (k *PortKeys) served() [][]byte { return distinct(k.gossip(), keysFrom(k.sources().ForNodes)) }

func distinct(first, more [][]byte) [][]byte {
	all := slices.Clip(first)
	for _, key := range more {
		if !containsKey(all, key) {
			all = append(all, key)
		}
	}
	return all
}

func containsKey(keys [][]byte, key []byte) bool {
	return slices.ContainsFunc(keys, func(held []byte) bool { return bytes.Equal(held, key) })
}

// Pins returns the pins by which a node recognises this server and the others of its cluster.
func (k *PortKeys) Pins() (pins []tlsconf.Pin) {
	for _, secret := range distinct(k.lan(), keysFrom(k.sources().ForNodes)) {
		pins = append(pins, tlsconf.PinOf(secret))
	}
	return pins
}

// proven returns the first of keys that chain proves, or nil.
func proven(chain []*x509.Certificate, keys [][]byte) []byte {
	for _, key := range keys {
		if tlsconf.Proves(chain, tlsconf.PinOf(key)) {
			return key
		}
	}
	return nil
}

func (k *PortKeys) forServing() (*tls.Config, error) {
	secrets := k.served()
	if len(secrets) == 0 {
		return nil, errStarting
	}
	own, err := tlsconf.Prove(secrets)
	if err != nil {
		return nil, err
	}
	return tlsconf.KeyedServer(own), nil
}

// forPeers returns the keys that this agent shares with the servers of its own datacenter or, if remoteDC is set, with those of other datacenters.
func (k *PortKeys) forPeers(remoteDC bool) [][]byte {
	if remoteDC {
		return keysFrom(k.sources().WAN)
	}
	return k.lan()
}

func (k *PortKeys) forDialing(remoteDC bool) *tls.Config {
	c := tlsconf.KeyedClient(func(chain []*x509.Certificate) error {
		if proven(chain, k.forPeers(remoteDC)) == nil {
			return errNoKey
		}
		return nil
	})
	c.GetClientCertificate = k.clientCertificate(remoteDC)
	return c
}

func (k *PortKeys) clientCertificate(remoteDC bool) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return tlsconf.Prove(k.forPeers(remoteDC))
	}
}

// generation changes with the primary key. A connection of an earlier generation takes no
// new requests, so that it has ended by the time that its key is removed.
func (k *PortKeys) generation(remoteDC bool) string {
	if keys := k.forPeers(remoteDC); len(keys) > 0 {
		return string(keys[0])
	}
	return ""
}
