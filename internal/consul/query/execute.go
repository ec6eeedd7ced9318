package query

import (
	"math/rand/v2"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

// Find returns the query with that ID or name. Failing that, it returns the template whose name is the
// longest prefix of idOrName, with its placeholders filled in, or else nil. A template is not found by its ID.
func Find(s *store.Snapshot, idOrName string) (*Query, error) {
	if len(idOrName) > maxName {
		return nil, nil
	}
	if q := get(s, idOrName); q != nil {
		if q.isTemplate() {
			return nil, nil
		}
		return q, nil
	}
	for cut := len(idOrName); cut >= 0; cut-- {
		switch q := byName.First(s, strings.ToLower(idOrName[:cut])); {
		case q == nil:
		case q.isTemplate():
			return q.render(idOrName, cut)
		case cut == len(idOrName):
			return q, nil
		}
	}
	return nil, nil
}

// Lookup returns the lookup of the query's instances.
func (s *Selector) Lookup() catalog.Lookup {
	if s.Connect {
		return catalog.ForMesh
	}
	return catalog.ByName
}

// Execute returns the instances that s selects. They are in order of distance from the Near node, if by may
// read that node, and otherwise in random order. agent is the node that "_agent" stands for.
// The instances must have passed ACLs already. Execute does not modify the slice.
func (s *Selector) Execute(state *store.Snapshot, instances []catalog.Instance, agent string, by *acl.Authorizer) []catalog.Instance {
	selected := []catalog.Instance{}
	for _, instance := range instances {
		if s.selects(instance) {
			selected = append(selected, instance)
		}
	}
	rand.Shuffle(len(selected), func(i, j int) { selected[i], selected[j] = selected[j], selected[i] })
	near := s.Near
	if near == catalog.ThisAgent {
		near = agent
	}
	catalog.SortNear(state, selected, catalog.Instance.NodeName, near, func(need acl.Need) bool { return by.Decide(need).Allowed })
	return selected
}

func (s *Selector) selects(instance catalog.Instance) bool {
	for _, check := range instance.Checks {
		failing := check.Status == catalog.Critical || s.OnlyPassing && check.Status != catalog.Passing
		if failing && !slices.Contains(s.IgnoreCheckIDs, check.CheckID) {
			return false
		}
	}
	for _, written := range s.Tags {
		if tag, negated := strings.CutPrefix(written, "!"); instance.Service.HasTag(tag) == negated {
			return false
		}
	}
	return instance.Node.HasMeta(s.NodeMeta) && instance.Service.HasMeta(s.ServiceMeta)
}
