package csi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

const (
	maxCallsPerPlugin = 32 // attachments and detachments at once
	firstRetry        = 250 * time.Millisecond
	lastRetry         = 10 * time.Second
)

// unsettled finds the claims that wait for a controller, by CSIStorage.Key.
var unsettled = store.NewIndex(claims, func(c *claim) []string {
	if c.State == attached {
		return nil
	}
	return []string{c.Storage.Key()}
})

// An outcome is what a controller made of a claim that was in some state.
type outcome struct {
	nodeapi.CSIClaimRef
	From           claimState
	PublishContext map[string]string `cbor:",omitempty"`
	Fault          string            `cbor:",omitempty"`
}

var settle = store.NewCommand("csi-settle", func(tx *store.Tx, o outcome) (struct{}, error) {
	c := claims.Get(tx.Snapshot, claimKey(o.CSIClaimRef))
	if c == nil || c.State != o.From {
		return struct{}{}, nil
	}
	next := *c
	next.Fault = o.Fault
	switch {
	case o.Fault != "":
		claims.Put(tx, &next)
	case c.State == detaching:
		claims.Delete(tx, claimKey(c.CSIClaimRef))
	default:
		next.State = attached
		next.PublishContext = o.PublishContext
		next.Since = tx.Now.UnixNano()
		claims.Put(tx, &next)
	}
	return struct{}{}, nil
}).Since(store.Level2)

// An attacher has controllers attach and detach volumes, during one leadership. Each storage with
// unsettled claims has one worker, so its calls are made one after another, and a slow one delays no other.
type attacher struct {
	*Service
	work sync.WaitGroup

	mu      sync.Mutex
	working map[string]bool                // by CSIStorage.Key
	calls   map[string]*semaphore.Weighted // by plugin
}

// AttachLeaderTask settles the claims that wait for a controller.
func (svc *Service) AttachLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "CSI attachments", Run: func(ctx context.Context) error {
		a := &attacher{Service: svc, working: map[string]bool{}, calls: map[string]*semaphore.Weighted{}}
		defer a.work.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return svc.server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			a.startWorkers(ctx, s)
			return time.Time{}, nil
		}, claims.Topic())
	}}
}

func (a *attacher) startWorkers(ctx context.Context, s *store.Snapshot) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for c := range unsettled.Scan(s, "") {
		key := c.Storage.Key()
		if a.working[key] {
			continue
		}
		a.working[key] = true
		if a.calls[c.Storage.PluginID] == nil {
			a.calls[c.Storage.PluginID] = semaphore.NewWeighted(maxCallsPerPlugin)
		}
		calls := a.calls[c.Storage.PluginID]
		a.work.Go(func() { a.settleAll(ctx, key, calls) })
	}
}

// pending returns a storage's unsettled claims. If there are none, its worker must end.
func (a *attacher) pending(key string) []*claim {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := slices.Collect(unsettled.Find(a.server.Store().Snapshot(), key))
	if len(all) == 0 {
		delete(a.working, key)
	}
	return all
}

func (a *attacher) settleAll(ctx context.Context, key string, calls *semaphore.Weighted) {
	backoff := wait.NewBackoff(firstRetry, lastRetry).WithJitter()
	for all := a.pending(key); len(all) > 0; all = a.pending(key) {
		if calls.Acquire(ctx, 1) != nil {
			return
		}
		var failures error
		for _, c := range all {
			failures = errors.Join(failures, a.settleOne(ctx, c.CSIClaimRef))
		}
		calls.Release(1)
		if failures != nil && !backoff.Sleep(ctx) {
			return
		}
	}
}

// settleOne makes the call that a claim now needs, and stores the outcome.
func (a *attacher) settleOne(ctx context.Context, ref nodeapi.CSIClaimRef) error {
	s := a.server.Store().Snapshot()
	c := claims.Get(s, claimKey(ref))
	if c == nil || c.State == attached {
		return nil
	}
	o := outcome{CSIClaimRef: ref, From: c.State}
	var failure error
	if c.State == attaching {
		o.PublishContext, failure = a.attach(ctx, s, c)
	} else {
		failure = a.detach(ctx, s, c)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failure != nil {
		o.Fault = failure.Error()
		if o.Fault == c.Fault {
			return failure
		}
		a.logger.Warn("a CSI controller failed", "namespace", c.Volume.Namespace, "volume", c.Volume.ID, "node", c.NodeName, "state", c.State, "error", failure)
	}
	_, err := settle.Run(ctx, a.server, o)
	return errors.Join(failure, err)
}

func (a *attacher) attach(ctx context.Context, s *store.Snapshot, c *claim) (publishContext map[string]string, err error) {
	err = a.controllers.call(ctx, c.Storage.PluginID, func(u usable) (err error) {
		publishContext, err = u.Attach(ctx, c.grant(s), c.ExternalNodeID, u.SupportsReadOnlyAttach)
		return err
	})
	if size := sizeOf(publishContext); size > maxMapBytes {
		return nil, fmt.Errorf("the plugin's publish context takes %d bytes, and the limit is %d", size, maxMapBytes)
	}
	return publishContext, err
}

// detach leaves the volume attached for any other allocation of the node that has it.
func (a *attacher) detach(ctx context.Context, s *store.Snapshot, c *claim) error {
	if c.ExternalNodeID == "" { // nothing can be attached to such a node, and a controller would detach the volume from all
		return nil
	}
	if slices.ContainsFunc(c.siblings(s), func(other *claim) bool { return other.State == attached && other.Attaches }) {
		return nil
	}
	return a.controllers.call(ctx, c.Storage.PluginID, func(u usable) error {
		return u.Detach(ctx, c.Storage.ExternalID, c.ExternalNodeID, reveal(c.volume(s).Secrets))
	})
}
