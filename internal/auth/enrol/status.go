package enrol

import (
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/ops/member"
)

// Status is the cluster as its leader sees it.
type Status struct {
	Datacenter string
	Members    []MemberStatus
	// Keys is nil for a cluster with a hand-written configuration.
	Keys *KeyStatus
}

// A MemberStatus is one machine.
type MemberStatus struct {
	Name, Address string
	Server        bool
	Leader, Voter bool
	// Status is that in gossip, or else "absent" or "not started".
	Status  string
	Version string
	// CertificateExpires and KeysCurrent are set only in a managed cluster.
	CertificateExpires time.Time `json:",omitzero"`
	KeysCurrent        bool
}

// KeyStatus describes the keys of a managed cluster.
type KeyStatus struct {
	CA                KeyID
	CAMade, CAExpires time.Time
	GossipKeyMade     time.Time
	Rotating          bool
}

func (s *Service) status(r *route.Request) (any, error) {
	status := Status{Datacenter: member.ProfileOf(s.Pool.LocalMember()).Datacenter, Members: []MemberStatus{}}
	members := map[string]MemberStatus{} // by node ID
	for _, m := range s.Pool.Members() {
		profile := member.ProfileOf(m)
		if m.Status != serf.StatusLeft || s.Managed {
			members[profile.NodeID] = MemberStatus{Name: m.Name, Address: m.Addr.String(), Server: profile.Server, Status: m.Status.String(), Version: profile.Version}
		}
	}
	if t, err := s.trustIn(r.State); err == nil {
		root, err := x509.ParseCertificate(t.CA.Root)
		if err != nil {
			return nil, err
		}
		status.Keys = &KeyStatus{CA: keyOf(root), CAMade: t.CAMade, CAExpires: root.NotAfter, GossipKeyMade: t.GossipKeyMade, Rotating: t.isRotating()}
		for m := range machinesByName.Scan(r.State, "") {
			members[m.NodeID] = s.describe(m, members[m.NodeID], t)
		}
	}
	for _, peer := range s.Server.Peers() {
		if m, known := members[peer.ID]; known {
			m.Leader = peer.Leader
			m.Voter = peer.Voter
			members[peer.ID] = m
		}
	}
	for _, m := range members {
		if r.FilterRow(acl.NodeRead.OnStored(m.Name)) {
			status.Members = append(status.Members, m)
		}
	}
	slices.SortFunc(status.Members, func(a, b MemberStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status, nil
}

// describe adds a machine's row to what gossip says of it, which may be nothing.
func (s *Service) describe(m *Machine, gossiped MemberStatus, t *Trust) MemberStatus {
	unseen := "absent"
	if m.CertificateExpires.IsZero() {
		unseen = "not started"
	}
	return MemberStatus{
		Name: m.Name, Address: m.Address, Server: m.Server, Status: cmp.Or(gossiped.Status, unseen), Version: gossiped.Version,
		CertificateExpires: m.CertificateExpires, KeysCurrent: s.hasConfirmed(m.Key, t.Version),
	}
}
