// Package job keeps jobs, their versions and their evaluations, and launches
// the children of periodic and parameterized ones.
//
// What a user submitted is a [Version], which holds a prepared *api.Job. A [Job]
// is the small row that changes as its allocations do. An evaluation is a
// request that the scheduler look at a job again, and afterwards its record.
package job

import (
	"maps"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/namespace"
	"muster/internal/nomad/server/pool"
	"muster/internal/store"
)

// The statuses of a job.
const (
	Pending = "pending"
	Running = "running"
	Dead    = "dead"
)

// A Ref names a job.
type Ref struct{ Namespace, ID string }

// Key is the job's key in Table, and its value in every index by job.
func (r Ref) Key() string { return store.Key(r.Namespace, r.ID) }

// Topic is touched by every change to the job, or to its versions, evaluations, allocations or deployments.
func (r Ref) Topic() store.Topic { return store.Exactly(r.topic()) }

// Touch touches Topic.
func (r Ref) Touch(tx *store.Tx) { tx.Touch(r.topic()) }

func (r Ref) topic() string { return "job/" + r.Key() }

// RefOf names a prepared job.
func RefOf(spec *api.Job) Ref { return Ref{*spec.Namespace, *spec.ID} }

// A Job is how a job stands now. Its ModifyIndex moves with its version and status.
type Job struct {
	Ref
	SpecIndex uint64 // the JobModifyIndex of its current version
	// From the current version, for the indexes and the status.
	Type, ParentID, NodePool string
	Stopped                  bool     `cbor:",omitempty"`
	Periodic                 bool     `cbor:",omitempty"`
	Parameterized            bool     `cbor:",omitempty"` // and not itself dispatched
	IdempotencyToken         string   `cbor:",omitempty"`
	PolicyIDs                []string `cbor:",omitempty"` // of its scaling policies

	Status       string
	StatusTime   int64 // Unix nanoseconds, like LaunchTime
	LaunchTime   int64 `cbor:",omitempty"` // up to which a periodic job's launches are done
	Summary      map[string]api.TaskGroupSummary
	Children     api.JobChildrenSummary
	SummaryIndex uint64

	Active    int // allocations that are meant to run and have not ended
	OpenEvals int
	// Plans counts the plans applied, so that one made without sight of another is refused.
	Plans uint64
	store.Stamp
}

var (
	// Table holds the jobs by Ref.Key.
	Table = store.NewTable("jobs", func(j *Job) string { return j.Key() })

	byParent = store.NewIndex(Table, func(j *Job) []string { return only(j.ParentID != "", store.Key(j.Namespace, j.ParentID)) })
	byPolicy = store.NewIndex(Table, func(j *Job) []string { return j.PolicyIDs })
	// ByKind finds the jobs that are not over and are periodic, or are OnEveryNode.
	ByKind = store.NewIndex(Table, func(j *Job) []string {
		if j.Periodic {
			return only(!j.Stopped && !j.Parameterized, periodicKind)
		}
		return only(!j.Stopped && j.Status != Dead && !j.Parameterized && jobspec.IsSystem(j.Type), OnEveryNode)
	})
)

// OnEveryNode is the kind of system and sysbatch jobs.
const OnEveryNode = "system"

const periodicKind = "periodic"

func only(condition bool, value string) []string {
	if condition {
		return []string{value}
	}
	return nil
}

// Get returns a job, or nil.
func Get(s *store.Snapshot, ref Ref) *Job { return Table.Get(s, ref.Key()) }

// IsParent reports whether the job only launches others, and has no allocations of its own.
func (j *Job) IsParent() bool { return j.Periodic || j.Parameterized }

func (j *Job) status() string {
	switch {
	case j.Stopped && (j.Active == 0 || j.IsParent()):
		return Dead
	case j.Active > 0 || j.IsParent() || j.Type == api.JobTypeSystem:
		return Running
	case j.OpenEvals > 0:
		return Pending
	}
	return Dead
}

// Change stores a copy of a job as edit has left it, and settles its status. A job that is gone is skipped.
func Change(tx *store.Tx, ref Ref, edit func(*Job)) {
	if j := Get(tx.Snapshot, ref); j != nil {
		next := *j
		edit(&next)
		save(tx, &next)
	}
}

func save(tx *store.Tx, j *Job) {
	if status := j.status(); status != j.Status {
		j.Status, j.StatusTime, j.ModifyIndex = status, tx.Now.UnixNano(), tx.Index
	}
	Table.Put(tx, j)
}

// Tally edits one group's summary, inside Change.
func (j *Job) Tally(tx *store.Tx, group string, edit func(*api.TaskGroupSummary)) {
	summary, known := j.Summary[group]
	if edit(&summary); known && summary != j.Summary[group] {
		j.Summary, j.SummaryIndex = maps.Clone(j.Summary), tx.Index
		j.Summary[group] = summary
	}
}

// tellParent keeps a parent's count of its children. Like Nomad's, the count of the dead outlasts them.
func tellParent(tx *store.Tx, before, after *Job) {
	if before != nil && after != nil && before.Status == after.Status {
		return
	}
	count := func(child *Job, n int64) {
		if child == nil || child.ParentID == "" {
			return
		}
		Change(tx, Ref{child.Namespace, child.ParentID}, func(parent *Job) {
			if child.CreateIndex > parent.CreateIndex {
				counts := map[string]*int64{Pending: &parent.Children.Pending, Running: &parent.Children.Running, Dead: &parent.Children.Dead}
				*counts[child.Status] += n
				parent.SummaryIndex = tx.Index
			}
		})
	}
	count(before, -1)
	if after == nil {
		after = new(*before)
		after.Status = Dead
	}
	count(after, +1)
}

func init() {
	Table.OnChange("10-topics-and-parent", func(tx *store.Tx, before, after *Job) {
		if after != nil {
			after.Touch(tx)
		} else {
			before.Touch(tx)
		}
		tellParent(tx, before, after)
	})
	anyLive := func(s *store.Snapshot, prefix string, counts func(*Job) bool) bool {
		for j := range Table.Scan(s, prefix) {
			if j.Status != Dead && counts(j) {
				return true
			}
		}
		return false
	}
	namespace.Holds("non-terminal jobs", func(s *store.Snapshot, name string) bool {
		return anyLive(s, store.Key(name, ""), func(*Job) bool { return true })
	})
	pool.Holds("non-terminal jobs", func(s *store.Snapshot, name string) bool {
		return anyLive(s, "", func(j *Job) bool { return j.NodePool == name })
	})
}
