package enrol

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2/maybe"

	"muster/internal/store"
)

// Credentials are a running agent's Identity. They implement tlsconf.Managed. Only one goroutine may change them.
type Credentials struct {
	dataDir string
	address netip.Addr
	ttl     time.Duration
	current atomic.Pointer[parsedIdentity]
	conns   openConns
	// state is set on a server.
	state func() *store.Snapshot
}

type parsedIdentity struct {
	Identity
	pair tls.Certificate
	root *x509.Certificate
}

func (id Identity) pair() (pair tls.Certificate, err error) {
	pair.Certificate = slices.Concat([][]byte{id.Certificate}, id.Bundle.Authority.Chain)
	if pair.Leaf, err = x509.ParseCertificate(id.Certificate); err != nil {
		return pair, err
	}
	pair.PrivateKey, err = x509.ParsePKCS8PrivateKey(id.Key)
	return pair, err
}

func parse(id Identity) (p *parsedIdentity, err error) {
	p = &parsedIdentity{Identity: id}
	if p.pair, err = id.pair(); err != nil {
		return nil, err
	}
	p.root, err = x509.ParseCertificate(id.Bundle.Authority.Root)
	return p, err
}

// Open reads the identity in a data directory. address is where other agents reach this one.
func Open(dataDir string, address netip.Addr, settings Settings) (*Credentials, error) {
	id, err := readIdentity(dataDir)
	if err != nil {
		return nil, err
	}
	c := &Credentials{dataDir: dataDir, address: address, ttl: settings.CertificateTTL}
	if err := c.install(id); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", filepath.Join(dataDir, IdentityFile), err)
	}
	return c, nil
}

// UseState lets a server look machines up in its state. Call it before the cluster port listens.
func (c *Credentials) UseState(state func() *store.Snapshot) { c.state = state }

// install puts id in force, on a server with a new certificate if one is due. It closes the connections that id does not admit.
func (c *Credentials) install(id Identity) error {
	p, err := parse(id)
	if err != nil {
		return err
	}
	if id.Bundle.CAKey != nil && !time.Now().Before(c.renewalTime(p)) {
		template := subject{id.Name, id.Bundle.Datacenter, true, c.address}.template(time.Now(), c.ttl)
		if id.Certificate, err = (CA{id.Bundle.Authority, id.Bundle.CAKey}).sign(template, p.pair.Leaf.PublicKey); err != nil {
			return err
		}
		if p, err = parse(id); err != nil {
			return err
		}
	}
	previous := c.current.Swap(p)
	if previous != nil && previous.Bundle.digest() != id.Bundle.digest() {
		c.conns.verifyAll()
	}
	return nil
}

// renewalTime is in the past for a certificate that is not from the current CA, lacks the agent's address, or is not valid yet.
func (c *Credentials) renewalTime(p *parsedIdentity) time.Time {
	leaf := p.pair.Leaf
	if !bytes.Equal(leaf.AuthorityKeyId, p.root.SubjectKeyId) || leaf.VerifyHostname(c.address.String()) != nil || time.Now().Before(leaf.NotBefore) {
		return time.Time{}
	}
	return RenewalTime(leaf)
}

func (c *Credentials) save() error {
	id := c.Identity()
	return errors.Join(
		maybe.WriteFile(filepath.Join(c.dataDir, IdentityFile), id.Encode(), 0o600),
		maybe.WriteFile(filepath.Join(c.dataDir, CAFile), id.Bundle.Authority.PEM(), 0o644),
	)
}

// PEM returns the content of CAFile.
func (a Authority) PEM() []byte {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Root})
	if a.Former != nil {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Former})...)
	}
	return text
}

// Identity returns the identity in force, which the caller must not modify.
func (c *Credentials) Identity() Identity { return c.current.Load().Identity }

// IsFirstServer reports whether this machine is yet to form its cluster.
func (c *Credentials) IsFirstServer() bool { return c.Identity().ManagementToken != "" }

// GossipKeys returns the keyring. An agent that has none yet gets a key that nobody else has.
func (c *Credentials) GossipKeys() [][]byte {
	if keys := c.Identity().Bundle.GossipKeys; keys != nil {
		return keys
	}
	return [][]byte{newGossipKey()}
}

// EvictedNodes returns the node IDs that gossip must not admit.
func (c *Credentials) EvictedNodes() (ids []string) {
	for _, e := range c.Identity().Bundle.Evicted {
		ids = append(ids, e.NodeID)
	}
	return ids
}

func (c *Credentials) founding() founding {
	p := c.current.Load()
	b := p.Bundle
	return founding{
		Trust: Trust{Datacenter: b.Datacenter, CA: CA{b.Authority, b.CAKey}, GossipKeys: b.GossipKeys},
		First: Machine{Key: keyOf(p.pair.Leaf), Name: p.Name, NodeID: p.NodeID, Server: true, Address: c.address.String()},
	}
}

// Certificate implements tlsconf.Managed.
func (c *Credentials) Certificate() *tls.Certificate { return &c.current.Load().pair }

// AuthorityExpiry returns when the cluster's root certificate ends.
func (c *Credentials) AuthorityExpiry() time.Time { return c.current.Load().root.NotAfter }

var (
	errNoCertificate = errors.New("no certificate was shown")
	errEvictedPeer   = errors.New("that machine was evicted")
)

func (c *Credentials) machine(key KeyID) *Machine {
	if c.state == nil {
		return nil
	}
	return Machines.Get(c.state(), string(key))
}

// VerifyServer implements tlsconf.Managed.
func (c *Credentials) VerifyServer(chain []*x509.Certificate) error { return c.verify(chain, true) }

// VerifyAgent implements tlsconf.Managed.
func (c *Credentials) VerifyAgent(chain []*x509.Certificate) error { return c.verify(chain, false) }

// VerifyRaftPeer implements tlsconf.Managed. It goes by the key alone, since every server could sign a certificate for another.
func (c *Credentials) VerifyRaftPeer(chain []*x509.Certificate) error {
	if err := c.VerifyServer(chain); err != nil {
		return err
	}
	key := keyOf(chain[0])
	if m := c.machine(key); m != nil && m.Server || slices.Contains(c.Identity().Bundle.ServerKeys, key) {
		return nil
	}
	return errors.New("its key is not that of a server that has joined")
}

func (c *Credentials) verify(chain []*x509.Certificate, asServer bool) error {
	if len(chain) == 0 {
		return errNoCertificate
	}
	p := c.current.Load()
	key := keyOf(chain[0])
	m := c.machine(key)
	now := time.Now()
	switch {
	case m != nil && m.IsEvicted(), slices.ContainsFunc(p.Bundle.Evicted, func(e Eviction) bool { return e.Key == key }):
		return errEvictedPeer
	case slices.Contains(p.Bundle.ServerKeys, key):
		return nil
	case asServer:
		return verifyChain(chain, p.root, ServerName(p.Bundle.Datacenter), now)
	case m != nil && now.Before(m.CertificateExpires):
		return nil
	}
	return verifyChain(chain, p.root, "", now)
}

// IsMember implements tlsconf.Managed.
func (c *Credentials) IsMember(chain []*x509.Certificate) bool {
	if len(chain) == 0 {
		return false
	}
	m := c.machine(keyOf(chain[0]))
	return m != nil && !m.IsEvicted()
}

// Watch implements tlsconf.Managed.
func (c *Credentials) Watch(conn net.Conn, verify func() error) net.Conn {
	return c.conns.add(conn, verify)
}
