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
	"muster/internal/config"
	"muster/internal/nomad/server/node"
)

// openClientState makes the client's directories, and gives the Nomad link its node's ID and secret.
func (a *Agent) openClientState(c *config.Config) error {
	n, client := &a.nomad, c.Scheduler.Client
	var scratch string
	if client.StateDir == "" || client.AllocDir == "" {
		var err error
		if scratch, err = os.MkdirTemp("", "muster-dev-"); err != nil {
			return err
		}
		a.closers = append(a.closers, func() error { return os.RemoveAll(scratch) })
		if err := os.Chmod(scratch, passable); err != nil {
			return err
		}
	}
	n.stateDir, n.allocDir = cmp.Or(client.StateDir, filepath.Join(scratch, "client")), cmp.Or(client.AllocDir, filepath.Join(scratch, "alloc"))
	if err := makePassable(n.allocDir); err != nil {
		return fmt.Errorf("client.alloc_dir: %w", err)
	}
	if err := os.MkdirAll(n.stateDir, 0o700); err != nil {
		return fmt.Errorf("client.state_dir: %w", err)
	}
	id, err := keptUUID(filepath.Join(n.stateDir, "client-id"), uuid.NewString)
	if err != nil {
		return err
	}
	secret, err := keptUUID(filepath.Join(n.stateDir, node.SecretFile), uuid.NewString)
	if err != nil {
		return err
	}
	n.link.NodeName, n.link.NodeSecret = id, acl.Secret(secret)
	n.heard.Trust, err = node.OpenTrust(n.stateDir, client.IntroToken, a.logger.Named("client"))
	return err
}

// passable lets a task of another user reach its own directory, and list no other.
const passable = 0o711

// makePassable is os.MkdirAll whatever the umask. A directory that is there keeps its mode.
func makePassable(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(dir, passable) // which says so if it is no directory
	}
	if err := makePassable(filepath.Dir(dir)); err != nil {
		return err
	}
	return cmp.Or(os.MkdirAll(dir, passable), os.Chmod(dir, passable))
}
