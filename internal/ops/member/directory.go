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

// Digest is what an agent publishes, in its Profile, of the secret that shows a request to be its own.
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
	servers  map[string]bool   // their names and their node IDs
	usable   []string
}

// NewDirectory returns the directory of pool.
func NewDirectory(pool *cluster.Pool, datacenter string) *Directory {
	d := &Directory{pool: pool, datacenter: datacenter}
	d.read()
	return d
}

func (d *Directory) read() {
	d.outdated, d.digests, d.servers, d.usable = d.pool.Changed(), map[string]string{}, map[string]bool{}, nil
	for _, m := range d.pool.Members() {
		profile := ProfileOf(m)
		if profile.Datacenter != d.datacenter {
			continue
		}
		// One that has left keeps its digest: it still passes requests on while it drains.
		d.digests[m.Name] = profile.SecretDigest
		if !profile.Server || m.Status == serf.StatusLeft {
			continue
		}
		d.servers[m.Name], d.servers[profile.NodeID] = true, true
		// One that gossip has failed stays: it may be back before gossip notices.
		d.usable = append(d.usable, ClusterAddress(m))
	}
}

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
