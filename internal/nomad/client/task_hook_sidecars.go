package client

import (
	"context"
	"fmt"
	"time"

	"muster/internal/nomad/jobspec"
)

const (
	// sidecarQuietWait is how long a task waits for its sidecars before an event says so.
	sidecarQuietWait = 3 * time.Second
	// maxSidecarWait is how long it waits in all. A proxy cannot listen before it has a certificate, which may need the servers.
	maxSidecarWait = 30 * time.Second
)

// A sidecarsHook delays a task until its group's sidecar proxies listen. Otherwise the task
// could pass its checks, and so get requests, while connections to its upstreams are refused.
type sidecarsHook struct {
	noopHook
	task *taskRunner
}

func (h *sidecarsHook) prestart(ctx context.Context, scope *hookScope) error {
	a := h.task.alloc
	if h.task.isPrestart() || h.task.isPoststop() {
		return nil
	}
	allListen := func() bool { return !a.anyTask((*taskRunner).isSidecarNotListening) }
	a.pause(ctx, sidecarQuietWait, nil, allListen)
	if ctx.Err() == nil && !a.holds(allListen) {
		scope.waiting(fmt.Sprintf("Waiting for up to %s until the sidecar proxy listens", maxSidecarWait))
		a.pause(ctx, maxSidecarWait-sidecarQuietWait, nil, allListen)
	}
	return ctx.Err()
}

// isSidecarNotListening needs the allocation's lock.
func (t *taskRunner) isSidecarNotListening() bool {
	isSidecarProxy := t.driver == jobspec.ProxyDriver && t.sidecar
	return isSidecarProxy && t.alive() && (!t.running() || !t.listening)
}
