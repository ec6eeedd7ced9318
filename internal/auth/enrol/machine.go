package enrol

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/lib/pattern"
	"muster/internal/store"
)

const (
	maxMachines = 100_000
	// An evicted machine is remembered until its certificate is useless.
	forgetEvictedAfter = 2 * MaxCertificateTTL
)

// A Machine is an agent that has joined.
type Machine struct {
	Key        KeyID
	Name       string
	NodeID     string
	Server     bool `cbor:",omitempty"`
	Address    string
	JoinedAt   time.Time
	Invitation string `cbor:",omitempty"` // the ID of the one that it joined with
	// CertificateExpires is the end of its latest certificate, and zero until its agent has started.
	CertificateExpires time.Time `cbor:",omitzero"`
	DNSToken           string    `cbor:",omitempty"` // an AccessorID
	EvictedAt          time.Time `cbor:",omitzero"`
}

// IsEvicted reports whether the machine is shut out.
func (m *Machine) IsEvicted() bool { return !m.EvictedAt.IsZero() }

var (
	// Machines holds every machine, evicted ones too, by its key.
	Machines       = store.NewTable("cluster-machines", func(m *Machine) string { return string(m.Key) }).Since(store.Level2)
	machinesByName = store.NewIndex(Machines, func(m *Machine) []string {
		if m.IsEvicted() {
			return nil
		}
		return []string{strings.ToLower(m.Name)}
	})
	machinesByNodeID = store.NewIndex(Machines, func(m *Machine) []string { return []string{m.NodeID} })
	machinesByToken  = store.NewIndex(Machines, func(m *Machine) []string { return []string{m.DNSToken} })
)

func named(s *store.Snapshot, name string) *Machine {
	return machinesByName.First(s, strings.ToLower(name))
}

// IsEviction reports whether a change of a row is that machine's eviction. Other packages' hooks then remove what it leaves behind.
func IsEviction(before, after *Machine) bool {
	return before != nil && after != nil && !before.IsEvicted() && after.IsEvicted()
}

// CheckNodeName refuses a scheduler node that takes another name than its machine's, since eviction finds it by that.
// peer is the certificate of its connection, if any.
func CheckNodeName(s *store.Snapshot, peer *x509.Certificate, name string) error {
	if peer == nil {
		return nil
	}
	if m := Machines.Get(s, string(keyOf(peer))); m != nil && m.Name != name {
		return wire.BadRequest("this machine joined as %q, and its node cannot be named %.128q", m.Name, name)
	}
	return nil
}

func machineTopic(key KeyID) string { return "cluster-machine/" + string(key) }

func init() {
	// The machine's blocking query wakes, and gets a new token.
	identity.Tokens.OnChangeSince(store.Level2, "60-replace-dns-token", func(tx *store.Tx, before, after *identity.Token) {
		if after != nil {
			return
		}
		if m := machinesByToken.First(tx.Snapshot, before.AccessorID); m != nil {
			tx.Touch(machineTopic(m.Key))
		}
	})
}

var hostName = pattern.New(`^[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?)*$`)

const maxName = 128

// CheckName refuses a name that cannot stand in a certificate.
func CheckName(name string) error {
	if len(name) > maxName || !hostName.MatchString(name) {
		return wire.BadRequest("The name %.200q is not a host name of at most %d characters: give -name", name, maxName)
	}
	return nil
}

// checkAddress keeps a client from getting a certificate with which it could pose as a server's HTTPS API.
func checkAddress(s *store.Snapshot, m *Machine) error {
	address, err := netip.ParseAddr(m.Address)
	if err != nil || address.IsUnspecified() || address.IsMulticast() || address.Zone() != "" {
		return wire.BadRequest("%.64q is not an address at which other agents could reach this one", m.Address)
	}
	if m.Server || address.IsLoopback() {
		return nil
	}
	for _, key := range TrustIn(s).Servers {
		if server := Machines.Get(s, string(key)); server.Address == m.Address {
			return wire.Conflict("The address %s is that of the server %q. If that server is gone, run `muster cluster evict %s` first", m.Address, server.Name, server.Name)
		}
	}
	return nil
}

// checkNew returns why a machine cannot be added.
func checkNew(s *store.Snapshot, m *Machine) error {
	if holder := named(s, m.Name); holder != nil {
		return wire.Conflict("The name %q is in use, by the machine at %s. Give another with -name or, if that machine is gone, run `muster cluster evict %s` first",
			holder.Name, holder.Address, holder.Name)
	}
	if machinesByNodeID.First(s, m.NodeID) != nil { // evicting the one would put the other out of gossip
		return wire.Conflict("Another machine has that node ID")
	}
	if Machines.Len(s) >= maxMachines {
		return wire.Conflict("The cluster remembers %d machines, which is the limit: evict those that are gone", maxMachines)
	}
	return checkAddress(s, m)
}

func addMachine(tx *store.Tx, m Machine) error {
	if err := checkNew(tx.Snapshot, &m); err != nil {
		return err
	}
	m.JoinedAt = tx.Now
	Machines.Put(tx, &m)
	if m.Server {
		changeTrust(tx, func(t *Trust) { t.Servers = append(slices.Clip(t.Servers), m.Key) })
	}
	return nil
}

// A renewal is what the leader notes when it answers an agent.
type renewal struct {
	Key                KeyID
	Address            string
	CertificateExpires time.Time
	DNSToken           identity.Token // stored if the machine has none
}

var errEvicted = wire.Errorf(statusEvicted, "this machine was evicted from the cluster")

var renew = store.NewCommand("cluster-renew", func(tx *store.Tx, r renewal) (struct{}, error) {
	stored := Machines.Get(tx.Snapshot, string(r.Key))
	if stored == nil || stored.IsEvicted() {
		return struct{}{}, errEvicted
	}
	m := *stored
	m.Address = r.Address
	m.CertificateExpires = r.CertificateExpires
	if m.Address != stored.Address {
		if err := checkAddress(tx.Snapshot, &m); err != nil {
			return struct{}{}, err
		}
	}
	if identity.Tokens.Get(tx.Snapshot, m.DNSToken) == nil {
		if _, err := identity.InsertToken(tx, r.DNSToken); err != nil {
			return struct{}{}, err
		}
		m.DNSToken = r.DNSToken.AccessorID
	}
	Machines.Put(tx, &m)
	return struct{}{}, nil
}).Since(store.Level2)

func newDNSToken(name string) identity.Token {
	t := identity.NewToken("DNS on " + name)
	t.TemplatedPolicies = []identity.TemplatedPolicy{{TemplateName: "builtin/dns"}}
	return t
}

// evict holds no new key, since the evicted server may still be sent this entry.
var evict = store.NewCommand("cluster-evict", func(tx *store.Tx, key KeyID) (struct{}, error) {
	m := Machines.Get(tx.Snapshot, string(key))
	if m == nil || m.IsEvicted() {
		return struct{}{}, nil
	}
	markEvicted(tx, *m)
	if m.Server {
		revokeAll(tx)
	}
	changeTrust(tx, func(t *Trust) {
		t.GossipKeyExposed = true
		t.CAExposed = t.CAExposed || m.Server
	})
	return struct{}{}, nil
}).Since(store.Level2)

func markEvicted(tx *store.Tx, m Machine) {
	m.EvictedAt = tx.Now
	Machines.Put(tx, &m)
	identity.Tokens.Delete(tx, m.DNSToken)
	changeTrust(tx, func(t *Trust) {
		t.Servers = slices.DeleteFunc(slices.Clone(t.Servers), func(key KeyID) bool { return key == m.Key })
		evicted := append(slices.Clip(t.Evicted), Eviction{m.NodeID, m.Key})
		t.Evicted = evicted[max(0, len(evicted)-maxEvictions):]
	})
}

// forgettable reports whether the row has no more use.
func (m *Machine) forgettable(now time.Time) bool {
	return m.IsEvicted() && now.Sub(m.EvictedAt) > forgetEvictedAfter
}

// forget deletes the machines that are forgettable, and the invitations that have expired.
var forget = store.NewCommand("cluster-forget", func(tx *store.Tx, _ struct{}) (struct{}, error) {
	for _, m := range slices.Collect(Machines.Scan(tx.Snapshot, "")) {
		if m.forgettable(tx.Now) {
			Machines.Delete(tx, string(m.Key))
		}
	}
	dropExpired(tx)
	return struct{}{}, nil
}).Since(store.Level2)
