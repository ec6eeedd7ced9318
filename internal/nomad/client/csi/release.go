package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"muster/internal/nomad/nodeapi"
)

// Release unmounts the volumes of an allocation whose tasks have ended for good, and releases their claims. Run goes on with what fails.
func (m *Manager) Release(ctx context.Context, allocID string, names []string) (failures error) {
	for _, name := range names {
		ref := nodeapi.CSIClaimRef{AllocID: allocID, Name: name}
		unlock, err := m.claims.Lock(ctx, ref)
		if err != nil {
			return err
		}
		if err := m.release(ctx, ref); err != nil {
			failures = errors.Join(failures, fmt.Errorf("volume %q: %w", name, err))
		}
		unlock()
	}
	m.update(func() { delete(m.live, allocID) })
	return failures
}

// release needs the claim's lock. If the volume stays mounted, the servers are told why, and keep the claim.
func (m *Manager) release(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	release := nodeapi.CSIRelease{CSIClaimRef: ref}
	fault := m.unmount(ctx, ref)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if fault != nil {
		release.Fault = fmt.Sprintf("%.400s", fault)
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	if err := nodeapi.ReleaseCSIVolume(ctx, m.config.Servers, release); err != nil || fault != nil {
		return errors.Join(fault, err)
	}
	return m.forget(ref)
}

func (m *Manager) unmount(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	v, found := m.record(ref)
	if !found || v.Unmounted {
		return nil
	}
	unlock, err := m.staging.Lock(ctx, v.stagingKey())
	if err != nil {
		return err
	}
	defer unlock()
	if m.sharesStaging(v) {
		v.Staging = ""
	}
	fault := m.askPluginToUnmount(ctx, v)
	host := m.hostPaths(v)
	for _, name := range []string{host.Target, host.Staging} {
		if mounted, err := isMountPoint(name); mounted || err != nil {
			return cmp.Or(fault, err, fmt.Errorf("the plugin has left it mounted at %s", name))
		}
	}
	// Without its plugin a volume is known to be gone only after a restart of the machine, or on an operator's word.
	if fault != nil && v.Boot == m.config.BootID && !m.freedByOperator(ref) {
		return fault
	}
	for _, name := range []string{host.Target, filepath.Dir(host.Target), host.Staging} {
		_ = os.Remove(name) // one that is not empty stays
	}
	m.markUnmounted(v)
	return nil
}

func (m *Manager) askPluginToUnmount(ctx context.Context, v mount) error {
	p, err := m.nodePlugin(ctx, v.PluginID)
	if err != nil {
		return err
	}
	at := v.pathsIn(p.SeesVolumesAt)
	if err := p.plugin.Unpublish(ctx, v.ExternalID, at.Target); err != nil || at.Staging == "" {
		return err
	}
	return p.plugin.Unstage(ctx, v.ExternalID, at.Staging)
}

func (m *Manager) sharesStaging(v mount) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.mounts {
		if other.CSIClaimRef != v.CSIClaimRef && !other.Unmounted && other.PluginID == v.PluginID && other.Staging == v.Staging {
			return true
		}
	}
	return false
}

// freedByOperator reports whether the servers have ended a claim that this node could not release.
func (m *Manager) freedByOperator(ref nodeapi.CSIClaimRef) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, held := m.held[ref]
	return m.held != nil && !held && !m.live[ref.AllocID]
}
