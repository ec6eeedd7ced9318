package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2/maybe"
	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"muster/internal/auth/enrol"
	"muster/internal/config"
)

const nodeIDFile = "node-id"

// openDataDir creates the data directory and returns the node's ID: the one that it joined
// with or the configured one, else the one from an earlier run, else a new one.
func openDataDir(c *config.Config, credentials *enrol.Credentials, logger hclog.Logger) (nodeID string, err error) {
	if c.DataDir != "" {
		if err := makeDataDir(c); err != nil {
			return "", err
		}
	}
	switch {
	case credentials != nil:
		nodeID = credentials.Identity().NodeID
		// The file is only for operators, who need the ID for peers.json, so a full disk does not stop the agent.
		if err := maybe.WriteFile(filepath.Join(c.DataDir, nodeIDFile), []byte(nodeID), 0o600); err != nil {
			logger.Warn("could not write the node's ID", "error", err)
		}
		return nodeID, nil
	case c.NodeID != "":
		return c.NodeID, nil
	case c.DataDir == "":
		return newNodeID(c, logger), nil
	}
	return keptUUID(filepath.Join(c.DataDir, nodeIDFile), func() string { return newNodeID(c, logger) })
}

func makeDataDir(c *config.Config) error {
	if c.Scheduler != nil && c.Scheduler.Client.Enabled && c.Scheduler.Client.AllocDir != "" {
		// This comes first, since a parent that the two directories share must let tasks through.
		if err := makeTraversable(c.Scheduler.Client.AllocDir); err != nil {
			return fmt.Errorf("client.alloc_dir: %w", err)
		}
	}
	if err := os.MkdirAll(c.DataDir, 0o700); err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	if err := os.WriteFile(filepath.Join(c.DataDir, ownMark), nil, 0o600); err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	return nil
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

func newNodeID(c *config.Config, logger hclog.Logger) string {
	if !c.DisableHostNodeID {
		if machine, _ := os.ReadFile("/etc/machine-id"); len(bytes.TrimSpace(machine)) > 0 {
			return uuid.NewSHA1(uuid.NameSpaceOID, machine).String()
		}
		logger.Warn("this host has no /etc/machine-id, so its node ID is random")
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
	a.onClose(func() error { return os.Remove(c.PidFile) })
	return nil
}
