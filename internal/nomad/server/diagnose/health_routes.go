package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/lib/lru"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	maxCachedJobs = 100_000
	// restartsAge is how long the health of a job with restarts is kept, since old restarts stop counting without any change.
	restartsAge = 5 * time.Second
)

// A JobOverview is a job as a list shows it.
type JobOverview struct {
	ID, Namespace, Type, Status   string
	ParentID                      string `json:",omitempty"`
	Stop, Periodic, Parameterized bool
	SubmitTime                    int64
	// Launches counts the jobs that a periodic or parameterized job has launched.
	Launches *api.JobChildrenSummary `json:",omitempty"`
	// Health and NextLaunch are for a caller that may read the job.
	Health     *Health   `json:",omitempty"`
	NextLaunch time.Time `json:",omitzero"`
}

type cachedHealth struct {
	Health
	index uint64 // of the job's topic
	at    time.Time
}

// Overviews keeps each job's health until the job changes, so that a list reads only the allocations of those that have.
type Overviews struct {
	cache *lru.Cache[state.JobRef, cachedHealth]
}

// NewOverviews returns an Overviews that knows no job yet.
func NewOverviews() Overviews { return Overviews{lru.New[state.JobRef, cachedHealth](maxCachedJobs)} }

// Condition returns how a job is doing. It is for a caller that may read the job.
func (o Overviews) Condition(s *store.Snapshot, j *state.Job) Condition {
	return o.health(s, j).Condition
}

// Routes returns the routes that show jobs with their health.
func (o Overviews) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/muster/jobs", Doc: "List jobs without their launches, or the launches of a `?parent`; with read-job, each with its health",
		Filters: []acl.Permission{acl.ListJobs}, RevealsMore: []acl.Permission{acl.ReadJob}, Handle: o.list,
	}, {
		Pattern: "GET /v1/muster/job/{job}", Doc: "Read a job's health and next launch", Needs: job.ReadNeeds, Handle: o.read,
	}}
}

func (o Overviews) list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.ListJobs)
	if err != nil {
		return nil, err
	}
	parent := r.Query.Get("parent")
	rows := []JobOverview{}
	for j := range state.Jobs.Scan(r.State, scope.Prefix(parent)) {
		if !scope.Includes(j.Namespace) {
			continue
		}
		// A launch whose parent has gone would otherwise be in no list.
		orphan := j.ParentID != "" && state.GetJob(r.State, state.JobRef{Namespace: j.Namespace, ID: j.ParentID}) == nil
		if j.ParentID == parent || parent == "" && orphan {
			rows = append(rows, o.of(r.State, j, r.Allows(acl.ReadJob.OnStored(j.Namespace))))
		}
	}
	r.SetQueryHeaders(r.State.Index)
	return rows, nil
}

func (o Overviews) read(r *route.Request) (any, error) {
	j := state.GetJob(r.State, job.RefInPath(r))
	if j == nil {
		return nil, state.ErrJobNotFound
	}
	r.SetQueryHeaders(r.State.Index)
	return o.of(r.State, j, true), nil
}

func (o Overviews) of(s *store.Snapshot, j *state.Job, readable bool) JobOverview {
	spec := j.Current(s).Spec
	view := JobOverview{
		ID: j.ID, Namespace: j.Namespace, Type: j.Type, Status: j.Status, ParentID: j.ParentID,
		Stop: j.Stopped, Periodic: j.Periodic, Parameterized: j.Parameterized, SubmitTime: *spec.SubmitTime,
	}
	if j.IsParent() {
		view.Launches = &j.Children
	}
	if !readable {
		return view
	}
	view.Health = new(o.health(s, j))
	if !j.Stopped && !j.Parameterized {
		view.NextLaunch = job.NextLaunch(spec, time.Now())
	}
	return view
}

func (o Overviews) health(s *store.Snapshot, j *state.Job) Health {
	if j.IsParent() {
		return o.parentHealth(s, j)
	}
	index := s.IndexOf(j.Topic())
	now := time.Now()
	kept, ok := o.cache.Get(j.JobRef)
	if ok && kept.index == index && (kept.Restarts == 0 || now.Sub(kept.at) < restartsAge) {
		return kept.Health
	}
	health := healthOf(s, j, now)
	o.cache.Put(j.JobRef, cachedHealth{health, index, now}, 1)
	return health
}

// parentHealth goes by the latest launch, as `muster why` does.
func (o Overviews) parentHealth(s *store.Snapshot, j *state.Job) Health {
	if j.Stopped {
		return Health{Condition: Stopped}
	}
	health := Health{Condition: Idle}
	if j.Children.Running+j.Children.Pending > 0 {
		health.Condition = Running
	}
	if isPeriodicOff(j.Current(s).Spec) {
		health.Reasons = []string{"its periodic block has enabled = false"}
	}
	latest := latestLaunch(s, j)
	if latest == nil {
		return health
	}
	if of := o.health(s, latest); slices.Contains([]Condition{Degraded, Failing, Failed}, of.Condition) {
		health.Condition = Degraded
		health.Reasons = append(health.Reasons, fmt.Sprintf("in its latest launch, %s", of.Reasons[0]))
	}
	return health
}
