package enrol

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/serf/serf"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/ops/member"
)

const probeTimeout = 3 * time.Second

// probe reports whether a TCP port takes connections.
func probe(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (a Applicant) admission(peer *x509.Certificate) (admission, error) {
	if id, err := uuid.Parse(a.NodeID); err != nil || id.String() != a.NodeID {
		return admission{}, wire.BadRequest("The node's ID must be a UUID in lower case")
	}
	m := Machine{Key: keyOf(peer), Name: a.Name, NodeID: a.NodeID, Address: a.Address.Unmap().String()}
	return admission{digest(a.Secret), m}, CheckName(a.Name)
}

// preview finds out whether a machine could join, and changes nothing.
func (s *Service) preview(ctx context.Context, peer *x509.Certificate, applicant Applicant) (Preview, error) {
	a, err := applicant.admission(peer)
	if err != nil {
		return Preview{}, err
	}
	state := s.state()
	_, m, err := a.check(state, time.Now())
	if err != nil {
		return Preview{}, err
	}
	if err := s.checkAddressIsFree(ctx, applicant.Address, applicant.NodeID); err != nil {
		return Preview{}, err
	}
	if err := applicant.checkReachable(ctx, m.Server); err != nil {
		return Preview{}, err
	}
	t := TrustIn(state)
	p := Preview{Server: m.Server, Scheduler: s.Scheduler, Datacenter: t.Datacenter, Now: time.Now(), Authority: t.CA.Authority, ServerKeys: t.Servers}
	for _, server := range s.liveServers() {
		p.ClusterPorts = append(p.ClusterPorts, member.ClusterAddress(server))
		p.GossipPorts = append(p.GossipPorts, cluster.GossipAddress(server))
	}
	return p, nil
}

// checkAddressIsFree keeps a machine from getting a certificate for a live member's address, unless it calls from that address.
func (s *Service) checkAddressIsFree(ctx context.Context, address netip.Addr, nodeID string) error {
	if address.IsLoopback() || address.Unmap() == cluster.PeerAddress(ctx) {
		return nil
	}
	for _, m := range s.Pool.Members() {
		if m.Status == serf.StatusAlive && m.Addr.Equal(address.AsSlice()) && member.ProfileOf(m).NodeID != nodeID {
			return wire.Conflict("The address %s is that of the member %q", address, m.Name)
		}
	}
	return nil
}

func (a Applicant) checkReachable(ctx context.Context, server bool) error {
	ports := []uint16{a.GossipPort}
	if server {
		ports = append(ports, a.ClusterPort)
	}
	for _, port := range ports {
		if probe(ctx, netip.AddrPortFrom(a.Address, port).String()) != nil {
			return wire.Errorf(http.StatusFailedDependency, "The leader cannot reach this machine at %s on TCP port %d. "+
				"Open that port to the cluster (for gossip, UDP too), or give another address with -address", a.Address, port)
		}
	}
	return nil
}

func (s *Service) join(ctx context.Context, peer *x509.Certificate, applicant Applicant) (struct{}, error) {
	a, err := applicant.admission(peer)
	if err != nil {
		return struct{}{}, err
	}
	state := s.state()
	if m := Machines.Get(state, string(a.Machine.Key)); m != nil && !m.IsEvicted() {
		return struct{}{}, nil
	}
	// This check comes first, so that a stranger cannot write to the Raft log.
	i, _, err := a.check(state, time.Now())
	if err != nil {
		return struct{}{}, err
	}
	if err := s.checkAddressIsFree(ctx, applicant.Address, applicant.NodeID); err != nil {
		return struct{}{}, err
	}
	if _, err := admit.Run(ctx, s.Server, a); err != nil {
		return struct{}{}, err
	}
	s.Logger.Info("a machine has joined", "name", applicant.Name, "address", applicant.Address, "server", i.Server, "invitation", i.ID)
	return struct{}{}, nil
}
