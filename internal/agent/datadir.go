package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2/maybe"
	"github.com/google/uuid"

	"muster/internal/config"
)

// openDataDir creates the data directory and settles the node's ID: the
// configured one, else the one from an earlier run, else a new one.
func (a *Agent) openDataDir(c *config.Config) (err error) {
	if c.DataDir != "" {
		if c.Scheduler != nil && c.Scheduler.Client.Enabled && c.Scheduler.Client.AllocDir != "" {
			// First, since a parent that the two share must let tasks through.
			if err := makePassable(c.Scheduler.Client.AllocDir); err != nil {
				return fmt.Errorf("client.alloc_dir: %w", err)
			}
		}
		if err := cmp.Or(os.MkdirAll(c.DataDir, 0o700), os.WriteFile(filepath.Join(c.DataDir, ownMark), nil, 0o600)); err != nil {
			return fmt.Errorf("data_dir: %w", err)
		}
	}
	if a.nodeID = c.NodeID; a.nodeID != "" {
		return nil
	}
	if c.DataDir == "" {
		a.nodeID = a.newNodeID(c)
		return nil
	}
	a.nodeID, err = keptUUID(filepath.Join(c.DataDir, "node-id"), func() string { return a.newNodeID(c) })
	return err
}

// keptUUID returns the UUID in a file, which it first fills with a fresh one if there is none.
func keptUUID(path string, fresh func() string) (string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id := fresh()
		return id, maybe.WriteFile(path, []byte(id), 0o600)
	} else if err != nil {
		return "", err
	}
	id, err := uuid.ParseBytes(bytes.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf("%s does not hold a UUID: %w", path, err)
	}
	return id.String(), nil
}

func (a *Agent) newNodeID(c *config.Config) string {
	if !c.DisableHostNodeID {
		if machine, _ := os.ReadFile("/etc/machine-id"); len(bytes.TrimSpace(machine)) > 0 {
			return uuid.NewSHA1(uuid.NameSpaceOID, machine).String()
		}
		a.logger.Warn("this host has no /etc/machine-id, so its node ID is random")
	}
	return uuid.NewString()
}

func (a *Agent) writePidFile(c *config.Config) error {
	if c.PidFile == "" {
		return nil
	}
	if err := os.WriteFile(c.PidFile, fmt.Append(nil, os.Getpid()), 0o644); errors.Is(err, syscall.ENOSPC) {
		a.logger.Warn("the agent starts without its pid_file", "error", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("pid_file: %w", err)
	}
	a.closers = append(a.closers, func() error { return os.Remove(c.PidFile) })
	return nil
}
