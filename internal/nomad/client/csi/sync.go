package csi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
)

const (
	// watchTimeout is longer than a server holds a query by default.
	watchTimeout = 6 * time.Minute
	maxAtOnce    = 8 // claims that Run works on
	// lockWait is how long Run waits for a claim that a hook is working on.
	lockWait = time.Second
)

// Run keeps the node's mounts and claims in line with its allocations and their volumes, until ctx ends. It is idle on a node that never had a plugin.
func (m *Manager) Run(ctx context.Context) {
	select {
	case <-m.used:
	case <-ctx.Done():
		return
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { m.watchClaims(ctx) })
	backoff := wait.NewBackoff(time.Second, 30*time.Second)
	var logged string
	for ctx.Err() == nil {
		changed := m.changed.Next()
		var retry <-chan time.Time
		if err := m.sync(ctx); err == nil || ctx.Err() != nil {
			backoff.Reset()
			logged = ""
		} else {
			retry = time.After(backoff.Next())
			if err.Error() != logged {
				logged = err.Error()
				m.config.Logger.Warn("a CSI volume needs another try", "error", err)
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (m *Manager) watchClaims(ctx context.Context) {
	fetch := func(ctx context.Context, after uint64) (uint64, error) {
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		claims, index, err := nodeapi.WatchCSIClaims(ctx, m.config.Servers, after)
		if err != nil {
			return 0, err
		}
		if claims.ReportMounts { // the list is not whole until then
			return 0, m.reportMounts(ctx)
		}
		held := map[nodeapi.CSIClaimRef]nodeapi.CSIHeldClaim{}
		for _, c := range claims.Held {
			held[c.CSIClaimRef] = c
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.held == nil || !maps.Equal(held, m.held) { // a fault that this node has reported is no reason to try again
			m.held = held
			m.changed.Fire()
		}
		return index, nil
	}
	_ = link.Follow(ctx, link.Query[uint64]{Fetch: fetch, Retry: wait.NewBackoff(100*time.Millisecond, 5*time.Second)}) // it ends only with ctx
}

// reportMounts tells servers that have restored a snapshot what the node has mounted.
func (m *Manager) reportMounts(ctx context.Context) error {
	all := []nodeapi.CSIMount{}
	m.update(func() {
		m.held = nil
		for _, v := range m.mounts {
			all = append(all, v.CSIMount)
		}
	})
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	return nodeapi.ReportCSIMounts(ctx, m.config.Servers, all)
}

func (m *Manager) isLive(allocID string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live[allocID]
}

// outOfLine returns the claims of allocations that have ended, and the mounts that the servers lack or have grown.
func (m *Manager) outOfLine() (refs []nodeapi.CSIClaimRef) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, v := range m.mounts {
		c, held := m.held[ref]
		if !m.live[ref.AllocID] || v.Published && m.held != nil && (!held || c.ExpandTo > v.Expanded) {
			refs = append(refs, ref)
		}
	}
	for ref := range m.held {
		if _, mounted := m.mounts[ref]; !mounted && !m.live[ref.AllocID] {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (m *Manager) sync(ctx context.Context) error {
	refs := m.outOfLine()
	failures := make([]error, len(refs))
	var work errgroup.Group
	work.SetLimit(maxAtOnce)
	for i, ref := range refs {
		work.Go(func() error {
			if err := m.syncOne(ctx, ref); err != nil {
				failures[i] = fmt.Errorf("volume %q of allocation %.8s: %w", ref.Name, ref.AllocID, err)
			}
			return nil
		})
	}
	return errors.Join(append(failures, work.Wait())...)
}

func (m *Manager) syncOne(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	soon, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	unlock, err := m.claims.Lock(soon, ref)
	if err != nil {
		return errors.New("it is being mounted or unmounted")
	}
	defer unlock()
	if m.isLive(ref.AllocID) {
		return m.refresh(ctx, ref)
	}
	return m.release(ctx, ref)
}
