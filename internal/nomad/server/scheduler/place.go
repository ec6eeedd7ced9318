package scheduler

import (
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// A placement compares as many nodes that have room as the group's count, within
// these bounds, and with a spread the most. It looks further while none of them
// meets the group's affinities and spread targets.
const (
	minWindow = 32
	maxWindow = 512
)

// A placer finds nodes for one group of one version of a job.
type placer struct {
	*planner
	*demand
	window     int
	limit      int        // of nodes compared, however poor they are
	own        *histogram // the group's allocations by node
	quotas     []quota
	spreads    []spread
	affinities []affinity

	// The fleet's open hosts are looked at only as far as needed, from a random one on.
	start, seen int
	candidates  []*candidate
	filtered    []verdict // the hosts seen that the job reaches and can never run on
}

type affinity struct {
	condition
	weight float64 // its share among the group's affinities, with its sign
}

// A candidate is a host that suits the group, with what its score is made from.
type candidate struct {
	*host
	own      *int
	quotas   []*int
	shares   []share
	affinity float64
}

type verdict struct {
	*state.Node
	why string
}

func (p *planner) placer(spec *api.Job, name string) *placer {
	for _, known := range p.placers {
		if known.demand.spec == spec && *known.group.Name == name {
			return known
		}
	}
	d := newDemand(spec, spec.LookupTaskGroup(name))
	pl := &placer{
		planner: p, demand: d, window: min(max(*d.group.Count, minWindow), maxWindow), start: p.random.IntN(len(p.open) + 1),
		own: p.histogram(nodeID, name), quotas: p.quotas(d), spreads: p.spreads(d), affinities: affinities(d),
	}
	if pl.limit = len(p.open); len(pl.spreads) > 0 {
		pl.window = maxWindow
	}
	if limit := p.settings.NodeLimitForFeasibilityChecks; limit > 0 && len(pl.spreads)+len(pl.affinities) > 0 {
		pl.limit = int(min(limit, math.MaxInt32))
		pl.window = pl.limit
	}
	p.placers = append(p.placers, pl)
	return pl
}

func affinities(d *demand) (all []affinity) {
	blocks, total := slices.Concat(d.spec.Affinities, d.group.Affinities), 0.0
	for _, task := range d.group.Tasks {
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

// candidate returns the i'th host that suits the group, or nil if there are not so many.
func (pl *placer) candidate(i int) *candidate {
	for ; i >= len(pl.candidates); pl.seen++ {
		if pl.seen == len(pl.open) {
			return nil
		}
		n := pl.open[(pl.start+pl.seen)%len(pl.open)]
		if !pl.reaches(n) {
			continue
		}
		if why := pl.objection(n); why != "" {
			pl.filtered = append(pl.filtered, verdict{n, why})
		} else {
			pl.candidates = append(pl.candidates, pl.consider(pl.hostOf(n)))
		}
	}
	return pl.candidates[i]
}

func (pl *placer) consider(h *host) *candidate {
	c := &candidate{host: h, own: pl.own.at(h.Node)}
	for _, q := range pl.quotas {
		c.quotas = append(c.quotas, q.at(h.Node))
	}
	for i := range pl.spreads {
		c.shares = append(c.shares, pl.spreads[i].shareOf(h.Node))
	}
	for i := range pl.affinities {
		if pl.affinities[i].holds(h.Node) {
			c.affinity += pl.affinities[i].weight
		}
	}
	return c
}

// barred names the distinct_ constraint that one more allocation on c would break, or returns "".
func (pl *placer) barred(c *candidate) string {
	for i, count := range c.quotas {
		if count == nil || *count >= pl.quotas[i].limit {
			return pl.quotas[i].name
		}
	}
	return ""
}

// score adds up what speaks for and against c. failedOn are nodes to avoid.
func (pl *placer) score(c *candidate, others []int, failedOn []string) state.PlacementMetrics {
	load := c.usage.Load.Plus(pl.load)
	fit := (float64(load.CPU)/float64(max(c.capacity.CPU, 1)) + float64(load.MemoryMB)/float64(max(c.capacity.MemoryMB, 1))) / 2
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
	return choice
}

// content reports whether a choice meets the affinities, and the spread targets if there are any.
func (pl *placer) content(choice state.PlacementMetrics) bool {
	wanted := 0.0
	for _, a := range pl.affinities {
		wanted += max(a.weight, 0)
	}
	targeted := slices.ContainsFunc(pl.spreads, func(s spread) bool { return s.targets != nil })
	return float64(choice.Affinity) >= wanted-1e-6 && (!targeted || choice.Spread > 0)
}

// best returns the best candidate that has room and is not in skip, or nil.
func (pl *placer) best(skip []*candidate, failedOn []string) (best *candidate, choice state.PlacementMetrics) {
	others := make([]int, len(pl.spreads))
	for i := range others {
		others[i] = pl.spreads[i].others()
	}
	i, compared := 0, 0
	for c := pl.candidate(0); c != nil; c = pl.candidate(i) {
		if i++; pl.barred(c) != "" || pl.shortage(c.host, &c.usage) != "" || slices.Contains(skip, c) {
			continue
		}
		if scored := pl.score(c, others, failedOn); best == nil || scored.Score > choice.Score {
			best, choice = c, scored
		}
		if compared++; compared >= pl.limit || compared >= pl.window && pl.content(choice) {
			break
		}
	}
	choice.Evaluated, choice.Filtered, choice.Exhausted = i+len(pl.filtered), len(pl.filtered), i-compared
	return best, choice
}

// place finds a node for a, which is filled in but for that, and reports whether it did.
// prefer is a node to take if it has room, or nil.
func (pl *placer) place(a *state.Alloc, prefer *host) bool {
	if prefer != nil && prefer.Schedulable() && pl.suits(prefer.Node) && pl.placeOn(a, pl.consider(prefer)) {
		return true
	}
	var failedOn []string
	for _, r := range a.Reschedules {
		failedOn = append(failedOn, r.PrevNodeID)
	}
	for portless := []*candidate(nil); ; {
		c, choice := pl.best(portless, failedOn)
		if c == nil {
			return pl.preempt(a, pl.candidates)
		}
		if a.Choice = choice; pl.placeOn(a, c) {
			return true
		}
		portless = append(portless, c)
	}
}

// placeOn puts a on c if it has room.
func (pl *placer) placeOn(a *state.Alloc, c *candidate) (ok bool) {
	if pl.barred(c) != "" || pl.shortage(c.host, &c.usage) != "" {
		return false
	}
	if a.Ports, ok = pl.assignPorts(pl.fleet, c.host); ok {
		a.NodeID, a.NodeName, a.Load = c.ID, c.Name, pl.load
		pl.occupy(a)
		pl.Places = append(pl.Places, a)
	}
	return ok
}

// explain says why none of candidates took the group.
func (pl *placer) explain(candidates []*candidate) *api.AllocationMetric {
	m := &api.AllocationMetric{
		NodePool: *pl.demand.spec.NodePool, NodesAvailable: map[string]int{}, ClassFiltered: map[string]int{}, ConstraintFiltered: map[string]int{},
		ClassExhausted: map[string]int{}, DimensionExhausted: map[string]int{},
	}
	for _, n := range pl.open {
		if state.PoolCovers(m.NodePool, n.NodePool) {
			m.NodesInPool++
		}
		if pl.reaches(n) {
			m.NodesAvailable[n.Datacenter]++
		}
	}
	if len(m.NodesAvailable) == 0 {
		for _, datacenter := range pl.demand.spec.Datacenters {
			m.NodesAvailable[datacenter] = 0
		}
	}
	count := func(v verdict, total *int, byClass, byCause map[string]int) {
		m.NodesEvaluated, *total, byCause[v.why] = m.NodesEvaluated+1, *total+1, byCause[v.why]+1
		if v.NodeClass != "" {
			byClass[v.NodeClass]++
		}
	}
	for _, v := range pl.filtered {
		count(v, &m.NodesFiltered, m.ClassFiltered, m.ConstraintFiltered)
	}
	for _, c := range candidates {
		why := pl.shortage(c.host, &c.usage)
		if why == "" {
			why = "network: dynamic port selection failed"
		}
		if quota := pl.barred(c); quota != "" {
			count(verdict{c.Node, quota}, &m.NodesFiltered, m.ClassFiltered, m.ConstraintFiltered)
		} else {
			count(verdict{c.Node, why}, &m.NodesExhausted, m.ClassExhausted, m.DimensionExhausted)
		}
	}
	return m
}
