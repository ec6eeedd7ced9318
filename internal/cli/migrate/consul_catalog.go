package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/consul/catalog"
)

func queries(m *migration) *kind[api.PreparedQueryDefinition] {
	type query = api.PreparedQueryDefinition
	return &kind[query]{
		name: "prepared query", key: func(q query) string { return q.ID },
		label: func(q query) string { return cmp.Or(q.Name, "(unnamed) for "+q.Service.Service) }, // the ID works as a secret
		list:  func(s *side) ([]query, error) { return get[[]query](s, "/v1/query") },
		obstacle: func(q query) string {
			if q.Session != "" {
				return "it ends with its session"
			}
			return ""
		},
		write: func(q query, had *query) error {
			if had == nil {
				return m.target.put("/v1/query/"+url.PathEscape(q.ID)+"/import", q)
			}
			return m.target.put("/v1/query/"+url.PathEscape(q.ID), q)
		},
	}
}

type instance struct {
	node string
	*api.AgentService
}

// An inventory is what one side's catalog holds of the nodes that have no agent.
type inventory struct {
	agents    map[string]bool // the nodes that have an agent, in lower case
	nodes     []api.Node
	instances []instance
	checks    []api.HealthCheck
}

// takeInventory reads one side's catalog. A node counts as an agent's if it has the serfHealth check, even a failing one: the
// agent could not come back under a name that was registered through the catalog.
func (m *migration) takeInventory(s *side) (*inventory, error) {
	checks, badChecks := get[[]api.HealthCheck](s, "/v1/health/state/any")
	nodes, badNodes := get[[]api.Node](s, "/v1/catalog/nodes")
	if err := cmp.Or(badChecks, badNodes); err != nil {
		return nil, err
	}
	inv := &inventory{agents: map[string]bool{}}
	for _, check := range checks {
		if check.CheckID == catalog.SerfCheckID {
			inv.agents[strings.ToLower(check.Node)] = true
		}
	}
	inv.checks = slices.DeleteFunc(checks, func(c api.HealthCheck) bool { return inv.hasAgent(c.Node) })
	for _, node := range nodes {
		external := !inv.hasAgent(node.Node)
		if !external && (m.writing || s == m.target) {
			continue
		}
		whole, err := get[api.CatalogNode](s, "/v1/catalog/node/"+url.PathEscape(node.Node))
		if err != nil {
			return nil, err
		}
		node.Datacenter = ""
		if external {
			inv.nodes = append(inv.nodes, node)
		}
		for _, id := range slices.Sorted(maps.Keys(whole.Services)) {
			whole.Services[id].Datacenter = ""
			if external {
				inv.instances = append(inv.instances, instance{node.Node, whole.Services[id]})
			} else if id != catalog.ServerService {
				m.addFinding("agent's service", node.Node+"/"+id, notCarried, "the Muster agent on that node must register it")
			}
		}
	}
	return inv, nil
}

func (inv *inventory) hasAgent(node string) bool { return inv.agents[strings.ToLower(node)] }

// catalogSteps returns the steps that copy external nodes, with their services and checks.
func catalogSteps(m *migration) []step {
	of := map[*side]*inventory{}
	readCatalogs := func() (err error) {
		for _, s := range []*side{m.source, m.target} {
			if of[s], err = m.takeInventory(s); err != nil {
				return fmt.Errorf("read the catalog: %w", err)
			}
		}
		return nil
	}
	register := func(r api.CatalogRegistration) error { return m.target.put("/v1/catalog/register", r) }
	// Without this, registering on a node that was refused would make one with no address.
	nodeObstacle := func(node string) string {
		if of[m.target].hasAgent(node) {
			return "an agent of the target has its node's name"
		}
		if m.refusals[object{"external node", node}] != "" {
			return "its node is not carried"
		}
		return ""
	}
	nodes := &kind[api.Node]{
		name: "external node",
		key:  func(n api.Node) string { return n.Node },
		list: func(s *side) ([]api.Node, error) { return of[s].nodes, nil },
		obstacle: func(n api.Node) string {
			return cmp.Or(m.refusals[object{"external node", n.Node}], nodeObstacle(n.Node))
		},
		write: func(n api.Node, _ *api.Node) error {
			return register(api.CatalogRegistration{
				ID:              n.ID,
				Node:            n.Node,
				Address:         n.Address,
				TaggedAddresses: n.TaggedAddresses,
				NodeMeta:        n.Meta,
				Locality:        n.Locality,
			})
		},
	}
	services := &kind[instance]{
		name:     "external service",
		key:      func(i instance) string { return i.node + "\x00" + i.ID },
		label:    func(i instance) string { return i.node + "/" + i.ID },
		list:     func(s *side) ([]instance, error) { return of[s].instances, nil },
		obstacle: func(i instance) string { return nodeObstacle(i.node) },
		write: func(i instance, _ *instance) error {
			return register(api.CatalogRegistration{Node: i.node, SkipNodeUpdate: true, Service: i.AgentService})
		},
	}
	type check = api.HealthCheck
	checks := &kind[check]{
		name:     "external check",
		key:      func(c check) string { return c.Node + "\x00" + c.CheckID },
		label:    func(c check) string { return c.Node + "/" + c.CheckID },
		list:     func(s *side) ([]check, error) { return of[s].checks, nil },
		obstacle: func(c check) string { return nodeObstacle(c.Node) },
		compare: func(want, had check) string {
			// A monitor rewrites Output, and ServiceTags are the service's.
			had.Output = want.Output
			had.ServiceTags = want.ServiceTags
			return differing(&want, &had)
		},
		write: func(c check, _ *check) error {
			return register(api.CatalogRegistration{Node: c.Node, SkipNodeUpdate: true, Checks: api.HealthChecks{&c}})
		},
	}
	return []step{readCatalogs, nodes.step(m), services.step(m), checks.step(m)}
}
