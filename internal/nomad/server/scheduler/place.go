package scheduler

import (
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
)

// A placement compares a window of nodes that have room. The window is the group's count, within
// these bounds, or maxWindow if the group has a spread or a device affinity. The placement looks further while no node
// meets the group's affinities and spread targets.
const (
	minWindow = 32
	maxWindow = 512
)

// A placer finds nodes for one group of one version of a job.
type placer struct {
	*planner
	*requirements
	window      int        // nodes to compare; see minWindow
	maxCompared int        // the most nodes to compare, however poorly they score
	own         *histogram // the group's allocations by node
	limits      []distinctLimit
	spreads     []spread
	affinities  []affinity
	placing     *state.Alloc // the latest allocation that a node was sought for

	// The schedulable nodes are looked at only as far as needed, from the one that firstNode gives.
	start, seen int
	candidates  []*candidate
	filtered    []rejectedNode // the nodes seen that are in scope and infeasible
}

// A candidate is a feasible host, with what its score is made from.
type candidate struct {
	*host
	own         *int   // the group's allocations on the host
	limitCounts []*int // one for each of placer.limits
	shares      []spreadShare
	affinity    float64
	rating      rating
	position    int // in the schedulable nodes
}

// A rating is what best has worked out about a candidate.
type rating struct {
	known   bool
	changes int // of the host at that time
	full    bool
	choice  state.PlacementMetrics
}

// rate returns whether c has room, and its score. Unless the score depends on other
// hosts or on the allocation, it is worked out again only when the host has changed.
func (pl *placer) rate(c *candidate, others []int, failedOn []string) *rating {
	lasts := len(pl.spreads) == 0 && len(failedOn) == 0
	r := &c.rating
	if lasts && r.known && r.changes == c.changes {
		return r
	}
	*r = rating{known: lasts, changes: c.changes, full: pl.whyExhausted(c.host, &c.usage) != ""}
	if !r.full {
		r.choice = pl.score(c, others, failedOn)
	}
	return r
}

// A rejectedNode is a node that did not take the group, with the reason.
type rejectedNode struct {
	*state.Node
	why string
}

// placer returns the placer of one group of a version, and makes it at the first call.
func (p *planner) placer(spec *api.Job, name string) *placer {
	for _, known := range p.placers {
		if known.requirements.spec == spec && *known.group.Name == name {
			return known
		}
	}
	req := newRequirements(spec, spec.LookupTaskGroup(name))
	req.snapshot = p.state
	pl := &placer{
		planner:      p,
		requirements: req,
		window:       min(max(*req.group.Count, minWindow), maxWindow),
		maxCompared:  len(p.nodes),
		start:        p.firstNode(),
		own:          p.histogram(nodeIDAttribute, name),
		limits:       p.distinctLimits(req),
		spreads:      p.spreads(req),
		affinities:   affinities(req),
	}
	if len(pl.spreads) > 0 || req.devices.hasAffinities() {
		pl.window = maxWindow
	}
	if limit := p.settings.NodeLimitForFeasibilityChecks; limit > 0 && len(pl.spreads)+len(pl.affinities) > 0 {
		pl.maxCompared = int(min(limit, math.MaxInt32))
		pl.window = pl.maxCompared
	}
	p.placers = append(p.placers, pl)
	p.latest = pl
	return pl
}

// firstNode returns where in the nodes a new placer starts to look. When bin packing, it goes on from the first node
// on which the placer before it had room. A node then gets many allocations at once, and fetches and reports them together.
func (view *clusterView) firstNode() int {
	if view.settings.SchedulerAlgorithm != api.SchedulerAlgorithmSpread {
		if at, ok := view.resumeAt(); ok {
			return at
		}
	}
	return view.random.IntN(len(view.nodes) + 1)
}

// resumeAt returns the position of that node, if there is one.
func (view *clusterView) resumeAt() (position int, ok bool) {
	if view.latest == nil {
		return view.carried, view.carried > 0
	}
	for _, c := range view.latest.candidates {
		if !c.rating.full {
			return c.position, true
		}
	}
	return 0, false
}

// candidate returns the i'th feasible host, or nil if there are not so many.
func (pl *placer) candidate(i int) *candidate {
	for ; i >= len(pl.candidates); pl.seen++ {
		if pl.seen == len(pl.nodes) {
			return nil
		}
		position := (pl.start + pl.seen) % len(pl.nodes)
		n := pl.nodes[position]
		if !pl.inScope(n) {
			continue
		}
		if why := pl.whyInfeasible(n); why != "" {
			pl.filtered = append(pl.filtered, rejectedNode{n, why})
		} else {
			c := pl.newCandidate(pl.hostOf(n))
			c.position = position
			pl.candidates = append(pl.candidates, c)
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

// whyExcluded says what keeps the allocation that is being placed from a feasible host, however much room that has, or returns "".
func (pl *placer) whyExcluded(c *candidate) string {
	if why := pl.brokenLimit(c); why != "" {
		return why
	}
	return pl.whyNoCSI(pl.placing, c.host)
}

// best returns the best candidate that has room and is not in skip, or nil.
func (pl *placer) best(skip []*candidate, failedOn []string) (best *candidate, choice state.PlacementMetrics) {
	others := make([]int, len(pl.spreads))
	for i := range others {
		others[i] = pl.spreads[i].others()
	}
	mayExclude := len(pl.limits)+len(pl.group.Volumes) > 0
	i := 0
	compared := 0
	for c := pl.candidate(0); c != nil; c = pl.candidate(i) {
		i++
		if mayExclude && pl.whyExcluded(c) != "" || slices.Contains(skip, c) {
			continue
		}
		r := pl.rate(c, others, failedOn)
		if r.full {
			continue
		}
		if best == nil || r.choice.Score > choice.Score {
			best = c
			choice = r.choice
		}
		compared++
		if compared >= pl.maxCompared || compared >= pl.window && pl.satisfies(choice) {
			break
		}
	}
	choice.Evaluated = i + len(pl.filtered)
	choice.Filtered = len(pl.filtered)
	choice.Exhausted = i - compared
	return best, choice
}

// place finds a node for an allocation that lacks only that, and reports whether it did.
// prefer is a node to take if it has room, or nil.
func (pl *placer) place(a *state.Alloc, prefer *host) bool {
	pl.placing = a
	if pl.whyCSIUnavailable(a) != "" && pl.candidate(0) != nil { // one node is enough to give the reason
		return false
	}
	if prefer != nil && prefer.Schedulable() && pl.feasible(prefer.Node) {
		placed := pl.placeOn(a, pl.newCandidate(prefer))
		if placed {
			return true
		}
	}
	var failedOn []string
	for _, r := range a.Reschedules {
		failedOn = append(failedOn, r.PrevNodeID)
	}
	var outOfPorts []*candidate
	for {
		c, choice := pl.best(outOfPorts, failedOn)
		if c == nil {
			return pl.preempt(a, pl.candidates)
		}
		a.Choice = choice
		placed := pl.placeOn(a, c)
		if placed {
			return true
		}
		outOfPorts = append(outOfPorts, c)
	}
}

// placeOn adds an allocation on c to the plan if c has room, and reports whether it did.
func (pl *placer) placeOn(a *state.Alloc, c *candidate) (ok bool) {
	pl.placing = a
	if pl.whyExcluded(c) != "" || pl.whyExhausted(c.host, &c.usage) != "" {
		return false
	}
	a.Ports, ok = pl.assignPorts(pl.random, c.host)
	if ok {
		a.NodeID = c.ID
		a.NodeName = c.Name
		a.Load = pl.loadOn(c.host)
		if pl.cores > 0 {
			a.Cores = c.FreeCores(&c.usage, pl.cores)
			a.CoreMHz = nodeapi.CoreMHz(c.NodeResources.Cpu)
		}
		pl.assignHostVolumes(a, c.host)
		if pl.devices != nil {
			a.Devices, _, _ = pl.devices.assign(c.Node, &c.usage) // whyExhausted has found enough
		}
		pl.occupy(a)
		pl.csi.add(a)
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
		m.NodesEvaluated++
		*total++
		byCause[v.why]++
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
		if excluded := pl.whyExcluded(c); excluded != "" {
			count(rejectedNode{c.Node, excluded}, &m.NodesFiltered, m.ClassFiltered, m.ConstraintFiltered)
		} else {
			count(rejectedNode{c.Node, why}, &m.NodesExhausted, m.ClassExhausted, m.DimensionExhausted)
		}
	}
	return m
}
