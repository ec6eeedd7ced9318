package enrol

import (
	"bytes"
	"context"
	"crypto/x509"
	"net/http"
	"time"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/store"
)

// maxWait is the longest that the leader holds a report.
const maxWait = 5 * time.Minute

// errUnknownMachine is no order to stop: the servers may have been started from an older snapshot.
var errUnknownMachine = wire.Errorf(http.StatusForbidden, "the servers do not know this machine's key: it must join again, as docs/reference/membership.md says")

// sendUpdate answers an agent's report.
func (s *Service) sendUpdate(ctx context.Context, peer *x509.Certificate, r report) (update, error) {
	waiting, cancel := context.WithTimeout(ctx, min(r.Wait, maxWait))
	defer cancel()
	key := keyOf(peer)
	for s.Server.Leading() {
		state := s.state()
		u, err := s.updateFor(ctx, state, peer, r)
		if err != nil || u.Bundle != nil || u.Certificate != nil {
			return u, err
		}
		s.confirm(key, TrustIn(state).Version)
		if s.Server.Store().Wait(waiting, state, trusts.Topic(), store.Exactly(machineTopic(key))) != nil {
			return update{}, nil // the wait has ended with nothing new
		}
	}
	return update{}, cluster.ErrNotLeader
}

// updateFor returns what an agent lacks, after noting its address, its certificate's end and its DNS token.
func (s *Service) updateFor(ctx context.Context, state *store.Snapshot, peer *x509.Certificate, r report) (u update, err error) {
	m := Machines.Get(state, string(keyOf(peer)))
	switch {
	case m == nil:
		return u, errUnknownMachine
	case m.IsEvicted():
		return u, errEvicted
	}
	t := TrustIn(state)
	noted := renewal{Key: m.Key, Address: r.Address.Unmap().String(), CertificateExpires: r.CertificateExpires}
	if noted.Address != m.Address {
		if err := s.checkAddressIsFree(ctx, r.Address, m.NodeID); err != nil {
			return u, err
		}
	}
	if !m.Server { // a server signs its own
		u.Certificate, noted.CertificateExpires, err = s.certificateFor(t, m, peer, r)
		if err != nil {
			return update{}, err
		}
	}
	token := identity.Tokens.Get(state, m.DNSToken)
	if token == nil || noted.Address != m.Address || !noted.CertificateExpires.Equal(m.CertificateExpires) {
		noted.DNSToken = newDNSToken(m.Name)
		if _, err := renew.Run(ctx, s.Server, noted); err != nil {
			return update{}, err
		}
		token = dnsTokenOf(s.state(), m.Key)
	}
	b := t.bundle(m.Server)
	if token != nil {
		b.DNSToken = token.SecretID.Reveal()
	}
	if b.digest() != r.BundleDigest {
		u.Bundle = &b
	}
	return u, nil
}

func dnsTokenOf(state *store.Snapshot, key KeyID) *identity.Token {
	if m := Machines.Get(state, string(key)); m != nil {
		return identity.Tokens.Get(state, m.DNSToken)
	}
	return nil
}

// certificateFor signs a client's certificate if it needs one, and returns the end of its latest.
func (s *Service) certificateFor(t *Trust, m *Machine, peer *x509.Certificate, r report) (signed []byte, expires time.Time, err error) {
	root, err := x509.ParseCertificate(t.CA.Root)
	if err != nil {
		return nil, expires, err
	}
	if !r.Address.IsValid() {
		return nil, expires, wire.BadRequest("the report has no address")
	}
	if !r.WantsCertificate && bytes.Equal(r.Issuer, root.SubjectKeyId) && r.Address.Unmap().String() == m.Address {
		return nil, m.CertificateExpires, nil
	}
	template := subject{m.Name, t.Datacenter, false, r.Address}.template(time.Now().Truncate(time.Second), s.CertificateTTL)
	signed, err = t.CA.sign(template, peer.PublicKey)
	return signed, template.NotAfter, err
}
