package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// A histogram counts a job's allocations, or one group's, by an attribute of their nodes.
type histogram struct {
	attribute, group string
	counts           map[string]*int
}

// at returns the count for a node's value, which stays current; or nil if the node lacks the attribute.
func (h *histogram) at(n *state.Node) *int {
	value, found := resolve(h.attribute, n)
	if !found {
		return nil
	}
	return h.of(value)
}

func (h *histogram) of(value string) *int {
	if h.counts[value] == nil {
		h.counts[value] = new(int)
	}
	return h.counts[value]
}

func (h *histogram) add(f *clusterView, a *state.Alloc, n int) {
	if h.group == "" || h.group == a.Group {
		if count := h.at(f.host(a.NodeID).Node); count != nil {
			*count += n
		}
	}
}

// histogram returns the counts of the job's allocations as the plan leaves them. An empty group is all of them.
func (p *planner) histogram(attribute, group string) *histogram {
	for _, h := range p.histograms {
		if h.attribute == attribute && h.group == group {
			return h
		}
	}
	h := &histogram{attribute, group, map[string]*int{}}
	for _, a := range slices.Concat(p.allocs, p.Places) {
		if a.Active() && !p.released[a.ID] {
			h.add(p.clusterView, a, +1)
		}
	}
	p.histograms = append(p.histograms, h)
	return h
}

// A distinctLimit is a distinct_hosts or distinct_property constraint.
type distinctLimit struct {
	*histogram
	limit int
	name  string
}

func (p *planner) distinctLimits(d *requirements) (quotas []distinctLimit) {
	for group, constraints := range [][]*api.Constraint{d.spec.Constraints, d.ownConstraints()} {
		scope := []string{"", *d.group.Name}[group]
		for _, c := range constraints {
			switch {
			case c.Operand == api.ConstraintDistinctHosts && c.RTarget != "false":
				quotas = append(quotas, distinctLimit{p.histogram(nodeIDAttribute, scope), 1, c.Operand})
			case c.Operand == api.ConstraintDistinctProperty:
				limit, _ := strconv.Atoi(c.RTarget)
				limit = cmp.Or(limit, 1)
				quotas = append(quotas, distinctLimit{p.histogram(c.LTarget, scope), limit, fmt.Sprintf("%s: %s allows %d", c.Operand, c.LTarget, limit)})
			}
		}
	}
	return quotas
}

// A spread is a spread block, for a group with that count.
type spread struct {
	*histogram
	weight  float64            // its share among the group's spreads
	count   float64            // of the group
	targets map[string]float64 // how many each named value should get; nil for an even spread
	rest    float64            // how many the other values should get between them
}

func (p *planner) spreads(d *requirements) (spreads []spread) {
	blocks, total := slices.Concat(d.spec.Spreads, d.group.Spreads), 0.0
	for _, block := range blocks {
		total += float64(*block.Weight)
	}
	for _, block := range blocks {
		count := float64(*d.group.Count)
		s := spread{histogram: p.histogram(block.Attribute, *d.group.Name), weight: float64(*block.Weight) / max(total, 1), count: count, rest: count}
		for _, target := range block.SpreadTarget {
			if s.targets == nil {
				s.targets = map[string]float64{}
			}
			if target.Value != "*" {
				s.targets[target.Value] = count * float64(target.Percent) / 100
				s.rest -= s.targets[target.Value]
			}
		}
		spreads = append(spreads, s)
	}
	return spreads
}

// A spreadShare is how one node stands in one spread.
type spreadShare struct {
	*spread
	current *int // nil if the node lacks the attribute
	desired float64
	named   bool
}

func (s *spread) shareOf(n *state.Node) spreadShare {
	value, _ := resolve(s.attribute, n)
	wants, named := s.targets[value]
	if !named {
		wants = s.rest
	}
	return spreadShare{s, s.at(n), wants, named}
}

// score falls by a whole point for each allocation beyond an even or wanted share, which outweighs bin packing.
// others is how many allocations are on the values that no target names.
func (s spreadShare) score(others int) float64 {
	if s.current == nil {
		return s.weight * -(s.count + 2)
	}
	has := float64(*s.current)
	if s.targets != nil && !s.named {
		has = float64(others)
	}
	if s.targets == nil {
		return s.weight * -has
	} else if has < s.desired {
		return s.weight * (s.desired - has) / s.desired
	}
	return s.weight * (s.desired - has - 2)
}

func (s *spread) others() (n int) {
	if s.targets != nil {
		for value, count := range s.counts {
			if _, named := s.targets[value]; !named {
				n += *count
			}
		}
	}
	return n
}
