package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/taskapi"
	"muster/internal/nomad/nodeapi"
)

var errNoNomadServers = errors.New("no servers are known: set client.servers or client.server_join, or let them register in Consul")

// openNode prepares the scheduler's link to the servers and, if the client is enabled, its node's directories and identity.
func (a *Agent) openNode(c *config.Config) (_ *nomadParts, err error) {
	n := &nomadParts{link: &link.Link{API: wire.Nomad, NodeName: a.nodeID, NodeSecret: a.nodeSecret}}
	settings := c.Scheduler.Client
	logger := a.logger.Named("client")
	if settings.Enabled {
		n.taskAPI = taskapi.NewServer()
		if err = a.makeClientDirs(n, settings); err != nil {
			return nil, err
		}
		if n.link.NodeName, n.link.NodeSecret, err = nodeIdentity(n.stateDir); err != nil {
			return nil, err
		}
		if n.learnt.Trust, err = nodeapi.OpenTrust(n.stateDir, settings.IntroToken, logger); err != nil {
			return nil, err
		}
	}
	if a.cluster.link != nil {
		n.link.Upstream = a.cluster.link.Upstream
		return n, nil
	}
	a.nodeID = n.link.NodeName
	if n.servers, err = newServerList(settings, &n.learnt, logger); err != nil {
		return nil, err
	}
	a.essential(n.servers.keepCurrent)
	dialer := cluster.Dialer{Pins: n.learnt.Trust.Pins}
	n.link.Upstream = a.openUpstream(cluster.UpstreamConfig{Dialer: dialer, Servers: n.servers.All, NoServers: errNoNomadServers}, c)
	return n, nil
}

// makeClientDirs makes the client's directories. Those that -dev leaves unnamed are temporary.
func (a *Agent) makeClientDirs(n *nomadParts, settings client.Settings) (err error) {
	var temporary string
	if settings.StateDir == "" || settings.AllocDir == "" || settings.VolumesDir == "" {
		if temporary, err = os.MkdirTemp("", "muster-dev-"); err != nil {
			return err
		}
		a.onClose(func() error { return os.RemoveAll(temporary) })
		if err := os.Chmod(temporary, traversable); err != nil {
			return err
		}
	}
	n.stateDir = cmp.Or(settings.StateDir, filepath.Join(temporary, "client"))
	n.volumesDir = cmp.Or(settings.VolumesDir, filepath.Join(temporary, "host_volumes"))
	n.allocDir = cmp.Or(settings.AllocDir, filepath.Join(temporary, "alloc"))
	if err := makeTraversable(n.allocDir); err != nil {
		return fmt.Errorf("client.alloc_dir: %w", err)
	}
	if err := os.MkdirAll(n.stateDir, 0o700); err != nil {
		return fmt.Errorf("client.state_dir: %w", err)
	}
	return nil
}

// nodeIdentity returns the node's ID and secret, which are made at its first start.
func nodeIdentity(stateDir string) (id string, secret acl.Secret, err error) {
	id, err = keptUUID(filepath.Join(stateDir, "client-id"), uuid.NewString)
	if err != nil {
		return "", "", err
	}
	text, err := keptUUID(filepath.Join(stateDir, nodeapi.SecretFile), uuid.NewString)
	return id, acl.Secret(text), err
}

// traversable lets a task of another user reach its own directory, and list no other.
const traversable = 0o711

// makeTraversable is os.MkdirAll whatever the umask. A directory that is there keeps its mode.
func makeTraversable(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(dir, traversable) // which says so if it is no directory
	}
	if err := makeTraversable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, traversable); err != nil {
		return err
	}
	return os.Chmod(dir, traversable)
}
