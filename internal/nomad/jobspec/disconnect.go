package jobspec

import (
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// maxDisconnect bounds lost_after and stop_on_client_after, so that a deadline fits in Unix nanoseconds.
const maxDisconnect = 100 * 365 * 24 * time.Hour

// A node of feature level 1 stops an allocation that is unknown, and none when it is cut off.
func init() {
	store.NewFeature(store.Level2, "a disconnect block", func(g api.TaskGroup) bool { return g.Disconnect != nil })
}

// Disconnect is what is to become of a group's allocations while their node misses its heartbeats.
type Disconnect struct {
	LostAfter, StopOnClientAfter time.Duration // at most one is set
	Replace                      bool
	Reconcile                    api.ReconcileOption
}

var defaultDisconnect = Disconnect{Replace: true, Reconcile: api.ReconcileOptionBestScore}

// DisconnectOf returns the disconnect block of a prepared group, or the defaults.
func DisconnectOf(group *api.TaskGroup) Disconnect {
	d := group.Disconnect
	if d == nil {
		return defaultDisconnect
	}
	return Disconnect{LostAfter: value(d.LostAfter), StopOnClientAfter: value(d.StopOnClientAfter), Replace: *d.Replace, Reconcile: *d.Reconcile}
}

// fillDisconnect moves the older spellings into the disconnect block, and drops a block that holds only defaults.
// If the group has both forms it leaves the older ones, for checker.disconnect to refuse.
//
//nolint:staticcheck // old job files have these settings
func fillDisconnect(group *api.TaskGroup) {
	older := &api.DisconnectStrategy{
		LostAfter: group.MaxClientDisconnect, StopOnClientAfter: group.StopAfterClientDisconnect, Replace: new(!value(group.PreventRescheduleOnLost)),
	}
	if group.Disconnect == nil || !hasOlderDisconnect(group) {
		group.MaxClientDisconnect = nil
		group.StopAfterClientDisconnect = nil
		group.PreventRescheduleOnLost = new(false) // as Nomad stores it
	}
	if group.Disconnect == nil {
		group.Disconnect = older
	}
	d := group.Disconnect
	d.Canonicalize()
	fill(&d.LostAfter, 0)
	fill(&d.Reconcile, api.ReconcileOptionBestScore)
	if value(d.StopOnClientAfter) == 0 {
		d.StopOnClientAfter = nil
	}
	if DisconnectOf(group) == defaultDisconnect && !hasOlderDisconnect(group) {
		group.Disconnect = nil
	}
}

//nolint:staticcheck // old job files have these settings
func hasOlderDisconnect(group *api.TaskGroup) bool {
	return value(group.MaxClientDisconnect) != 0 || value(group.StopAfterClientDisconnect) != 0 || value(group.PreventRescheduleOnLost)
}

func (p checker) disconnect(job *api.Job, group *api.TaskGroup) {
	p.need(!hasOlderDisconnect(group), "disconnect",
		"takes the place of max_client_disconnect, stop_after_client_disconnect and prevent_reschedule_on_lost: use one form")
	d := DisconnectOf(group)
	at := p.in("disconnect")
	within(at, "lost_after", d.LostAfter, 0, maxDisconnect, "")
	within(at, "stop_on_client_after", d.StopOnClientAfter, 0, maxDisconnect, "")
	at.need(d.LostAfter == 0 || d.StopOnClientAfter == 0, "lost_after", "and stop_on_client_after may not both be set")
	at.need(d.StopOnClientAfter == 0 || !onEveryNode(job), "stop_on_client_after", "is not for %s jobs", *job.Type)
	at.oneOf("reconcile", d.Reconcile,
		api.ReconcileOptionBestScore, api.ReconcileOptionKeepOriginal, api.ReconcileOptionKeepReplacement, api.ReconcileOptionLongestRunning)
	if d.Reconcile != defaultDisconnect.Reconcile && d.LostAfter == 0 {
		at.in("reconcile").warn("reconcile is ignored: without lost_after, no allocation comes back to find a replacement")
	}
}
