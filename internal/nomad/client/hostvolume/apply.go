package hostvolume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"muster/internal/nomad/nodeapi"
)

// systemPaths give away the agent's files, or are where agents' tokens and keys are usually kept.
var systemPaths = []string{"/proc", "/etc/consul.d", "/etc/muster.d", "/etc/nomad.d", "/etc/vault.d"}

// A result is where a volume is, and its size. Plugins print it.
type result struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

// apply carries out a volume's order or, if it has none, restores it.
func (m *Manager) apply(ctx context.Context, v nodeapi.HostVolume) (made result, err error) {
	if id, err := uuid.Parse(v.ID); err != nil || id.String() != v.ID { // it becomes part of a path
		return made, fmt.Errorf("%.64q is not a volume's ID", v.ID)
	}
	if v.Delete {
		return made, m.delete(ctx, v)
	}
	switch v.PluginID {
	case "":
		made = result{v.RegisteredPath, v.RegisteredBytes}
	case nodeapi.MkdirPlugin:
		made, err = m.mkdir(v)
	default:
		made, err = m.createWithPlugin(ctx, v)
	}
	if err != nil {
		return result{}, err
	}
	if made.Path, err = filepath.EvalSymlinks(made.Path); err != nil {
		return result{}, err
	}
	if v.PluginID == "" && v.Order == 0 && made.Path != v.Path {
		return result{}, fmt.Errorf("%s now leads to %s, and not to %s: register it again if that is right", v.RegisteredPath, made.Path, v.Path)
	}
	return made, m.Verify(Location{made.Path, v.PluginID != ""})
}

func (m *Manager) delete(ctx context.Context, v nodeapi.HostVolume) error {
	switch {
	case m.config.InUse(v.ID): // the servers count a lost allocation as ended before its node has stopped it
		return errors.New("an allocation that uses it is still stopping")
	case v.PluginID == nodeapi.MkdirPlugin:
		return m.rmdir(v)
	}
	_, err := m.runPlugin(ctx, "delete", v, "DHV_CREATED_PATH="+v.Path)
	return err
}

// Verify refuses a volume's real path if it is gone, has become a symbolic link, or would show a task the
// agent's own files. Only a volume that a plugin has created may lie in the directory for volumes.
func (m *Manager) Verify(at Location) error {
	path := at.Path
	if now, err := filepath.EvalSymlinks(path); err != nil {
		return err
	} else if now != path {
		return fmt.Errorf("%s has been replaced by a link to %s", path, now)
	}
	program, _ := os.Executable() // if it is unknown, the empty name is skipped
	own := fmt.Errorf("%s is, holds or lies among the agent's own files, which no task may see", path)
	volumes := realPath(m.config.VolumesDir)
	inVolumes := at.Created && path != volumes && holds(volumes, path)
	for _, name := range slices.Concat(m.config.Private, systemPaths, []string{m.config.PluginDir, program}) {
		if name = realPath(name); holds(name, path) || holds(path, name) {
			return own
		}
	}
	for _, name := range slices.Concat(m.config.Hidden, []string{volumes}) {
		if name = realPath(name); holds(path, name) || holds(name, path) && !inVolumes {
			return own
		}
	}
	return nil
}

// realPath resolves the links in as much of an absolute path as is there.
func realPath(name string) string {
	resolved, err := filepath.EvalSymlinks(name)
	switch parent := filepath.Dir(name); {
	case name == "" || err != nil && parent == name:
		return name
	case err != nil:
		return filepath.Join(realPath(parent), filepath.Base(name))
	}
	return resolved
}

// holds reports whether name is dir, or lies in it.
func holds(dir, name string) bool {
	const separator = string(filepath.Separator)
	return dir != "" && name != "" && strings.HasPrefix(name+separator, strings.TrimSuffix(dir, separator)+separator)
}
