package scheduler

import (
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// An affinity is an affinity block of the job, the group or one of its tasks.
type affinity struct {
	condition
	weight float64 // its share among the group's affinities, with its sign
}

func affinities(req *requirements) (all []affinity) {
	blocks := slices.Concat(req.spec.Affinities, req.group.Affinities)
	total := 0.0
	for _, task := range req.group.Tasks {
		blocks = append(blocks, task.Affinities...)
	}
	for _, block := range blocks {
		total += math.Abs(float64(*block.Weight))
	}
	for _, block := range blocks {
		all = append(all, affinity{condition{left: block.LTarget, operator: block.Operand, right: block.RTarget}, float64(*block.Weight) / max(total, 1)})
	}
	return all
}

// score rates c for one more allocation. others holds spread.others for each spread, and failedOn are nodes to avoid.
func (pl *placer) score(c *candidate, others []int, failedOn []string) state.PlacementMetrics {
	load := c.usage.Load.Plus(pl.loadOn(c.host))
	cpu := float64(load.CPU) / float64(max(c.capacity.CPU, 1))
	memory := float64(load.MemoryMB) / float64(max(c.capacity.MemoryMB, 1))
	fit := (cpu + memory) / 2
	if pl.settings.SchedulerAlgorithm == api.SchedulerAlgorithmSpread {
		fit = 1 - fit
	}
	choice := state.PlacementMetrics{Fit: float32(fit), Affinity: float32(c.affinity)}
	if *c.own > 0 { // a group that shares a node fails together
		choice.Crowding = -0.5 - float32(*c.own)/float32(max(*pl.group.Count, 1))
	}
	for i, s := range c.shares {
		choice.Spread += float32(s.score(others[i]))
	}
	if slices.Contains(failedOn, c.ID) {
		choice.Penalty = -1
	}
	choice.Score = choice.Fit + choice.Crowding + choice.Affinity + choice.Spread + choice.Penalty
	if pl.devices.hasAffinities() {
		_, devices, _ := pl.devices.assign(c.Node, &c.usage)
		choice.Score += float32(devices)
	}
	return choice
}

// satisfies reports whether a choice meets the affinities, and the spread targets if there are any.
func (pl *placer) satisfies(choice state.PlacementMetrics) bool {
	wanted := 0.0
	for _, a := range pl.affinities {
		wanted += max(a.weight, 0)
	}
	targeted := slices.ContainsFunc(pl.spreads, func(s spread) bool { return s.targets != nil })
	return float64(choice.Affinity) >= wanted-1e-6 && (!targeted || choice.Spread > 0)
}
