// Package entry holds config entries: the mesh's central settings, routes, gateways and intentions.
//
// Each kind of entry has a file, such as kind_mesh.go, that registers a kindSpec. The parser, the
// commands and the routes work from that. A new kind is such a file, and a field of Entry to store its body in.
package entry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"muster/internal/mesh/chain"
	"muster/internal/mesh/jwt"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

// Header is what every entry has.
type Header struct {
	Kind Kind
	Name string
	Meta map[string]string `json:",omitempty"`
	store.Stamp
}

// An Entry is a config entry as it is stored. Of the bodies, only that of its Kind is set.
type Entry struct {
	Header
	Service    *ServiceSettings `cbor:",omitempty"`
	Proxy      *ProxySettings   `cbor:",omitempty"`
	Mesh       *MeshSettings    `cbor:",omitempty"`
	Intentions *Intentions      `cbor:",omitempty"`

	Router      *chain.Router   `cbor:",omitempty" level:"2"`
	Splitter    *chain.Splitter `cbor:",omitempty" level:"2"`
	Resolver    *chain.Resolver `cbor:",omitempty" level:"2"`
	JWTProvider *jwt.Provider   `cbor:",omitempty" level:"2"`
	Ingress     *Ingress        `cbor:",omitempty" level:"2"`
	Terminating *Terminating    `cbor:",omitempty" level:"2"`
	APIGateway  *Gateway        `cbor:",omitempty" level:"2"`
	HTTPRoute   *HTTPRules      `cbor:",omitempty" level:"2"`
	TCPRoute    *TCPRules       `cbor:",omitempty" level:"2"`
	KeyPair     *KeyPair        `cbor:",omitempty" level:"2"`
	KeyFiles    *KeyFiles       `cbor:",omitempty" level:"2"`

	status *Status // only in the copy that a reader gets
}

// MarshalJSON implements json.Marshaler. It writes the entry's document.
func (e *Entry) MarshalJSON() ([]byte, error) {
	spec, known := kinds[e.Kind]
	if !known {
		return nil, fmt.Errorf("unknown config entry kind %.64q", e.Kind)
	}
	return json.Marshal(spec.document.of(e))
}

var entries = store.NewTable("config-entries", func(e *Entry) string { return store.Key(string(e.Kind), e.Name) })

func init() {
	store.ReadBy[Entry](store.Clients) // client agents merge the settings into those of their proxies, and enforce the intentions
	replica.Share(entries, 3, replica.Whole)
	entries.OnChange("20-topics", func(tx *store.Tx, before, after *Entry) {
		e := cmp.Or(after, before)
		tx.Touch(e.Kind.topicName())
		tx.Touch(e.Kind.topicName(strings.ToLower(e.Name)))
	})
}
