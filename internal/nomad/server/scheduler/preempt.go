package scheduler

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// priorityGap is how much lower an allocation's priority must be for it to be evicted, as in Nomad.
const priorityGap = 10

// A victim is an allocation that may be evicted.
type victim struct {
	*state.Alloc
	priority int
}

func (pl *placer) mayPreempt() bool {
	switch allowed := pl.settings.PreemptionConfig; *pl.requirements.spec.Type {
	case api.JobTypeSystem:
		return allowed.SystemSchedulerEnabled
	case api.JobTypeSysbatch:
		return allowed.SysBatchSchedulerEnabled
	case api.JobTypeBatch:
		return allowed.BatchSchedulerEnabled
	default:
		return allowed.ServiceSchedulerEnabled
	}
}

// preempt places a on the one of candidates where it evicts the least important and fewest allocations.
func (pl *placer) preempt(a *state.Alloc, candidates []*candidate) bool {
	if !pl.mayPreempt() {
		return false
	}
	var best *candidate
	var evicted []victim
	highest := func(vs []victim) int { return vs[len(vs)-1].priority }
	compared := 0
	for _, c := range candidates {
		vs := pl.victims(c)
		if len(vs) == 0 {
			continue
		}
		if best == nil || cmp.Or(highest(vs)-highest(evicted), len(vs)-len(evicted)) < 0 {
			best = c
			evicted = vs
		}
		compared++
		if compared == minWindow {
			break
		}
	}
	if best == nil {
		return false
	}
	for _, v := range evicted {
		pl.clusterView.release(v.Alloc)
	}
	placed := pl.placeOn(a, best)
	for _, v := range evicted {
		if !placed {
			pl.clusterView.occupy(v.Alloc)
			continue
		}
		a.Preempted = append(a.Preempted, v.ID)
		pl.Stops = append(pl.Stops, stop{ID: v.ID, Reason: "Preempted by alloc ID " + a.ID, Replace: true, PreemptedBy: a.ID})
	}
	return placed
}

// victims returns allocations whose eviction makes room on c, lowest priority first, or nil. None of them can be spared.
func (pl *placer) victims(c *candidate) []victim {
	if pl.whyExcluded(c) != "" {
		return nil
	}
	var lesser []victim
	usage := c.usage
	for a := range state.AllocsByNode.Find(pl.state, c.ID) {
		if !a.Active() || pl.released[a.ID] || a.Job == pl.Job {
			continue
		}
		if priority := *a.Spec(pl.state).Priority; priority <= *pl.requirements.spec.Priority-priorityGap {
			lesser = append(lesser, victim{a, priority})
			usage = usage.Without(a)
		}
	}
	if pl.whyExhausted(c.host, &usage) != "" {
		return nil
	}
	// The group fits once all of them are gone. Spare each that can be spared, the most important first.
	slices.SortStableFunc(lesser, func(a, b victim) int { return b.priority - a.priority })
	lesser = slices.DeleteFunc(lesser, func(v victim) bool {
		with := usage.With(v.Alloc)
		spared := pl.whyExhausted(c.host, &with) == ""
		if spared {
			usage = with
		}
		return spared
	})
	slices.Reverse(lesser)
	return lesser
}
