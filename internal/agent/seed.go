package agent

import (
	"errors"
	"fmt"
	"path/filepath"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/ops/snapshot"
)

// seed carries out -restore, before anything else is written to the data directory.
func (a *Agent) seed(c *config.Config) error {
	if c.Snapshots.RestoreFile == "" {
		return nil
	}
	path, err := filepath.Abs(c.Snapshots.RestoreFile)
	if err != nil {
		return err
	}
	// The file is not read again, so it and the identity may have been removed.
	if cluster.SeedSource(c.DataDir) == path {
		a.logger.Warn("the snapshot is not restored again, since this server has already started from it: remove -restore, "+
			"or an emptied data directory would start a second cluster", "file", path)
		return nil
	}
	if err := a.seedFrom(path, c); errors.Is(err, snapshot.ErrNeedsIdentity) {
		return fmt.Errorf("start from %s: %w: name the file of its private key with -restore-identity", path, err)
	} else if err != nil {
		return fmt.Errorf("start from %s: %w", path, err)
	}
	return nil
}

func (a *Agent) seedFrom(path string, c *config.Config) error {
	if err := cluster.CheckUnused(c.DataDir); err != nil {
		return err
	}
	meta, state, err := snapshot.ReadFile(path, c.Snapshots.RestoreIdentityFile)
	if err != nil {
		return err
	}
	if c.Snapshots.RestoreIdentityFile != "" && !meta.Encrypted {
		a.logger.Warn("-restore-identity is ignored: the snapshot is not encrypted")
	}
	if err := makeDataDir(c); err != nil {
		return err
	}
	if err := cluster.Seed(c.DataDir, state, path); err != nil {
		return err
	}
	a.logger.Info("starting a cluster of one from a snapshot", "file", path, "id", meta.ID, "index", meta.Index)
	return nil
}
