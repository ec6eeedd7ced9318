package state

import (
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

// The statuses of a job.
const (
	JobPending = "pending"
	JobRunning = "running"
	JobDead    = "dead"
)

// A JobRef names a job.
type JobRef struct{ Namespace, ID string }

// Key is the job's key in Jobs, and its value in every index by job.
func (r JobRef) Key() string { return store.Key(r.Namespace, r.ID) }

// Topic is touched by every change to the job, or to its versions, evaluations, allocations or deployments.
func (r JobRef) Topic() store.Topic { return store.Exactly(r.topic()) }

// Touch touches Topic.
func (r JobRef) Touch(tx *store.Tx) { tx.Touch(r.topic()) }

func (r JobRef) topic() string { return "job/" + r.Key() }

// JobRefOf names a prepared job.
func JobRefOf(spec *api.Job) JobRef { return JobRef{*spec.Namespace, *spec.ID} }

// A Job is the current state of a job. Its ModifyIndex changes with its version and status.
type Job struct {
	JobRef
	SpecIndex uint64 // the JobModifyIndex of its current version
	// These are copied from the current version, for the indexes and the status.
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
	// Plans counts the plans applied, so that a plan made before the last one was applied is refused.
	// It also grows when an allocation becomes unknown or stops being so.
	Plans uint64
	store.Stamp
}

var (
	// Jobs holds the jobs by JobRef.Key.
	Jobs = store.NewTable("jobs", func(j *Job) string { return j.Key() })

	jobsByParent = store.NewIndex(Jobs, func(j *Job) []string { return indexIf(j.ParentID != "", store.Key(j.Namespace, j.ParentID)) })
	// JobsByScalingPolicy finds the job of a scaling policy by the ID of the policy.
	JobsByScalingPolicy = store.NewIndex(Jobs, func(j *Job) []string { return j.PolicyIDs })
	// JobsByKind finds the jobs that are still live, under PeriodicKind or SystemKind.
	JobsByKind = store.NewIndex(Jobs, func(j *Job) []string {
		if j.Periodic {
			return indexIf(!j.Stopped && !j.Parameterized, PeriodicKind)
		}
		return indexIf(!j.Stopped && j.Status != JobDead && !j.Parameterized && jobspec.IsSystem(j.Type), SystemKind)
	})
)

// The values of JobsByKind.
const (
	SystemKind   = "system" // system and sysbatch jobs
	PeriodicKind = "periodic"
)

func indexIf(condition bool, value string) []string {
	if condition {
		return []string{value}
	}
	return nil
}

// GetJob returns a job, or nil.
func GetJob(s *store.Snapshot, ref JobRef) *Job { return Jobs.Get(s, ref.Key()) }

// IsParent reports whether the job only launches others, and has no allocations of its own.
func (j *Job) IsParent() bool { return j.Periodic || j.Parameterized }

func (j *Job) status() string {
	switch {
	case j.Stopped && (j.Active == 0 || j.IsParent()):
		return JobDead
	case j.Active > 0 || j.IsParent() || j.Type == api.JobTypeSystem:
		return JobRunning
	case j.OpenEvals > 0:
		return JobPending
	}
	return JobDead
}

// UpdateJob stores a copy of a job as edit has left it, and updates its status. A job that is gone is skipped.
func UpdateJob(tx *store.Tx, ref JobRef, edit func(*Job)) {
	if j := GetJob(tx.Snapshot, ref); j != nil {
		next := *j
		edit(&next)
		saveJob(tx, &next)
	}
}

func saveJob(tx *store.Tx, j *Job) {
	if status := j.status(); status != j.Status {
		j.Status = status
		j.StatusTime = tx.Now.UnixNano()
		j.ModifyIndex = tx.Index
	}
	Jobs.Put(tx, j)
}

func init() {
	Jobs.OnChange("10-topics-and-parent", func(tx *store.Tx, before, after *Job) {
		if after != nil {
			after.Touch(tx)
		} else {
			before.Touch(tx)
		}
		countChildren(tx, before, after)
	})
}

// ErrJobNotFound is the reply for a job that is not there.
var ErrJobNotFound = wire.Errorf(http.StatusNotFound, "job not found")
