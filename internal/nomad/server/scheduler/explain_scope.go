package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// A job's pool, datacenters and constraints are meant to leave nodes out, so they are a cause only if they leave none.

// suitableNodes returns the nodes that the job's own choices allow. A choice that allows
// none is reported and then passed over, so that the causes behind it are found too.
func (g *groupExplainer) suitableNodes() []*state.Node {
	nodes := g.nodes
	if !g.seesNodes {
		nodes = g.pl.nodes
	} else if len(nodes) == 0 {
		g.report.Find(why.Finding{
			Cause: CauseNoNodes, Problem: g.subject + " has no node to run on.", Evidence: []string{"No client is there to take it."},
			Fix: "Start an agent with client { enabled = true }.",
		})
		return nil
	}
	spec := g.pl.requirements.spec
	nodes, ok := g.narrow(nodes, choice{
		cause: CauseNodePool, text: fmt.Sprintf("node_pool = %q", *spec.NodePool), attribute: "${node.pool}",
		allows: func(n *state.Node) bool { return state.PoolCovers(*spec.NodePool, n.NodePool) },
		fix:    "Change the job's node_pool, or start a client with that node_pool.",
	})
	if !ok {
		return nil
	}
	nodes, ok = g.narrow(nodes, choice{
		cause: CauseDatacenter, text: "datacenters = " + quoteList(spec.Datacenters), attribute: "${node.datacenter}", allows: g.pl.inDatacenters,
		fix: "Change the job's datacenters, or start a client in one of them.",
	})
	for _, c := range g.pl.conditions {
		if !ok {
			break
		}
		attribute := c.left
		if !strings.HasPrefix(attribute, "${") {
			attribute = c.right
		}
		fix := "Change or remove the constraint, or add a node that meets it."
		if strings.HasPrefix(attribute, "${meta.") {
			fix = "Change the constraint, or set the key on a node: muster node meta apply -node-id NODE KEY=VALUE"
		}
		nodes, ok = g.narrow(nodes, choice{cause: CauseConstraint, text: "the constraint " + strings.TrimSpace(c.String()), attribute: attribute, allows: c.holds, fix: fix})
	}
	return nodes
}

// A choice is a setting by which a job selects nodes.
type choice struct {
	cause     why.Cause
	text, fix string
	attribute string // the one that it looks at
	allows    func(*state.Node) bool
}

// narrow returns those of nodes that c allows. If there are none it reports c, and returns all of nodes, or false if the caller may be told no more.
func (g *groupExplainer) narrow(nodes []*state.Node, c choice) (_ []*state.Node, ok bool) {
	var allowed []*state.Node
	for _, n := range nodes {
		if c.allows(n) {
			allowed = append(allowed, n)
		}
	}
	if len(allowed) > 0 {
		if len(allowed) < len(nodes) && g.seesNodes {
			g.narrowed = append(g.narrowed, fmt.Sprintf("Of %s, %s leaves %d.", why.Count(len(nodes), "node"), c.text, len(allowed)))
		}
		return allowed, true
	}
	finding := why.Finding{Cause: c.cause, Fix: c.fix}
	if !g.seesNodes {
		finding.Problem = fmt.Sprintf("%s finds no ready and eligible node that meets %s.", g.subject, c.text)
		g.report.Find(finding)
		return nil, false
	}
	finding.Problem = fmt.Sprintf("%s finds no node that meets %s.", g.subject, c.text)
	finding.Evidence = append(slices.Clone(g.narrowed), fmt.Sprintf("The nodes have %s: %s.", c.attribute, valuesOf(c.attribute, nodes)))
	g.report.Find(finding)
	return nodes, true
}

// valuesOf lists the values that nodes have for an attribute, the most common first.
func valuesOf(attribute string, nodes []*state.Node) string {
	counts := map[string]int{}
	for _, n := range nodes {
		text := "not set"
		if value, found := resolve(attribute, n); found {
			text = fmt.Sprintf("%.100q", value)
		}
		counts[text]++
	}
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	for i, value := range values {
		values[i] = fmt.Sprintf("%s (%s)", value, why.Count(counts[value], "node"))
	}
	return why.List(values)
}

// quoteList writes a list as a job file does.
func quoteList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
