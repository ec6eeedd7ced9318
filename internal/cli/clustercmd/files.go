package clustercmd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/lib/syncdir"
)

// changes are the files that a command has written, and removes again if it fails.
type changes struct{ undo []func() }

func (c *changes) revert() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
}

// makeDir is os.MkdirAll whatever the umask. A directory that is there keeps its mode.
func (c *changes) makeDir(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.makeDir(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil {
		return err
	}
	c.undo = append(c.undo, func() { _ = os.Remove(dir) })
	return errors.Join(os.Chmod(dir, mode), syncdir.Sync(filepath.Dir(dir)))
}

func (c *changes) create(path string, content []byte, mode fs.FileMode) error {
	if err := command.CreateFile(path, content, mode); err != nil {
		return err
	}
	c.undo = append(c.undo, func() { _ = os.Remove(path) })
	return errors.Join(os.Chmod(path, mode), syncdir.Sync(filepath.Dir(path)))
}

// write writes a machine's identity and configuration. The caller calls commit once nothing more can fail.
func (c *changes) write(p *place, m machine, id enrol.Identity) (commit func(), err error) {
	// Tasks of other users pass through the data directory to their own.
	if err := c.makeDir(p.dataDir, 0o711); err != nil {
		return nil, err
	}
	if runsTasks := m.Scheduler && !m.Server; p.dir == defaultDir && !runsTasks { // the package's unit will start the agent, as its user
		undo, err := giveToServiceUser(p.dataDir)
		if err != nil {
			return nil, err
		}
		c.undo = append(c.undo, undo)
	}
	own := filepath.Join(p.dataDir, enrol.Dir)
	if err := c.makeDir(own, 0o755); err != nil {
		return nil, err
	}
	if err := c.create(filepath.Join(p.dataDir, enrol.IdentityFile), id.Encode(), 0o600); err != nil {
		return nil, err
	}
	if err := c.create(filepath.Join(p.dataDir, enrol.CAFile), id.Bundle.Authority.PEM(), 0o644); err != nil {
		return nil, err
	}
	if err := inheritOwner(own); err != nil {
		return nil, err
	}
	if err := c.makeDir(p.dir, 0o755); err != nil {
		return nil, err
	}
	commit = func() {}
	if isPackagedConfig(p.configPath()) {
		aside := p.configPath() + ".packaged"
		if err := os.Rename(p.configPath(), aside); err != nil {
			return nil, err
		}
		c.undo = append(c.undo, func() { _ = os.Rename(aside, p.configPath()) })
		commit = func() { _ = os.Remove(aside) }
	}
	return commit, c.create(p.configPath(), m.config(), 0o640)
}
