package csi

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"

	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/nodeapi"
)

// A mount is the record of one claim's volume on this node. It is written before the plugin is
// first called, so that any later agent can unmount the volume. It holds no secret.
type mount struct {
	nodeapi.CSIMount
	VolumeID string
	// Paths are relative to the plugin's VolumesDir.
	csiplugin.Paths
	Boot string // the machine's boot ID when the plugin was last called

	Published  bool  // the plugin has mounted it
	MountPoint bool  // the target was then a mount point
	Expanded   int64 // the size to which its file system has been grown
	Unmounted  bool  // it is gone, and the servers have yet to take its release
}

// shortName returns a file name that stands for some texts.
func shortName(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func newMount(ref nodeapi.CSIClaimRef, g nodeapi.CSIGrant, node *api.CSINodeInfo) mount {
	v := mount{VolumeID: g.VolumeID}
	v.CSIMount = nodeapi.CSIMount{CSIClaimRef: ref, PluginID: g.PluginID, ExternalID: g.ExternalID, ExternalNodeID: node.ID, Usage: g.Usage}
	v.Target = path.Join("per-alloc", shortName(ref.AllocID, ref.Name), "mount")
	if node.RequiresNodeStageVolume {
		v.Staging = path.Join("staging", shortName(g.ExternalID, string(g.Usage.AccessMode), string(g.Usage.AttachmentMode)))
	}
	return v
}

// stagingKey is the same for the mounts whose plugin calls must not overlap.
func (v mount) stagingKey() string { return v.PluginID + "/" + v.ExternalID }

// pathsIn returns the mount's paths for one who has the plugin's VolumesDir at dir.
func (v mount) pathsIn(dir string) csiplugin.Paths {
	at := csiplugin.Paths{Target: path.Join(dir, v.Target)}
	if v.Staging != "" {
		at.Staging = path.Join(dir, v.Staging)
	}
	return at
}

func (m *Manager) hostPaths(v mount) csiplugin.Paths { return v.pathsIn(m.VolumesDir(v.PluginID)) }

// isMountPoint reads only the table of mounts, since a look at a volume whose server is away may never return.
func isMountPoint(name string) (bool, error) {
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(name))
	return len(found) > 0, err
}

func (m *Manager) recordsDir() string { return filepath.Join(m.config.Dir, "mounts") }

func (m *Manager) recordPath(ref nodeapi.CSIClaimRef) string {
	return filepath.Join(m.recordsDir(), shortName(ref.AllocID, ref.Name)+".json")
}

func (m *Manager) readRecords() error {
	entries, err := os.ReadDir(m.recordsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" { // a write that was cut short
			continue
		}
		name := filepath.Join(m.recordsDir(), entry.Name())
		text, err := os.ReadFile(name)
		var v mount
		if err == nil {
			err = json.Unmarshal(text, &v)
		}
		if err != nil {
			return fmt.Errorf("read the record of a CSI volume, %s: %w", name, err)
		}
		m.mounts[v.CSIClaimRef] = v
	}
	return err
}

// record returns the mount of a claim, if it has one.
func (m *Manager) record(ref nodeapi.CSIClaimRef) (mount, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v, found := m.mounts[ref]
	return v, found
}

// markUnmounted cannot fail, so that a full disk delays no release. A later agent would only unmount the volume again.
func (m *Manager) markUnmounted(v mount) {
	v.Published = false
	v.Unmounted = true
	_ = m.save(v)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mounts[v.CSIClaimRef] = v
}

// save needs the claim's lock, like markUnmounted and forget.
func (m *Manager) save(v mount) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(m.recordsDir(), 0o700); err != nil {
		return err
	}
	if err := maybe.WriteFile(m.recordPath(v.CSIClaimRef), text, 0o600); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mounts[v.CSIClaimRef] = v
	return nil
}

func (m *Manager) forget(ref nodeapi.CSIClaimRef) error {
	if err := os.Remove(m.recordPath(ref)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.mounts, ref)
	delete(m.held, ref)
	return nil
}
