package enrol

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/store"
)

// The files of a machine, in its data directory.
const (
	Dir          = "cluster"
	IdentityFile = "cluster/identity.json"
	// CAFile holds what a caller of the HTTPS API must trust. The agent keeps it current.
	CAFile = "cluster/ca.pem"
)

const identityFormat = 1

// An Identity is the content of IdentityFile. It holds secrets.
type Identity struct {
	Format       int
	Name, NodeID string
	Server       bool
	Key          []byte // in PKCS #8
	// Certificate is in DER. Until the agent's first start it is signed by Key, and only carries that.
	Certificate []byte
	Bundle      Bundle
	// Servers are the cluster ports that the agent last knew. It needs them when it lacks the gossip key.
	Servers []string `json:",omitempty"`
	// ManagementToken is set on the first server, until the state has that server's row and this token.
	ManagementToken string `json:",omitempty"`
}

// NewIdentity makes a machine's key and node ID.
func NewIdentity(name string) (Identity, error) {
	if err := CheckName(name); err != nil {
		return Identity{}, err
	}
	key, encoded, err := newKey()
	if err != nil {
		return Identity{}, err
	}
	template := subject{name: name, datacenter: "none", address: netip.IPv6Loopback()}.template(time.Now(), 0)
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return Identity{Format: identityFormat, Name: name, NodeID: uuid.NewString(), Key: encoded, Certificate: cert}, err
}

// Found makes id the first server of a cluster, and returns the secret of its management token.
// If the server is to start from a state with a CA and a gossip key, it takes those, which the surviving agents know.
func (id *Identity) Found(datacenter string, from *store.Snapshot) (acl.Secret, error) {
	var t *Trust
	if from != nil {
		t = TrustIn(from)
	}
	if t == nil {
		ca, err := newCA(nil, time.Now())
		if err != nil {
			return "", err
		}
		t = &Trust{Datacenter: datacenter, CA: ca, GossipKeys: [][]byte{newGossipKey()}}
	} else if holder := named(from, id.Name); holder != nil && !holder.Server {
		return "", fmt.Errorf("the snapshot has a client named %q: give another -name", holder.Name)
	}
	cert, err := x509.ParseCertificate(id.Certificate)
	if err != nil {
		return "", err
	}
	id.Server = true
	id.Bundle = t.bundle(true)
	id.Bundle.ServerKeys = []KeyID{keyOf(cert)}
	id.ManagementToken = uuid.NewString()
	return acl.Secret(id.ManagementToken), nil
}

// Accept completes id with what the leader has said.
func (id *Identity) Accept(p Preview) {
	id.Server = p.Server
	id.Servers = p.ClusterPorts
	id.Bundle = Bundle{Datacenter: p.Datacenter, Authority: p.Authority, ServerKeys: p.ServerKeys}
}

// Encode returns the content of IdentityFile.
func (id Identity) Encode() []byte {
	text, _ := json.MarshalIndent(id, "", "  ") // it has no field that could fail
	return append(text, '\n')
}

func readIdentity(dataDir string) (id Identity, err error) {
	const remedy = "See docs/reference/membership.md for how to join again"
	path := filepath.Join(dataDir, IdentityFile)
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return id, fmt.Errorf("cluster.managed is set, but %s does not exist: `muster cluster init` and `join` write it. %s", path, remedy)
	case err != nil:
		return id, err
	case json.Unmarshal(text, &id) != nil: // its error can quote a secret
		return id, fmt.Errorf("%s is damaged. %s", path, remedy)
	case id.Format != identityFormat:
		return id, fmt.Errorf("%s has the format %d, and this version of Muster knows %d", path, id.Format, identityFormat)
	}
	return id, nil
}
