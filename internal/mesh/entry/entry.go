// Package entry holds config entries: the mesh's central settings, and its intentions.
package entry

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

// maxEntries bounds the entries of all kinds together.
const maxEntries = 1 << 16

// A Kind is a type of entry.
type Kind string

// The kinds that Muster has.
const (
	ServiceDefaults   Kind = "service-defaults"
	ProxyDefaults     Kind = "proxy-defaults"
	Mesh              Kind = "mesh"
	ServiceIntentions Kind = "service-intentions"
)

// lackedKinds are Consul's other kinds, by the reason that Muster has none of them.
var lackedKinds = map[string][]Kind{
	"Muster's mesh carries TCP straight to a service's healthy instances": {"service-router", "service-splitter", "service-resolver"},
	"Muster has no gateways": {
		"ingress-gateway", "terminating-gateway", "api-gateway", "http-route", "tcp-route", "inline-certificate", "file-system-certificate",
	},
	noPeers:                               {"exported-services", "sameness-group"},
	noHTTP:                                {"jwt-provider"},
	"Muster does not limit request rates": {"control-plane-request-limit", "rate-limit"},
}

// ParseKind refuses a kind that Muster lacks.
func ParseKind(text string) (Kind, error) {
	kind := Kind(strings.ToLower(text))
	if slices.Contains([]Kind{ServiceDefaults, ProxyDefaults, Mesh, ServiceIntentions}, kind) {
		return kind, nil
	}
	for reason, kinds := range lackedKinds {
		if slices.Contains(kinds, kind) {
			return "", wire.BadRequest("the kind %s is not supported: %s", kind, reason)
		}
	}
	return "", wire.BadRequest("invalid config entry kind: %.64q is none of %s, %s, %s and %s", text, ServiceDefaults, ProxyDefaults, Mesh, ServiceIntentions)
}

// Header is what every entry has.
type Header struct {
	Kind Kind
	Name string
	Meta map[string]string `json:",omitempty"`
	store.Stamp
}

// An Entry has the part that its Kind names, and no other.
type Entry struct {
	Header
	Service    *ServiceSettings `cbor:",omitempty"`
	Proxy      *ProxySettings   `cbor:",omitempty"`
	Mesh       *MeshSettings    `cbor:",omitempty"`
	Intentions *Intentions      `cbor:",omitempty"`
}

// The flat forms in which clients know the kinds.
type (
	serviceDocument struct {
		*Header
		*ServiceSettings
	}
	proxyDocument struct {
		*Header
		*ProxySettings
	}
	meshDocument struct {
		*Header
		*MeshSettings
	}
	intentionsDocument struct {
		*Header
		*Intentions
	}
)

// document returns a pointer to e's flat form, which shares its fields.
func (e *Entry) document() any {
	switch e.Kind {
	case ServiceDefaults:
		return &serviceDocument{&e.Header, e.Service}
	case ProxyDefaults:
		return &proxyDocument{&e.Header, e.Proxy}
	case Mesh:
		return &meshDocument{&e.Header, e.Mesh}
	}
	return &intentionsDocument{&e.Header, e.Intentions}
}

// MarshalJSON implements json.Marshaler.
func (e *Entry) MarshalJSON() ([]byte, error) { return json.Marshal(e.document()) }

var entries = store.NewTable("config-entries", func(e *Entry) string { return store.Key(string(e.Kind), e.Name) })

func init() {
	store.Enum(store.Level1, ServiceDefaults, ProxyDefaults, Mesh, ServiceIntentions)
	store.Enum(store.Level1, Allow, Deny)
	store.ReadBy[Entry](store.Clients) // they merge the settings into their proxies', and decide by the intentions
	replica.Share(entries, 3, replica.Whole)
	entries.OnChange("20-topics", func(tx *store.Tx, before, after *Entry) {
		e := cmp.Or(after, before)
		tx.Touch(e.Kind.topicName())
		tx.Touch(e.Kind.topicName(strings.ToLower(e.Name)))
	})
}

func (k Kind) topicName(name ...string) string {
	return store.Key(append([]string{"config", string(k)}, name...)...)
}

// Topic is touched by every change to an entry of the kind.
func (k Kind) Topic() store.Topic { return store.Exactly(k.topicName()) }

// TopicOf is touched by every change to an entry of the kind with that name, in any letter case.
func (k Kind) TopicOf(name string) store.Topic {
	return store.Exactly(k.topicName(strings.ToLower(name)))
}

// Get returns the entry of the kind with exactly that name, or nil.
func (k Kind) Get(s *store.Snapshot, name string) *Entry {
	return entries.Get(s, store.Key(string(k), name))
}

// All returns the entries of the kind, by name.
func (k Kind) All(s *store.Snapshot) []*Entry {
	return slices.Collect(entries.Scan(s, store.Key(string(k), "")))
}

// WriteNeed is what it takes to change or delete an entry of the kind.
func (k Kind) WriteNeed(name string) acl.Need {
	switch {
	case k == ServiceDefaults:
		return acl.ServiceWrite.On(name)
	case k == ServiceIntentions && name == Wildcard:
		return acl.IntentionWrite.Over(acl.Tree, "")
	case k == ServiceIntentions:
		return acl.IntentionWrite.Over(acl.AnyCase, name)
	}
	return acl.MeshWrite.Need()
}

// save writes e over the entry of its name, unless that would change nothing.
func save(tx *store.Tx, e *Entry) error {
	old := e.Kind.Get(tx.Snapshot, e.Name)
	if old == nil && entries.Len(tx.Snapshot) >= maxEntries {
		return wire.Conflict("There are %d config entries already, which is the limit", maxEntries)
	}
	if e.Stamp = cmp.Or(old, new(Entry)).Stamp; !reflect.DeepEqual(e, old) {
		e.Stamp = e.Next(tx)
		entries.Put(tx, e)
	}
	return nil
}

// A write's CAS, unless nil, is the ModifyIndex that the stored entry must have, or 0 for none.
type write struct {
	Entry *Entry
	CAS   *uint64
}

func (w write) applies(s *store.Snapshot) bool {
	return w.CAS == nil || *w.CAS == cmp.Or(w.Entry.Kind.Get(s, w.Entry.Name), new(Entry)).ModifyIndex
}

var put = store.NewCommand("config.put", applyPut)

func applyPut(tx *store.Tx, w write) (bool, error) {
	if !w.applies(tx.Snapshot) {
		return false, nil
	}
	if w.Entry.Kind == ServiceIntentions {
		keepLegacy(tx.Snapshot, w.Entry)
	}
	return true, save(tx, w.Entry)
}

var remove = store.NewCommand("config.delete", func(tx *store.Tx, w write) (bool, error) {
	if !w.applies(tx.Snapshot) {
		return false, nil
	}
	entries.Delete(tx, store.Key(string(w.Entry.Kind), w.Entry.Name))
	return true, nil
})
