package csi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/nodeapi"
)

const (
	// mountTimeout is how long a plugin may keep failing before the allocation fails, and is tried on another node.
	mountTimeout  = 3 * time.Minute
	serverTimeout = 30 * time.Second
)

// errNotVisible is for a plugin whose mount has not reached the node. A task would write to the node's own disk in its place.
var errNotVisible = errors.New("the plugin says that it has mounted the volume, but the node has no such mount: " +
	"its container needs privileged = true, and the agent must see the mounts of the container's engine")

// Path returns where the node has a claim's volume, if it is mounted.
func (m *Manager) Path(ref nodeapi.CSIClaimRef) (string, bool) {
	v, found := m.record(ref)
	if !found || !v.Published || v.Boot != m.config.BootID {
		return "", false
	}
	target := m.hostPaths(v).Target
	mounted, _ := isMountPoint(target)
	return target, mounted || !v.MountPoint
}

// Mount claims a volume and has its plugin mount it, unless it is mounted already. It waits for as long as
// another allocation has the volume, or the servers or the plugin are away, and tells waiting of each new reason.
func (m *Manager) Mount(ctx context.Context, ref nodeapi.CSIClaimRef, waiting func(why error)) error {
	unlock, err := m.claims.Lock(ctx, ref)
	if err != nil {
		return err
	}
	defer unlock()
	if _, mounted := m.Path(ref); mounted {
		return nil
	}
	var told string
	var failingSince time.Time
	for backoff := wait.NewBackoff(100*time.Millisecond, 2*time.Second); ; {
		err := m.tryMount(ctx, ref)
		if err == nil || ctx.Err() != nil || isPermanent(err) {
			return err
		}
		if _, byPlugin := errors.AsType[*csiplugin.Error](err); !byPlugin {
			failingSince = time.Time{}
		} else if failingSince.IsZero() {
			failingSince = time.Now()
		} else if time.Since(failingSince) > mountTimeout {
			return err
		}
		if err.Error() != told {
			told = err.Error()
			waiting(err)
		}
		if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

func isPermanent(err error) bool {
	refusal, refused := errors.AsType[*wire.Error](err)
	if refused {
		return refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusNotFound
	}
	return csiplugin.IsPermanent(err) || errors.Is(err, errNotVisible)
}

func (m *Manager) claim(ctx context.Context, ref nodeapi.CSIClaimRef) (nodeapi.CSIGrant, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	return nodeapi.ClaimCSIVolume(ctx, m.config.Servers, ref)
}

func (m *Manager) tryMount(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	grant, err := m.claim(ctx, ref)
	if err != nil {
		return err
	}
	p, err := m.nodePlugin(ctx, grant.PluginID)
	if err != nil {
		return err
	}
	v := newMount(ref, grant, p.info.NodeInfo)
	v.Boot = m.config.BootID
	unlock, err := m.staging.Lock(ctx, v.stagingKey())
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.save(v); err != nil {
		return err
	}
	host := m.hostPaths(v)
	for _, dir := range []string{host.Staging, filepath.Dir(host.Target)} { // the plugin makes the target itself
		if dir == "" {
			continue
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := p.plugin.Mount(ctx, grant, v.pathsIn(p.SeesVolumesAt)); err != nil {
		return err
	}
	if v.MountPoint, err = isMountPoint(host.Target); err != nil {
		return err
	}
	if !v.MountPoint && !m.publishedWithoutMount(p, host.Target) {
		return errNotVisible
	}
	v.Published = true
	if err := m.save(v); err != nil {
		return err
	}
	if err := m.expand(ctx, p, v, grant); err != nil { // the task can use the volume meanwhile, and Run tries again
		m.config.Logger.Warn("a CSI volume could not be expanded on this node yet", "volume", v.VolumeID, "error", err)
		m.changed.Fire()
	}
	return nil
}

// publishedWithoutMount reports whether a target that is no mount point can be trusted to be the volume.
// A plugin with the node's own file system may have made a link, and one that may mount may have made a device.
// Any other container could make the node of any device, which a task would then be allowed to use.
func (m *Manager) publishedWithoutMount(p instance, target string) bool {
	info, err := os.Lstat(target)
	return err == nil && (p.SeesVolumesAt == m.VolumesDir(p.ID) || p.MayMount && info.Mode()&os.ModeDevice != 0)
}

// expand grows a mount's file system if its volume has grown. It needs both of the mount's locks.
func (m *Manager) expand(ctx context.Context, p instance, v mount, grant nodeapi.CSIGrant) error {
	if grant.ExpandTo <= v.Expanded {
		return nil
	}
	if p.info.NodeInfo.SupportsExpand && !grant.Usage.ReadOnly {
		if err := p.plugin.ExpandMount(ctx, grant, v.pathsIn(p.SeesVolumesAt)); err != nil {
			return err
		}
	}
	v.Expanded = grant.ExpandTo
	return m.save(v)
}

// refresh claims a mounted volume again, and grows its file system. The servers lack the claim after a restore from before it.
func (m *Manager) refresh(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	v, _ := m.record(ref)
	if !v.Published || !m.isLive(ref.AllocID) {
		return nil
	}
	grant, err := m.claim(ctx, ref)
	if isPermanent(err) || err == nil && grant.ExpandTo <= v.Expanded { // a refused allocation is about to be stopped
		return nil
	} else if err != nil {
		return fmt.Errorf("claim it again: %w", err)
	}
	p, err := m.nodePlugin(ctx, v.PluginID)
	if err != nil {
		return err
	}
	unlock, err := m.staging.Lock(ctx, v.stagingKey())
	if err != nil {
		return err
	}
	defer unlock()
	return m.expand(ctx, p, v, grant)
}
