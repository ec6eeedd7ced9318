package diagnose

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	services "muster/internal/consul/diagnose"
	"muster/internal/lib/shell"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/ops/why"
)

const partRoute = "route"

// A path is one way through a chain. It ends at a target, and at those that stand in while that has no healthy instance.
type path struct {
	steps   []string
	targets []*chain.Target
}

func (p path) leadsTo(service string) bool {
	return slices.ContainsFunc(p.targets, func(t *chain.Target) bool { return t.Service == service })
}

// pathsOf returns one path to each resolver that can get traffic.
func pathsOf(c *chain.Chain) (paths []path) {
	seen := map[string]bool{}
	var walk func(name string, steps []string)
	walk = func(name string, steps []string) {
		if seen[name] {
			return
		}
		seen[name] = true
		node := c.Nodes[name]
		for i, route := range node.Routes {
			walk(route.NextNode, append(slices.Clip(steps), fmt.Sprintf("route %d of the service-router", i+1)))
		}
		for _, split := range node.Splits {
			if split.Weight > 0 {
				walk(split.NextNode, append(slices.Clip(steps), fmt.Sprintf("a share of %v%% in the service-splitter", split.Weight)))
			}
		}
		if node.Resolver == nil {
			return
		}
		p := path{steps, []*chain.Target{c.Targets[node.Resolver.Target]}}
		for _, id := range cmp.Or(node.Resolver.Failover, new(chain.NodeFailover)).Targets {
			p.targets = append(p.targets, c.Targets[id])
		}
		paths = append(paths, p)
	}
	walk(c.StartNode, nil)
	return paths
}

// chain returns an upstream's discovery chain, or nil after it has noted why not.
func (q *inquiry) chain(u upstream) *chain.Chain {
	key := upstream{name: u.name, datacenter: u.datacenter}
	if compiled, asked := q.chains[key]; asked {
		return compiled
	}
	if len(q.chains) == maxChains {
		q.Skip(why.Gap{Part: partRoute, Reason: fmt.Sprintf("only %d discovery chains are followed", maxChains)})
		return nil
	}
	var reply entry.ChainReply
	if q.Sees(partRoute, acl.ServiceRead.On(u.name)) {
		_ = q.Read(partRoute, entry.ChainPath+url.PathEscape(u.name), url.Values{"compile-dc": {u.datacenter}}, &reply) // the report has any failure
	}
	q.chains[key] = reply.Chain
	return reply.Chain
}

// follow looks at where an upstream leads. Of another service's chain, only the paths to the destination count.
func (q *inquiry) follow(u upstream) {
	compiled := q.chain(u)
	if compiled == nil {
		q.intention(q.destinationEnd(q.destination))
		return
	}
	if !chain.IsHTTP(cmp.Or(u.protocol, compiled.Protocol)) && compiled.Nodes[compiled.StartNode].Type != chain.ResolverNode {
		q.Find(why.Finding{
			Cause: ProtocolMismatch, Problem: fmt.Sprintf("The upstream of %q to %q is tcp, so the router or splitter of %[2]q cannot look at its requests.", q.source, u.name),
			Evidence: []string{fmt.Sprintf("the protocol of %q is %s", u.name, compiled.Protocol)}, Fix: "Remove protocol from the upstream's config.",
		})
	}
	for _, p := range pathsOf(compiled) {
		if u.name == q.destination || p.leadsTo(q.destination) {
			q.path(u, compiled, p)
		}
	}
}

// path looks at a path's targets, up to the first that has a healthy instance.
func (q *inquiry) path(u upstream, compiled *chain.Chain, p path) {
	for i, t := range p.targets {
		if q.targets++; q.targets > maxTargets {
			q.Skip(why.Gap{Part: partRoute, Reason: fmt.Sprintf("only %d targets are looked at", maxTargets)})
			return
		}
		how := fmt.Sprintf("%q leads to %s", u.name, describeTarget(t))
		if len(p.steps) > 0 {
			how += ", by " + strings.Join(p.steps, " and ")
		}
		if i > 0 {
			how += ", as a failover"
		}
		if t.Service != u.name || t.ServiceSubset != "" || t.Datacenter != q.agent.Datacenter {
			q.Note("%s.", how)
		}
		if healthy := q.target(u, compiled, t, how); healthy {
			return
		}
	}
}

func describeTarget(t *chain.Target) string {
	if t.ServiceSubset != "" {
		return fmt.Sprintf("the subset %q of %q in %s", t.ServiceSubset, t.Service, t.Datacenter)
	}
	return fmt.Sprintf("%q in %s", t.Service, t.Datacenter)
}

// target looks at one target, and reports whether it has a healthy instance. how says how the route comes to it.
func (q *inquiry) target(u upstream, compiled *chain.Chain, t *chain.Target, how string) (healthy bool) {
	local := t.Datacenter == q.agent.Datacenter
	e := &end{name: t.Service}
	if local {
		e = q.destinationEnd(t.Service)
	} else {
		q.meshGateways(cmp.Or(u.gatewayMode, t.MeshGateway.Mode), t.Datacenter)
	}
	listed := e.mesh
	if !local || t.ServiceSubset != "" {
		listed = q.listTarget(t)
	}
	if !local {
		e.mesh = listed
	}
	q.protocols(cmp.Or(u.protocol, compiled.Protocol), e)
	q.intention(e)

	takesWarning := t.ServiceSubset != "" && !t.Subset.OnlyPassing
	healthy = slices.ContainsFunc(listed.Instances, func(i catalog.Instance) bool {
		return i.Status() == catalog.Passing || takesWarning && i.Status() == catalog.Warning
	})
	// In this datacenter, the findings about the service say why an instance is not healthy or not there.
	explained := local && (len(listed.Instances) > 0 || len(e.mesh.Instances) == 0 && t.Service == u.name)
	if !healthy && listed.Whole && !explained {
		q.Find(q.emptyRoute(u, t, how, len(listed.Instances)))
	}
	return healthy
}

// listTarget lists a target's instances as a proxy does.
func (q *inquiry) listTarget(t *chain.Target) services.Listing {
	part := "instances of " + describeTarget(t)
	if !q.Sees(part, acl.ServiceRead.On(t.Service)) {
		return services.Listing{}
	}
	query := url.Values{"dc": {t.Datacenter}, "merge-central-config": {""}}
	if t.Subset.Filter != "" {
		query.Set("filter", fmt.Sprintf("(%s) or Service.Kind == %q", t.Subset.Filter, catalog.TerminatingKind))
	}
	if !slices.Contains(q.datacenters(), t.Datacenter) {
		return services.Listing{Answered: true, Whole: true}
	}
	return q.List(part, catalog.ForMesh, t.Service, query)
}

// datacenters returns those that the servers know.
func (q *inquiry) datacenters() []string {
	if q.known == nil {
		q.known = []string{q.agent.Datacenter}
		_ = q.Read(partRoute, "/v1/catalog/datacenters", nil, &q.known) // the report has any failure
	}
	return q.known
}

func (q *inquiry) emptyRoute(u upstream, t *chain.Target, how string, listed int) why.Finding {
	f := why.Finding{
		Cause: EmptyRoute, Problem: fmt.Sprintf("The route leads to %s, which has no healthy instance in the mesh.", describeTarget(t)),
		Evidence: []string{how, fmt.Sprintf("it has %s there", why.Count(listed, "instance"))},
		Fix:      fmt.Sprintf("Start an instance with a sidecar there, or change the upstream or the router, splitter or resolver of %q that leads there.", u.name),
	}
	if t.Subset.Filter != "" {
		f.Evidence = append(f.Evidence, "the subset's filter, which the sidecar's registration must meet, is: "+t.Subset.Filter)
	}
	if !slices.Contains(q.datacenters(), t.Datacenter) {
		f.Evidence = []string{how, "the known datacenters are: " + why.List(q.known)}
		f.Fix = "Correct the datacenter's name in the upstream or the service-resolver, or join its servers with `muster join -wan`."
	} else if t.Datacenter != q.agent.Datacenter {
		f.Fix += fmt.Sprintf(" On an agent there, `muster why service %s` has more.", shell.Quote(t.Service))
	}
	return f
}

// meshGateways finds a datacenter that lacks the mesh gateway that a mode calls for.
func (q *inquiry) meshGateways(mode, datacenter string) {
	if !slices.Contains(q.datacenters(), datacenter) {
		return
	}
	needed := map[string][]string{"local": {q.agent.Datacenter, datacenter}, "remote": {datacenter}}
	for _, in := range needed[mode] {
		part := "mesh gateways of " + in
		var gateways []catalog.Instance
		if q.Request.Caller.Anonymous { // no header tells that token of hidden rows
			q.Sees(part, acl.ServiceRead.Over(acl.Tree, ""), acl.NodeRead.Over(acl.Tree, ""))
		}
		_ = q.Read(part, catalog.MeshGatewaysPath, url.Values{"dc": {in}}, &gateways) // the report has any failure
		passing := slices.ContainsFunc(gateways, func(i catalog.Instance) bool { return i.Status() == catalog.Passing })
		if !passing && slices.Contains(q.Checked, part) {
			q.Find(why.Finding{
				Cause: NoMeshGateway, Problem: fmt.Sprintf("The datacenter %s has no healthy mesh gateway.", in),
				Evidence: []string{fmt.Sprintf("the way to %s has the mesh gateway mode %q, and the catalog there has %s", datacenter, mode, why.Count(len(gateways), "gateway"))},
				Fix:      "Start one there with `muster connect proxy -gateway mesh -register -service mesh-gateway`, or set the mode to none if the datacenters can reach each other directly.",
			})
		}
	}
}
