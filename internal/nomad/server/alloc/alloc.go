// Package alloc keeps allocations: the instances of a job's groups that have
// been given room on a node. It tells each node what to run, and takes its reports.
package alloc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/job"
	"muster/internal/store"
)

// An Alloc is a row. It refers to its job's version and holds no copy.
type Alloc struct {
	ID      string
	Job     job.Ref
	JobType string
	Group   string
	Index   int // its place among the group's count
	// JobCreateIndex tells the job from a purged one with the same ID, and SpecIndex finds the version.
	JobVersion, JobCreateIndex, SpecIndex uint64
	EvalID, NodeID, NodeName              string

	Load          nodeapi.Load
	Ports         []api.PortMapping `cbor:",omitempty"`
	Oversubscribe bool              `cbor:",omitempty"` // its tasks' memory_max applies
	Choice        Choice

	// What the servers want.
	Stopped         bool   `cbor:",omitempty"`
	StopReason      string `cbor:",omitempty"`
	Migrate         bool   `cbor:",omitempty"` // the scheduler is to stop it and place another
	Replace         bool   `cbor:",omitempty"` // it was stopped before its time, so its successor continues it
	Final           bool   `cbor:",omitempty"` // batch work that a drain cut short is not run again, as in Nomad
	ForceReschedule bool   `cbor:",omitempty"`
	NoShutdownDelay bool   `cbor:",omitempty"`
	// WantIndex is the last change that its node must hear of.
	WantIndex uint64

	// What its node says.
	Status      string
	Description string                    `cbor:",omitempty"`
	Tasks       map[string]*api.TaskState `cbor:",omitempty"`
	EndTime     int64                     `cbor:",omitempty"` // when the servers learnt that it had ended

	DeploymentID string  `cbor:",omitempty"`
	Canary       bool    `cbor:",omitempty"`
	Health       *Health `cbor:",omitempty"` // nil until it is decided
	// Retagging is set from a canary's promotion until its node has listed it under the main tags.
	Retagging bool `cbor:",omitempty" level:"2"`

	Previous, Next string       `cbor:",omitempty"`
	FollowupEvalID string       `cbor:",omitempty"`
	Reschedules    []Reschedule `cbor:",omitempty"`
	Preempted      []string     `cbor:",omitempty"`
	PreemptedBy    string       `cbor:",omitempty"`

	CreateTime, ModifyTime int64 // Unix nanoseconds, like EndTime
	store.Stamp
}

// Health is the verdict on an allocation that a deployment or a drain waits for.
type Health struct {
	Healthy bool
	Time    time.Time
	Index   uint64
}

// A Reschedule is one replacement after a failure, in the line that led to an allocation.
type Reschedule struct {
	api.RescheduleEvent
	Delay time.Duration
}

// A Choice is how an allocation's node was picked.
type Choice struct {
	Evaluated, Filtered, Exhausted                  int     `cbor:",omitempty"` // nodes
	Fit, Crowding, Affinity, Spread, Penalty, Score float32 `cbor:",omitempty"`
}

var (
	// Table holds the allocations by ID.
	Table = store.NewTable("allocations", func(a *Alloc) string { return a.ID })
	// ByJob finds them by job.Ref.Key.
	ByJob = store.NewIndex(Table, func(a *Alloc) []string { return []string{a.Job.Key()} })
	// ByNode finds them by their node's ID.
	ByNode = store.NewIndex(Table, func(a *Alloc) []string { return []string{a.NodeID} })
)

// Prefixes of the topics of one node's allocations: every change, and those that the node must hear of.
const (
	onNodeTopic  = "allocations-on/"
	forNodeTopic = "allocations-for/"
)

// Name is the allocation's name: shop.web[0].
func (a *Alloc) Name() string { return fmt.Sprintf("%s.%s[%d]", a.Job.ID, a.Group, a.Index) }

// Ended reports whether its tasks are over, or given up for lost.
func (a *Alloc) Ended() bool { return ended(a.Status) }

func ended(status string) bool {
	return status == api.AllocClientStatusComplete || status == api.AllocClientStatusFailed || status == api.AllocClientStatusLost
}

// Active reports whether it is meant to run and has not ended, and so holds room. A nil Alloc is not active.
func (a *Alloc) Active() bool { return a != nil && !a.Stopped && !a.Ended() }

// Healthy reports whether it is active and has been found healthy.
func (a *Alloc) Healthy() bool { return a.Active() && a.Health != nil && a.Health.Healthy }

// Spec returns the version of the job that it runs.
func (a *Alloc) Spec(s *store.Snapshot) *api.Job { return job.SpecAt(s, a.Job, a.SpecIndex) }

// Save stores a changed copy of an allocation, for a change that its node need not hear of.
func Save(tx *store.Tx, a Alloc) {
	a.Stamp, a.ModifyTime = a.Stamp.Next(tx), tx.Now.UnixNano()
	if a.Ended() {
		a.EndTime = cmp.Or(a.EndTime, a.ModifyTime)
	}
	a.CreateTime = cmp.Or(a.CreateTime, a.ModifyTime)
	Table.Put(tx, &a)
}

// Want is Save for a change to what the servers want of the node.
func Want(tx *store.Tx, a Alloc) {
	a.WantIndex = tx.Index
	Save(tx, a)
}

func init() {
	Table.OnChange("10-topics-usage-and-summary", func(tx *store.Tx, before, after *Alloc) {
		a := cmp.Or(after, before)
		tx.Touch(onNodeTopic + a.NodeID)
		if after == nil || after.WantIndex == tx.Index {
			tx.Touch(forNodeTopic + a.NodeID)
		}
		a.Job.Touch(tx)
		if before.Active() != after.Active() {
			account(tx, a, after.Active())
		}
		if after != nil && (before == nil || before.Status != after.Status || before.Active() != after.Active()) {
			tally(tx, before, after)
		}
	})
}

// tally keeps the job's summary. As in Nomad, the counts of ended allocations outlast them.
func tally(tx *store.Tx, before, after *Alloc) {
	job.Change(tx, after.Job, func(j *job.Job) {
		if j.CreateIndex != after.JobCreateIndex {
			return
		}
		if before.Active() {
			j.Active--
		}
		if after.Active() {
			j.Active++
		}
		j.Tally(tx, after.Group, func(summary *api.TaskGroupSummary) {
			if before != nil {
				count := counter(summary, before.Status)
				*count = max(*count-1, 0)
			}
			*counter(summary, after.Status)++
		})
	})
}

func counter(summary *api.TaskGroupSummary, status string) *int {
	switch status {
	case api.AllocClientStatusRunning:
		return &summary.Running
	case api.AllocClientStatusComplete:
		return &summary.Complete
	case api.AllocClientStatusFailed:
		return &summary.Failed
	case api.AllocClientStatusLost:
		return &summary.Lost
	}
	return &summary.Starting
}

// Recount makes every job's summary count the allocations that are stored.
var Recount = store.NewCommand("job-summaries-recount", func(tx *store.Tx, _ struct{}) (struct{}, error) {
	for _, j := range slices.Collect(job.Table.Scan(tx.Snapshot, "")) {
		counts := map[string]api.TaskGroupSummary{}
		for name, summary := range j.Summary {
			counts[name] = api.TaskGroupSummary{Queued: summary.Queued}
		}
		for a := range ByJob.Find(tx.Snapshot, j.Key()) {
			if summary, known := counts[a.Group]; known && a.JobCreateIndex == j.CreateIndex {
				*counter(&summary, a.Status)++
				counts[a.Group] = summary
			}
		}
		if !maps.Equal(counts, j.Summary) {
			job.Change(tx, j.Ref, func(j *job.Job) { j.Summary, j.SummaryIndex = counts, tx.Index })
		}
	}
	return struct{}{}, nil
})
