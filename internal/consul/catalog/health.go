package catalog

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// FilterRequestedService is FilterRequestedName for a request that lists the instances of a service. A caller that
// may read only the sidecars of that name can watch them, and is always told that other instances may be hidden.
func FilterRequestedService(r *route.Request, service string) {
	need := acl.ServiceRead.Over(acl.Folded, service)
	if sidecars := need.AsSidecar(); sidecars.Sidecar && !r.Allows(need) && r.Allows(sidecars) {
		r.FilterRow(need)
		need = sidecars
	}
	r.FilterRequestedName(need)
}

// A finder picks a service's instances: its own, or those that take its traffic.
type finder struct {
	lookup  Lookup
	central CentralConfig
}

// alsoWatch is the AlsoWatch of the routes that call visibleInstances.
func (f finder) alsoWatch(r *route.Request) []store.Topic {
	return append(f.lookup.GatewayTopics(r.State, r.PathValue("service")), f.central.watch(r)...)
}

// visibleInstances returns the instances of the route's service that the caller
// may see, narrowed by ?tag and ?node-meta.
func (f finder) visibleInstances(r *route.Request) ([]Instance, error) {
	name := r.PathValue("service")
	if name == "" {
		return nil, wire.BadRequest("Missing service name")
	}
	FilterRequestedService(r, name)
	meta := nodeMeta(r)
	instances := slices.DeleteFunc(f.lookup.Instances(r.State, name), func(i Instance) bool {
		if f.lookup != ByName && !r.FilterRow(i.DestinationNeed()) {
			return true
		}
		if !r.FilterRow(i.ReadNeeds()) {
			return true
		}
		lacksTag := func(tag string) bool { return tag != "" && !i.Service.HasTag(tag) }
		return !i.Node.HasMeta(meta) || slices.ContainsFunc(r.Query["tag"], lacksTag)
	})
	for i := range instances {
		instances[i].Service = f.central.apply(r, instances[i].Service)
	}
	return instances, nil
}

func (f finder) health(r *route.Request) (any, error) {
	passing, err := r.Bool("passing")
	if err != nil {
		return nil, err
	}
	instances, err := f.visibleInstances(r)
	if err != nil {
		return nil, err
	}
	if passing {
		instances = slices.DeleteFunc(instances, func(i Instance) bool { return i.Status() != Passing })
	}
	return filterNear(r, instances, Instance.NodeName)
}

func (f finder) checks(r *route.Request) (any, error) {
	instances, err := f.visibleInstances(r)
	if err != nil {
		return nil, err
	}
	var checks []*Check
	for _, instance := range instances {
		checks = append(checks, slices.DeleteFunc(instance.Checks, func(c *Check) bool { return c.ServiceID == "" })...)
	}
	return filterNear(r, checks, nodeOfCheck)
}

func nodeChecks(r *route.Request) (any, error) {
	node, err := VisibleNode(r)
	if err != nil || node == nil {
		return []*Check{}, err
	}
	hidden := func(c *Check) bool { return !r.FilterRow(c.ReadNeeds(r.State)...) }
	return route.Filter(r, slices.DeleteFunc(ChecksOn(r.State, node.Node), hidden))
}

func checksInState(r *route.Request) (any, error) {
	state := Status(fold(r.PathValue("state")))
	if !state.Valid() && state != "any" {
		return nil, wire.BadRequest("Invalid check state %.64q: use any, passing, warning or critical", state)
	}
	var checks []*Check
	meta := nodeMeta(r)
	candidates := Checks.Scan(r.State, "")
	if state == Warning || state == Critical {
		noteHiddenChecks(r)
		candidates = failingChecks.Find(r.State, string(state))
	}
	for check := range candidates {
		// ACLs come first, so that the reply says nothing of hidden checks.
		if !r.FilterRow(check.ReadNeeds(r.State)...) {
			continue
		}
		if (state == "any" || check.Status == state) && (meta == nil || GetNode(r.State, check.Node).HasMeta(meta)) {
			checks = append(checks, check)
		}
	}
	return filterNear(r, checks, nodeOfCheck)
}
