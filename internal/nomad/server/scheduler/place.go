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
	*requirements
	window     int
	limit      int        // of nodes compared, however poor they are
	own        *histogram // the group's allocations by node
	limits     []distinctLimit
	spreads    []spread
	affinities []affinity

	// The fleet's open hosts are looked at only as far as needed, from a random one on.
	start, seen int
	candidates  []*candidate
	filtered    []rejectedNode // the hosts seen that the job reaches and can never run on
}

type affinity struct {
	condition
	weight float64 // its share among the group's affinities, with its sign
}

// A candidate is a host that suits the group, with what its score is made from.
type candidate struct {
	*host
	own         *int
	limitCounts []*int
	shares      []spreadShare
	affinity    float64
}

type rejectedNode struct {
	*state.Node
	why string
}

func (p *planner) placer(spec *api.Job, name string) *placer {
	for _, known := range p.placers {
		if known.requirements.spec == spec && *known.group.Name == name {
			return known
		}
	}
	d := newRequirements(spec, spec.LookupTaskGroup(name))
	pl := &placer{
		planner: p, requirements: d, window: min(max(*d.group.Count, minWindow), maxWindow), start: p.random.IntN(len(p.nodes) + 1),
		own: p.histogram(nodeIDAttribute, name), limits: p.distinctLimits(d), spreads: p.spreads(d), affinities: affinities(d),
	}
	if pl.limit = len(p.nodes); len(pl.spreads) > 0 {
		pl.window = maxWindow
	}
	if limit := p.settings.NodeLimitForFeasibilityChecks; limit > 0 && len(pl.spreads)+len(pl.affinities) > 0 {
		pl.limit = int(min(limit, math.MaxInt32))
		pl.window = pl.limit
	}
	p.placers = append(p.placers, pl)
	return pl
}

func affinities(d *requirements) (all []affinity) {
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
		if pl.seen == len(pl.nodes) {
			return nil
		}
		n := pl.nodes[(pl.start+pl.seen)%len(pl.nodes)]
		if !pl.inScope(n) {
			continue
		}
		if why := pl.whyInfeasible(n); why != "" {
			pl.filtered = append(pl.filtered, rejectedNode{n, why})
		} else {
			pl.candidates = append(pl.candidates, pl.newCandidate(pl.hostOf(n)))
		}
	}
	return pl.candidates[i]
}

func (pl *placer) newCandidate(h *host) *candidate {
	c := &candidate{host: h, own: pl.own.at(h.Node)}
	for _, q := range pl.limits {
		c.limitCounts = append(c.limitCounts, q.at(h.Node))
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

// brokenLimit names the distinct_ constraint that one more allocation on c would break, or returns "".
func (pl *placer) brokenLimit(c *candidate) string {
	for i, count := range c.limitCounts {
		if count == nil || *count >= pl.limits[i].limit {
			return pl.limits[i].name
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

// satisfies reports whether a choice meets the affinities, and the spread targets if there are any.
func (pl *placer) satisfies(choice state.PlacementMetrics) bool {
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
		if i++; pl.brokenLimit(c) != "" || pl.whyExhausted(c.host, &c.usage) != "" || slices.Contains(skip, c) {
			continue
		}
		if scored := pl.score(c, others, failedOn); best == nil || scored.Score > choice.Score {
			best, choice = c, scored
		}
		if compared++; compared >= pl.limit || compared >= pl.window && pl.satisfies(choice) {
			break
		}
	}
	choice.Evaluated, choice.Filtered, choice.Exhausted = i+len(pl.filtered), len(pl.filtered), i-compared
	return best, choice
}

// place finds a node for a, which is filled in but for that, and reports whether it did.
// prefer is a node to take if it has room, or nil.
func (pl *placer) place(a *state.Alloc, prefer *host) bool {
	if prefer != nil && prefer.Schedulable() && pl.feasible(prefer.Node) && pl.placeOn(a, pl.newCandidate(prefer)) {
		return true
	}
	var failedOn []string
	for _, r := range a.Reschedules {
		failedOn = append(failedOn, r.PrevNodeID)
	}
	for outOfPorts := []*candidate(nil); ; {
		c, choice := pl.best(outOfPorts, failedOn)
		if c == nil {
			return pl.preempt(a, pl.candidates)
		}
		if a.Choice = choice; pl.placeOn(a, c) {
			return true
		}
		outOfPorts = append(outOfPorts, c)
	}
}

// placeOn puts a on c if it has room.
func (pl *placer) placeOn(a *state.Alloc, c *candidate) (ok bool) {
	if pl.brokenLimit(c) != "" || pl.whyExhausted(c.host, &c.usage) != "" {
		return false
	}
	if a.Ports, ok = pl.assignPorts(pl.clusterView, c.host); ok {
		a.NodeID, a.NodeName, a.Load = c.ID, c.Name, pl.load
		pl.occupy(a)
		pl.Places = append(pl.Places, a)
	}
	return ok
}

// failureMetrics says why none of candidates took the group.
func (pl *placer) failureMetrics(candidates []*candidate) *api.AllocationMetric {
	m := &api.AllocationMetric{
		NodePool: *pl.requirements.spec.NodePool, NodesAvailable: map[string]int{}, ClassFiltered: map[string]int{}, ConstraintFiltered: map[string]int{},
		ClassExhausted: map[string]int{}, DimensionExhausted: map[string]int{},
	}
	for _, n := range pl.nodes {
		if state.PoolCovers(m.NodePool, n.NodePool) {
			m.NodesInPool++
		}
		if pl.inScope(n) {
			m.NodesAvailable[n.Datacenter]++
		}
	}
	if len(m.NodesAvailable) == 0 {
		for _, datacenter := range pl.requirements.spec.Datacenters {
			m.NodesAvailable[datacenter] = 0
		}
	}
	count := func(v rejectedNode, total *int, byClass, byCause map[string]int) {
		m.NodesEvaluated, *total, byCause[v.why] = m.NodesEvaluated+1, *total+1, byCause[v.why]+1
		if v.NodeClass != "" {
			byClass[v.NodeClass]++
		}
	}
	for _, v := range pl.filtered {
		count(v, &m.NodesFiltered, m.ClassFiltered, m.ConstraintFiltered)
	}
	for _, c := range candidates {
		why := pl.whyExhausted(c.host, &c.usage)
		if why == "" {
			why = "network: dynamic port selection failed"
		}
		if quota := pl.brokenLimit(c); quota != "" {
			count(rejectedNode{c.Node, quota}, &m.NodesFiltered, m.ClassFiltered, m.ConstraintFiltered)
		} else {
			count(rejectedNode{c.Node, why}, &m.NodesExhausted, m.ClassExhausted, m.DimensionExhausted)
		}
	}
	return m
}
