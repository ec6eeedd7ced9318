package scheduler

import (
	"slices"

	"muster/internal/nomad/server/state"
)

// A histogram counts a job's allocations, or one group's, by an attribute of their nodes.
type histogram struct {
	attribute, group string
	counts           map[string]*int
}

// at returns the count for a node's value of the attribute, or nil if the node has none. The count follows the plan as it grows.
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

func (h *histogram) add(view *clusterView, a *state.Alloc, n int) {
	if h.group == "" || h.group == a.Group {
		if count := h.at(view.host(a.NodeID).Node); count != nil {
			*count += n
		}
	}
}

// histogram returns the counts of the job's allocations as the plan leaves them. An empty group stands for all groups.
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
