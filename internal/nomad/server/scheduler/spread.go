package scheduler

import (
	"slices"

	"muster/internal/nomad/server/state"
)

// A spread is a spread block, for a group with that count.
type spread struct {
	*histogram
	weight  float64            // its share among the group's spreads
	count   float64            // of the group
	targets map[string]float64 // how many each named value should get; nil for an even spread
	rest    float64            // how many the other values should get between them
}

func (p *planner) spreads(req *requirements) (spreads []spread) {
	blocks := slices.Concat(req.spec.Spreads, req.group.Spreads)
	total := 0.0
	for _, block := range blocks {
		total += float64(*block.Weight)
	}
	for _, block := range blocks {
		count := float64(*req.group.Count)
		s := spread{histogram: p.histogram(block.Attribute, *req.group.Name), weight: float64(*block.Weight) / max(total, 1), count: count, rest: count}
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

// A spreadShare is the current and the desired count for one node's value of a spread's attribute.
type spreadShare struct {
	*spread
	current *int // nil if the node lacks the attribute
	desired float64
	named   bool // a target names the value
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

// others counts the allocations on the values that no target names.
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
