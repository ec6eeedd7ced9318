package alloc

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const assignmentsPath = "/v1/muster/node/allocations"

// An Assignment is what the servers want of a node, for one allocation.
type Assignment struct {
	*api.Allocation
	Index int  // its place among the group's count
	Load  Load // the room that it was given
	// Judge is how the node is to decide the allocation's health, or nil if nobody
	// waits for that. A verdict holds for one DeploymentID, which may be empty.
	Judge *Judge
	// SpecIndex finds Allocation.Job in the reply, which holds each job once.
	SpecIndex uint64
}

// A Judge finds an allocation healthy once its tasks have run, and with ByChecks
// its checks have passed, for MinHealthy without a break; and unhealthy if a
// task fails or Deadline passes first.
type Judge struct {
	ByChecks             bool
	MinHealthy, Deadline time.Duration
}

// JudgeOf returns the Judge of an allocation of group, or nil.
func JudgeOf(a *Alloc, group *api.TaskGroup) *Judge {
	if update := group.Update; a.DeploymentID != "" && update != nil {
		if *update.HealthCheck == "manual" {
			return nil
		}
		return &Judge{*update.HealthCheck == "checks", *update.MinHealthyTime, *update.HealthyDeadline}
	}
	if migrate := group.Migrate; a.JobType == api.JobTypeService && migrate != nil {
		return &Judge{*migrate.HealthCheck == "checks", *migrate.MinHealthyTime, *migrate.HealthyDeadline}
	}
	return nil
}

// FeaturesOf returns the features that a node's agent must know to run one group of a job.
func FeaturesOf(spec *api.Job, group *api.TaskGroup) []store.Feature {
	alone := *spec
	alone.TaskGroups = []*api.TaskGroup{group}
	return store.FeaturesOf(&alone)
}

// Assignments are a node's allocations at one index.
type Assignments struct {
	Index uint64 `json:"-"`
	// Floor changes with each restore, after which indexes cannot be compared with earlier ones. Level is the cluster's.
	Floor uint64
	Level store.Level
	// Known lists all that the servers know on the node, ended ones too. Absence is no order: see ReportUnlisted.
	Known []string
	// Changed are those of them for which the servers' wishes have changed since the index that was asked for.
	Changed []*Assignment
	Specs   map[string]*api.Job
}

func (a *Assignment) specKey() string { return fmt.Sprint(a.Namespace, " ", a.JobID, " ", a.SpecIndex) }

var assignmentsRoute = route.Route{
	Pattern: "GET " + assignmentsPath, Doc: "Wait for a change to what this node is to run", For: route.Nodes,
	Watch: func(r *route.Request) store.Topic { return store.Exactly(forNodeTopic + r.AgentName()) },
	Handle: func(r *route.Request) (any, error) {
		since, err := r.Index()
		floor, badFloor := r.Uint("floor")
		if err := cmp.Or(err, badFloor); err != nil {
			return nil, err
		}
		switch {
		case since < r.State.Floor(): // a restore may have brought back older rows
			since = 0
		case since > r.State.Index || floor != 0 && floor != r.State.Floor(): // the query would wait for an index of lost data
			return nil, wire.Errorf(http.StatusPreconditionFailed, "the index is not of this state: ask again with none")
		}
		all := Assignments{Floor: r.State.Floor(), Level: r.State.Level, Specs: map[string]*api.Job{}}
		for a := range ByNode.Find(r.State, r.AgentName()) {
			if all.Known = append(all.Known, a.ID); a.WantIndex > since {
				view := a.View(r.State)
				group := view.Job.LookupTaskGroup(a.Group)
				// The scheduler gives no such allocation to an old node, but a node may have been downgraded since.
				if a.Active() && r.SenderLevel() < store.MaxLevel {
					if err := r.CheckReadable(FeaturesOf(view.Job, group)); err != nil {
						return nil, err
					}
				}
				assignment := &Assignment{view, a.Index, a.Load, JudgeOf(a, group), a.SpecIndex}
				all.Specs[assignment.specKey()], view.Job = view.Job, nil
				all.Changed = append(all.Changed, assignment)
			}
		}
		return all, nil
	},
}

// Watch waits, for up to a few minutes, until the leader's wishes for link's node
// have changed since last, which is zero at first. Assignments of one job's version share their Job.
func Watch(ctx context.Context, servers *link.Link, last Assignments) (all Assignments, err error) {
	header, err := servers.Call(ctx, link.Call{Method: http.MethodGet, Path: fmt.Sprint(assignmentsPath, "?index=", last.Index, "&floor=", last.Floor)}, &all)
	if err != nil {
		return all, err
	}
	for _, a := range all.Changed {
		a.Job = all.Specs[a.specKey()]
	}
	all.Index, err = strconv.ParseUint(header.Get(wire.Nomad.IndexHeader()), 10, 64)
	return all, err
}
