package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// maxDrainExplanations bounds the failures that one drain's plan explains, since each takes a look at every node.
const maxDrainExplanations = 64

// A drainPlanner places all of a node's allocations on the other nodes, in one view that is never committed.
type drainPlanner struct {
	view   *clusterView
	others []*state.Node // in whatever status
	allows func(acl.Need) bool
	gaps   *why.Report

	planners  map[state.JobRef]*planner
	failures  map[*placer][]why.Finding // of the groups for which no other index need be tried
	explained int
}

// planDrain says what a drain would do, for a caller that may read nodes and has the needs that allows passes.
func planDrain(s *store.Snapshot, nodeID string, ignoreSystem bool, allows func(acl.Need) bool) nodeapi.DrainPlan {
	isDrained := func(n *state.Node) bool { return n.ID == nodeID }
	d := &drainPlanner{
		view:   newClusterView(s, slices.DeleteFunc(schedulableNodes(s), isDrained), time.Now(), [32]byte{}),
		others: slices.DeleteFunc(slices.Collect(state.Nodes.Scan(s, "")), isDrained), allows: allows, gaps: why.NewReport("node", nodeID),
		planners: map[state.JobRef]*planner{}, failures: map[*placer][]why.Finding{},
	}
	allocs := slices.DeleteFunc(slices.Collect(state.AllocsByNode.Find(s, nodeID)), func(a *state.Alloc) bool { return !a.Active() })
	slices.SortFunc(allocs, func(a, b *state.Alloc) int {
		return cmp.Or(*b.Spec(s).Priority-*a.Spec(s).Priority, cmp.Compare(a.Job.Key(), b.Job.Key()), cmp.Compare(a.Group, b.Group), a.Index-b.Index)
	})
	stays := func(a *state.Alloc) bool { return ignoreSystem && a.JobType == api.JobTypeSystem }
	for _, a := range allocs {
		if !stays(a) {
			d.view.release(a) // which frees its CSI volumes, and its place under a distinct_property
		}
	}
	plan := nodeapi.DrainPlan{Allocations: []nodeapi.DrainedAlloc{}}
	for _, a := range allocs {
		visible := allows(acl.ReadJob.OnStored(a.Job.Namespace))
		row := nodeapi.DrainedAlloc{ID: a.ID, Name: a.Name(), Namespace: a.Job.Namespace, Outcome: nodeapi.DrainStays}
		if !stays(a) {
			d.move(a, &row, visible)
		}
		if visible {
			plan.Allocations = append(plan.Allocations, row)
			continue
		}
		plan.Hidden++
		if row.Outcome == nodeapi.DrainStrands {
			plan.HiddenStranded++
		}
	}
	plan.NotChecked = d.gaps.NotChecked
	return plan
}

// move fills in what becomes of an allocation that must leave.
func (d *drainPlanner) move(old *state.Alloc, row *nodeapi.DrainedAlloc, explain bool) {
	row.Outcome = nodeapi.DrainStops
	if jobspec.IsBatch(old.JobType) {
		row.Outcome = nodeapi.DrainFinishes
	}
	if old.JobType != api.JobTypeService || old.Next != "" {
		return
	}
	p := d.planner(old.Job)
	if p == nil || p.spec.LookupTaskGroup(old.Group) == nil {
		return
	}
	spec := p.spec
	if p.halted() || p.deployment != nil && p.deployment.TaskGroups[old.Group].AwaitsPromotion() {
		spec = old.Spec(p.state)
	}
	pl := p.placer(spec, old.Group)
	row.Outcome = nodeapi.DrainStrands
	if findings, failed := d.failures[pl]; failed {
		row.Findings = findings
		return
	}
	a := p.newAlloc(spec, old.Group, old.Index, old)
	placed := pl.place(a, nil)
	if placed {
		row.Outcome = nodeapi.DrainMoves
		row.Target = a.NodeName
		row.Evicts = len(a.Preempted)
		return
	}
	if explain {
		row.Findings = d.explain(pl)
	}
	if !pl.placesByIndex() {
		d.failures[pl] = row.Findings
	}
}

// planner returns the planner of a job, or nil if the job is stopped or gone.
func (d *drainPlanner) planner(ref state.JobRef) *planner {
	j := state.GetJob(d.view.state, ref)
	if d.planners[ref] == nil && j != nil && !j.Stopped {
		d.planners[ref] = newPlanner(d.view, ref, j.Current(d.view.state).Spec, api.Evaluation{})
		d.planners[ref].findDeployment()
	}
	return d.planners[ref]
}

func (d *drainPlanner) explain(pl *placer) []why.Finding {
	d.explained++
	if d.explained > maxDrainExplanations {
		d.gaps.Skip(why.Gap{Part: placementPart, Reason: fmt.Sprintf("only the first %d failures are explained", maxDrainExplanations)})
		return nil
	}
	e := &explainer{report: why.NewReport("group", *pl.group.Name), sees: d.sees, nodes: d.others}
	e.explainGroup(pl)
	return e.report.Findings
}

func (d *drainPlanner) sees(part string, needs ...acl.Need) bool {
	for _, need := range needs {
		if !d.allows(need) {
			d.gaps.Skip(why.Gap{Part: part, Reason: fmt.Sprintf("the token lacks '%s' on some names", need.Permission), Permission: string(need.Permission)})
			return false
		}
	}
	return true
}
