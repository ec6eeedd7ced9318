package client

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

const (
	cutOffPoll = 250 * time.Millisecond
	// cutOffGrace is how long a new agent has to reach the servers, before it acts on a deadline from the journal.
	cutOffGrace = 2 * time.Second
	// stoppedAlone is the reason that the servers are given for an allocation that stop_on_client_after has stopped.
	stoppedAlone = "alloc is lost since its node stopped it after stop_on_client_after"
)

// A disconnectHook stops the allocation once the node has been cut off from the servers for its group's stop_on_client_after.
type disconnectHook struct {
	noopHook
	alloc    *allocRunner
	watching bool // the allocation's lock guards it
}

// limit returns how long the allocation may run without the servers, or 0 if nothing is to stop it. It needs the allocation's lock.
func (h *disconnectHook) limit() time.Duration {
	if h.alloc.leaving() {
		return 0
	}
	return jobspec.DisconnectOf(h.alloc.group()).StopOnClientAfter
}

func (h *disconnectHook) update() {
	if !h.watching && h.limit() > 0 {
		h.watching = true
		h.alloc.client.spawn(h.watch)
	}
}

func (h *disconnectHook) watch(ctx context.Context) {
	a := h.alloc
	began := time.Now()
	for ctx.Err() == nil {
		var limit time.Duration
		var overdue bool
		a.locked(func() {
			limit = h.limit()
			h.watching = limit > 0
			h.recordHeartbeat()
			overdue = time.Since(a.AliveUntil) > limit
		})
		if limit == 0 {
			return
		}
		if overdue && time.Since(began) > cutOffGrace {
			h.stop(limit)
		}
		a.pause(ctx, cutOffPoll, nil, a.leaving)
	}
}

// recordHeartbeat keeps the end of the last heartbeat's TTL in the journal, for the next agent. It needs the allocation's lock.
func (h *disconnectHook) recordHeartbeat() {
	a := h.alloc
	if until := a.client.node.session.AliveUntil(); !until.IsZero() && !until.Equal(a.AliveUntil) {
		a.AliveUntil = until
		a.client.saves.mark(a)
	}
}

func (h *disconnectHook) stop(limit time.Duration) {
	a := h.alloc
	a.client.logger.Warn("the servers have been out of reach for an allocation's stop_on_client_after, so it is stopped", "alloc", a.id, "after", limit)
	a.update(func() {
		a.recordStopOrder()
		a.CutOff = a.StopOrdered
		a.recordOnLiving(event(cutOffEvent, fmt.Sprintf("Stopping: the servers have been out of reach for %v", limit)))
	})
}

// noteReconnection gives the tasks an event if a new assignment says that the servers had lost touch with them. It needs a.mu.
func (a *allocRunner) noteReconnection(next *nodeapi.Assignment) {
	if next.ClientStatus == api.AllocClientStatusUnknown && a.assignment.ClientStatus != api.AllocClientStatusUnknown {
		a.recordOnLiving(event(api.TaskClientReconnected, "Client reconnected"))
	}
}

// recordOnLiving adds an event to each task that is not dead. It needs a.mu.
func (a *allocRunner) recordOnLiving(e api.TaskEvent) {
	for _, t := range a.tasks {
		if t.alive() {
			t.record(e)
		}
	}
}
