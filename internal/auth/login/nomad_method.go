package login

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// nomadFields is the part of an auth method that only the Nomad API writes.
type nomadFields struct {
	Default bool `cbor:",omitempty"`
	// DiscoveryCAs is DiscoveryCaPem as it was written. Config.OIDCDiscoveryCACert holds its items joined.
	DiscoveryCAs []string `cbor:",omitempty"`
	times
}

// times are shown by the Nomad API only.
type times struct {
	CreateTime, ModifyTime time.Time `cbor:",omitzero"`
}

func (t times) next(tx *store.Tx) times { return times{cmp.Or(t.CreateTime, tx.Now), tx.Now} }

func (m *Method) isNomads() bool      { return m.API == identity.Nomad }
func (b *BindingRule) isNomads() bool { return b.API == identity.Nomad }

func (m *Method) nomadType() string { return strings.ToUpper(string(m.Type)) }

func apiName(nomad bool) string {
	if nomad {
		return "Nomad"
	}
	return "Consul"
}

// errTaken is for a write through the API that did not make the method.
func (m *Method) errTaken() error {
	return wire.Conflict("The auth method %q was made through the %s API, and only that API changes it. Binding rules and logins of both APIs can use it", m.Name, apiName(m.isNomads()))
}

// servesNomad reports whether the Nomad API shows the method and logs in to it.
// A method of the Consul API is there if it is for people, or if a rule of the Nomad API names it.
func (m *Method) servesNomad(s *store.Snapshot) bool {
	return m.isNomads() || m.Type == typeOIDC || slices.ContainsFunc(slices.Collect(rulesByMethod.Find(s, m.Name)), (*BindingRule).isNomads)
}

var putNomadMethod = store.NewCommand("acl-nomad-auth-method-put", func(tx *store.Tx, m Method) (*Method, error) {
	stored := methods.Get(tx.Snapshot, m.Name)
	if stored != nil && !stored.isNomads() {
		return nil, stored.errTaken()
	}
	for other := range methods.Scan(tx.Snapshot, "") {
		if m.Nomad.Default && other.Nomad.Default && other.Name != m.Name {
			return nil, wire.BadRequest("default method already exists: %s", other.Name)
		}
	}
	before := cmp.Or(stored, new(Method))
	m.Stamp = before.Next(tx)
	m.Nomad.times = before.Nomad.next(tx)
	methods.Put(tx, &m)
	return &m, nil
}).Since(store.Level2)
