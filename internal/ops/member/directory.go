package member

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"sync"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/cluster"
)

// Digest returns the hash of an agent's node secret. The agent publishes it in its Profile, so that servers can check the secret in its requests.
func Digest(secret acl.Secret) string {
	sum := sha256.Sum256([]byte(secret))
	return base64.RawStdEncoding.EncodeToString(sum[:])
}

// A Directory answers questions about one datacenter's members. It reads the
// pool once per change of membership.
type Directory struct {
	pool       *cluster.Pool
	datacenter string

	mu       sync.Mutex
	outdated <-chan struct{}
	digests  map[string]string // by node name
	servers  map[string]bool   // the servers' names and node IDs
	usable   []string          // the servers' cluster ports
}

// NewDirectory returns the directory of pool.
func NewDirectory(pool *cluster.Pool, datacenter string) *Directory {
	d := &Directory{pool: pool, datacenter: datacenter}
	d.read()
	return d
}

func (d *Directory) read() {
	d.outdated = d.pool.Changed()
	d.digests = map[string]string{}
	d.servers = map[string]bool{}
	d.usable = nil
	for _, m := range d.pool.Members() {
		profile := ProfileOf(m)
		if profile.Datacenter != d.datacenter {
			continue
		}
		// A member that has left keeps its digest, because it still passes requests on while it drains.
		d.digests[m.Name] = profile.SecretDigest
		if !profile.Server || m.Status == serf.StatusLeft {
			continue
		}
		d.servers[m.Name] = true
		d.servers[profile.NodeID] = true
		// A server that gossip marks as failed is kept, because it may be back before gossip notices.
		d.usable = append(d.usable, ClusterAddress(m))
	}
}

// lock takes d.mu, and reads the pool again if its membership has changed.
func (d *Directory) lock() {
	d.mu.Lock()
	select {
	case <-d.outdated:
		d.read()
	default:
	}
}

// Servers returns the servers' cluster ports. The caller must not modify the slice.
func (d *Directory) Servers() []string {
	d.lock()
	defer d.mu.Unlock()
	return d.usable
}

// IsServer reports whether a server has that name or node ID.
func (d *Directory) IsServer(name string) bool {
	d.lock()
	defer d.mu.Unlock()
	return d.servers[name]
}

// Verify reports whether secret is that of the member with that name.
func (d *Directory) Verify(name string, secret acl.Secret) bool {
	d.lock()
	defer d.mu.Unlock()
	return secret != "" && subtle.ConstantTimeCompare([]byte(Digest(secret)), []byte(d.digests[name])) == 1
}
