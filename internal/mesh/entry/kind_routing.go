package entry

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/filter"
	"muster/internal/consul/catalog"
	"muster/internal/lib/pattern"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/match"
	"muster/internal/store"
)

// The kinds that make up a service's discovery chain.
const (
	ServiceRouter   Kind = "service-router"
	ServiceSplitter Kind = "service-splitter"
	ServiceResolver Kind = "service-resolver"
)

var routingKinds = []Kind{ServiceRouter, ServiceSplitter, ServiceResolver}

// maxItems bounds an entry's routes, splits, subsets, listeners and the like.
const maxItems = 1024

type (
	routerDocument struct {
		*Header
		*chain.Router
	}
	splitterDocument struct {
		*Header
		*chain.Splitter
	}
	resolverDocument struct {
		*Header
		*chain.Resolver
	}
)

func init() {
	registerRouting(kindSpec{
		name: ServiceRouter, order: 5, normalize: normalizeRouter,
		initBody: func(e *Entry) { e.Router = new(chain.Router) },
		document: documentFunc[routerDocument](func(e *Entry) routerDocument { return routerDocument{&e.Header, e.Router} }),
	})
	registerRouting(kindSpec{
		name: ServiceSplitter, order: 6, normalize: normalizeSplitter,
		initBody: func(e *Entry) { e.Splitter = new(chain.Splitter) },
		document: documentFunc[splitterDocument](func(e *Entry) splitterDocument { return splitterDocument{&e.Header, e.Splitter} }),
	})
	registerRouting(kindSpec{
		name: ServiceResolver, order: 7, normalize: normalizeResolver,
		initBody: func(e *Entry) { e.Resolver = new(chain.Resolver) },
		document: documentFunc[resolverDocument](func(e *Entry) resolverDocument { return resolverDocument{&e.Header, e.Resolver} }),
	})
	entries.OnChangeSince(store.Level2, "30-virtual-ip", func(tx *store.Tx, before, after *Entry) {
		if e := cmp.Or(after, before); slices.Contains(routingKinds, e.Kind) {
			catalog.SetConfigured(tx, e.Name, slices.ContainsFunc(routingKinds, func(k Kind) bool { return k.Get(tx.Snapshot, e.Name) != nil }))
		}
	})
}

// registerRouting adds what the three kinds have in common. As in Consul, a writer must be able to read the services that the entry leads to.
func registerRouting(spec kindSpec) {
	normalize := spec.normalize
	spec.level = store.Level2
	spec.normalize = func(p *parser, e *Entry) {
		p.requireService("Name", e.Name)
		normalize(p, e)
	}
	spec.readNeeds = serviceReadNeeds
	spec.writeNeed = acl.ServiceWrite.On
	spec.contentNeeds = func(e *Entry) (needs []acl.Need) {
		for _, service := range e.leadsTo() {
			needs = append(needs, acl.ServiceRead.On(service))
		}
		return needs
	}
	register(spec)
}

// leadsTo returns, in order, the other services that a router, a splitter or a resolver names.
func (e *Entry) leadsTo() (services []string) {
	switch {
	case e.Router != nil:
		for _, route := range e.Router.Routes {
			services = append(services, cmp.Or(route.Destination, new(chain.Destination)).Service)
		}
	case e.Splitter != nil:
		for _, split := range e.Splitter.Splits {
			services = append(services, split.Service)
		}
	case e.Resolver != nil:
		services = append(services, cmp.Or(e.Resolver.Redirect, new(chain.Reference)).Service)
		for _, failover := range e.Resolver.Failover {
			for _, r := range failover.References() {
				services = append(services, r.Service)
			}
		}
	}
	slices.Sort(services)
	return slices.DeleteFunc(slices.Compact(services), func(name string) bool { return name == "" || name == e.Name })
}

func normalizeRouter(p *parser, e *Entry) {
	each(p, "Routes", e.Router.Routes, func(route *chain.Route) {
		p.requireMatch(route.Conditions().Compile(match.Plain))
		p.requireNoError("Routes", route.Validate())
		if d := route.Destination; d != nil {
			p.requireReference("Routes", chain.Reference{Service: d.Service, ServiceSubset: d.ServiceSubset})
			p.warnOfRetries(d.Retries)
		}
	})
}

func (p *parser) warnOfRetries(r chain.Retries) {
	p.warnNoEffect("NumRetries", r.NumRetries > 0 && !r.RetryOnConnectFailure && len(r.RetryOn)+len(r.RetryOnStatusCodes) == 0, "nothing says when to retry")
}

func normalizeSplitter(p *parser, e *Entry) {
	const scale = 100 // a weight has two decimals
	total := 0.0
	seen := map[chain.Reference]bool{}
	each(p, "Splits", e.Splitter.Splits, func(split *chain.Split) {
		r := chain.Reference{Service: cmp.Or(split.Service, e.Name), ServiceSubset: split.ServiceSubset}
		p.requireReference("Splits", r)
		p.require("Splits", !seen[r], "two splits lead to the same service and subset")
		p.require("Splits", 0 <= split.Weight && split.Weight <= 100, "a Weight must be from 0 to 100")
		p.requireNoError("Splits", cmp.Or(split.RequestHeaders.Validate(), split.ResponseHeaders.Validate()))
		seen[r] = true
		scaled := math.Round(float64(split.Weight) * scale)
		split.Weight = float32(scaled / scale)
		total += scaled
	})
	p.require("Splits", total == 100*scale, "the weights of Splits must add up to 100, not %g", total/scale)
}

var (
	subsetName     = pattern.New(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	datacenterName = pattern.New(`^[a-z0-9_-]{1,64}$`)
)

func (p *parser) requireReference(path string, r chain.Reference) {
	if r.Service != "" {
		p.requireService(path, r.Service)
	}
	p.require(path, r.ServiceSubset == "" || subsetName.MatchString(r.ServiceSubset), "%.100q is not a subset's name: use up to 63 small letters, digits and dashes", r.ServiceSubset)
	p.require(path, r.Datacenter == "" || datacenterName.MatchString(r.Datacenter), "%.100q is not a datacenter's name: use small letters, digits, dashes and underscores", r.Datacenter)
}

func normalizeResolver(p *parser, e *Entry) {
	r := e.Resolver
	p.require("Subsets", max(len(r.Subsets), len(r.Failover)) <= maxItems, "Subsets and Failover may each have %d items", maxItems)
	requireSubset := func(path, name string) {
		_, defined := r.Subsets[name]
		p.require(path, defined, "%s names the subset %.100q, which is not among Subsets", path, name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Subsets)) {
		path := "Subsets." + name
		p.require(path, name != "", "a subset needs a name")
		p.requireReference(path, chain.Reference{ServiceSubset: name})
		_, err := filter.Compile[catalog.Instance](r.Subsets[name].Filter)
		p.require(path, err == nil, "the Filter of the subset %q is not valid: %v", name, err)
	}
	if r.DefaultSubset != "" {
		requireSubset("DefaultSubset", r.DefaultSubset)
	}
	if r.Redirect != nil {
		p.require("Redirect", *r.Redirect != chain.Reference{}, "Redirect needs a Service, a ServiceSubset or a Datacenter")
		p.require("Redirect", len(r.Failover) == 0, "Redirect and Failover cannot both be set")
		p.requireReference("Redirect", *r.Redirect)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Failover)) {
		if name != Wildcard {
			requireSubset("Failover", name)
		}
		p.checkFailover("Failover."+name, r.Failover[name])
	}
	if lb := r.LoadBalancer; lb != nil {
		p.requireOneOf("LoadBalancer.Policy", &lb.Policy, chain.RoundRobin, chain.Random, chain.LeastRequest, chain.RingHash, chain.Maglev)
		p.requireNoError("LoadBalancer", lb.Validate())
		p.warnNoEffect("LoadBalancer.RingHashConfig", lb.RingHashConfig != nil, "Muster's proxy hashes evenly without a ring")
	}
}

func (p *parser) checkFailover(path string, f chain.Failover) {
	short := f.Service+f.ServiceSubset != "" || len(f.Datacenters) > 0
	p.require(path, short != (len(f.Targets) > 0), "a failover needs either Targets, or some of Service, ServiceSubset and Datacenters")
	p.require(path, len(f.References()) <= maxItems, "a failover may have %d targets", maxItems)
	for _, r := range f.References() {
		p.requireReference(path, r)
	}
	if f.Policy != nil {
		p.requireOneOf(path+".Policy.Mode", &f.Policy.Mode, "sequential")
	}
}
