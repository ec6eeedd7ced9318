package state

import (
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

// The replacement of a lost allocation with stop_on_client_after waits until the node must have stopped the tasks.

const (
	// stopMargin covers a node's noticing its deadline, also just after a restart, and its attempt to deregister services.
	stopMargin = 5 * time.Second
	// longestStep bounds each of the waits in a stop, so that their sum cannot overflow.
	longestStep = 24 * time.Hour
)

// delayReplacement sets ReplaceAfter on an active allocation that is about to be lost, if its group calls for that.
func delayReplacement(tx *store.Tx, a *Alloc) {
	group := a.group(tx.Snapshot)
	after := jobspec.DisconnectOf(group).StopOnClientAfter
	if after == 0 {
		return
	}
	due := tx.Now.Add(after + stopTime(group) + stopMargin)
	a.ReplaceAfter = due.UnixNano()
	a.FollowupEvalID = Evaluate(tx, a.Job, api.Evaluation{
		ID: tx.NewID(store.Key(a.ID, TriggerDisconnectTimeout)), TriggeredBy: TriggerDisconnectTimeout, NodeID: a.NodeID,
		StatusDescription: "created to replace an allocation after stop_on_client_after", WaitUntil: due,
	}).ID
	refuseOpenPlans(tx, a.Job)
}

// stopTime is the longest that a node takes to stop a group's tasks: first the leader, then the others, then the sidecars.
func stopTime(group *api.TaskGroup) time.Duration {
	var delay, leader, others, sidecars time.Duration
	if group.ShutdownDelay != nil {
		delay = min(*group.ShutdownDelay, longestStep)
	}
	for _, task := range group.Tasks {
		own := min(task.ShutdownDelay, longestStep) + min(*task.KillTimeout, longestStep)
		switch {
		case task.Leader:
			leader = own
		case task.Lifecycle != nil && task.Lifecycle.Sidecar:
			sidecars = max(sidecars, own)
		default:
			others = max(others, own)
		}
	}
	return delay + leader + others + sidecars
}

// endReplacementDelay has a lost allocation replaced now, if it was waiting.
func endReplacementDelay(tx *store.Tx, a *Alloc) {
	if a.ReplaceAfter == 0 {
		return
	}
	a.ReplaceAfter = 0
	if e := Evals.Get(tx.Snapshot, a.FollowupEvalID); IsOpenEval(e) {
		due := *e
		due.WaitUntil = time.Time{}
		SaveEval(tx, due)
	}
}
