package diagnose

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	services "muster/internal/consul/diagnose"
	"muster/internal/lib/shell"
	"muster/internal/ops/why"
)

// An end is one service of a connection, in this datacenter.
type end struct {
	name string
	// own are its instances. mesh are its sidecars, its Connect-native instances and its terminating gateways.
	own, mesh services.Listing
	unknown   bool // no agent or job has it either
}

// readEnd lists a service, and corrects the letter case of its name.
func (q *inquiry) readEnd(role, name string) *end {
	e := &end{name: name}
	part := fmt.Sprintf("%s %q", role, name)
	if !q.Sees(part, acl.ServiceRead.On(name)) {
		return e
	}
	e.own = q.List(part, catalog.ByName, name, nil)
	if e.own.Answered {
		e.mesh = q.List(fmt.Sprintf("sidecars of %q", name), catalog.ForMesh, name, url.Values{"merge-central-config": {""}})
	}
	var spellings []string
	for _, i := range slices.Concat(e.own.Instances, e.mesh.Instances) {
		if i.Service.Kind == catalog.ProxyKind && strings.EqualFold(i.Service.Proxy.DestinationServiceName, name) {
			spellings = append(spellings, i.Service.Proxy.DestinationServiceName)
		} else if strings.EqualFold(i.Service.Service, name) {
			spellings = append(spellings, i.Service.Service)
		}
	}
	if len(spellings) > 0 && !slices.Contains(spellings, name) {
		e.name = spellings[0]
		q.Find(why.Finding{
			Cause: LetterCase, Problem: fmt.Sprintf("The service is registered as %q, not %q.", e.name, name),
			Evidence: []string{"certificates, upstreams and intentions that allow match a name in its own letter case only"},
			Fix:      fmt.Sprintf("Write %q in upstreams, intentions and config entries.", e.name),
		})
	}
	return e
}

func (e *end) whole() bool { return e.own.Whole && e.mesh.Whole }

func (e *end) absent() bool { return e.whole() && len(e.own.Instances)+len(e.mesh.Instances) == 0 }

// kind is that of a name that belongs to a gateway or a proxy, and otherwise empty.
func (e *end) kind() catalog.ServiceKind {
	if len(e.own.Instances) == 0 {
		return ""
	}
	return e.own.Instances[0].Service.Kind
}

func (e *end) ofKind(kind catalog.ServiceKind) []catalog.Instance {
	return slices.DeleteFunc(slices.Clone(e.mesh.Instances), func(i catalog.Instance) bool { return i.Service.Kind != kind })
}

// sourceEnd looks at the source. Its own checks and maintenance are left out, since they stop no outgoing connection.
func (q *inquiry) sourceEnd() *end {
	e := q.readEnd("source", q.source)
	q.source = e.name
	switch e.kind() {
	case catalog.IngressKind, catalog.APIGatewayKind:
		q.running(e.own.Instances, false)
	case "":
		q.registered(e)
		q.running(e.ofKind(catalog.ProxyKind), false)
		for _, native := range e.ofKind("") {
			q.NodeFailed(native)
		}
	default:
		q.Find(wrongRole(e, "The source is the service that opens the connection"))
	}
	return e
}

// destinationEnd looks at a service that the route leads to, once in an inquiry.
func (q *inquiry) destinationEnd(name string) *end {
	if e := q.ends[name]; e != nil {
		return e
	}
	e := q.readEnd("destination", name)
	q.ends[name] = e
	if e.kind() != "" {
		q.Find(wrongRole(e, "The destination is the service behind it"))
		return e
	}
	gateways := e.ofKind(catalog.TerminatingKind)
	if len(gateways) == 0 {
		q.registered(e)
	}
	q.Health(e.name, e.own.Instances)
	sidecars := e.ofKind(catalog.ProxyKind)
	q.running(slices.Concat(sidecars, gateways), true)
	for _, i := range e.mesh.Instances {
		q.Address(i)
	}
	for _, i := range sidecars {
		q.localPort(i)
	}
	q.sourceToken(e)
	return e
}

func wrongRole(e *end, advice string) why.Finding {
	return why.Finding{
		Cause: GatewayRole, Problem: fmt.Sprintf("%q is a %s, which only passes on the connections of other services.", e.name, e.kind()),
		Evidence: []string{services.Describe(e.own.Instances[0])}, Fix: advice + ": name that, here and in upstreams and intentions.",
	}
}

// registered finds the instances that are missing from the catalog, or that have no way into the mesh.
func (q *inquiry) registered(e *end) {
	if !e.own.Answered {
		return
	}
	unsynced := q.Sync(e.name, true)
	if e.absent() && !unsynced {
		e.unknown = q.Absent(e.name)
	}
	if unsynced || q.Sync(e.name+acl.SidecarSuffix, true) || !e.mesh.Whole {
		return
	}
	for _, i := range e.own.Instances {
		if !i.Service.Connect.Native && !services.HasSidecar(i, e.mesh.Instances) {
			q.Find(why.Finding{
				Cause: NoSidecar, Problem: fmt.Sprintf("%q has an instance with no sidecar, which is not Connect-native either.", e.name), Evidence: []string{services.Describe(i)},
				Fix: fmt.Sprintf("Add connect { sidecar_service {} } to the service, and register it again. A job then starts the sidecar; "+
					"otherwise run `muster connect proxy -sidecar-for %s` on its node.", shell.Quote(i.Service.ID)),
			})
		}
	}
}

// running finds the proxies that do not run. With takesTraffic it also finds the others that the mesh leaves out.
func (q *inquiry) running(proxies []catalog.Instance, takesTraffic bool) {
	for _, i := range proxies {
		if q.NodeFailed(i) {
			continue
		}
		probed := false
		for _, c := range i.Checks {
			probes := c.ServiceID != "" && c.Type != "alias" && c.Type != "maintenance"
			probed = probed || probes
			switch {
			case c.Status == catalog.Passing:
			case probes && c.Status == catalog.Critical:
				q.Find(q.proxyDown(i, c))
			case takesTraffic && (c.Type != "alias" || !q.hasUnhealthyService(i)):
				q.Find(services.CheckFinding(i, c))
			}
		}
		if !probed {
			q.Skip(why.Gap{Part: fmt.Sprintf("whether %q runs", i.Service.Service), Reason: "it is registered without a check"})
		}
	}
}

// hasUnhealthyService reports whether the instance behind a sidecar has a finding of its own, which the sidecar's alias check only repeats.
func (q *inquiry) hasUnhealthyService(sidecar catalog.Instance) bool {
	for _, e := range q.ends {
		for _, i := range e.own.Instances {
			if i.Status() != catalog.Passing && services.HasSidecar(i, []catalog.Instance{sidecar}) {
				return true
			}
		}
	}
	return false
}

func (q *inquiry) proxyDown(i catalog.Instance, c *catalog.Check) why.Finding {
	service := i.Service.Service
	start := "-proxy-id " + shell.Quote(i.Service.ID)
	if i.Service.Kind == catalog.ProxyKind {
		service = i.Service.Proxy.DestinationServiceName
	}
	f := why.Finding{
		Cause: SidecarDown, Problem: fmt.Sprintf("The proxy %q is registered, but does not run or does not listen.", i.Service.Service),
		Evidence: append([]string{services.CheckEvidence(i, c)}, q.refusedAtStart(i, service)...),
		Fix: fmt.Sprintf("On the node %q, run `muster connect proxy %s`. It listens only once it has a certificate, for which its token needs service:write on %q.",
			i.Node.Node, start, service),
	}
	if alloc := services.AllocOf(i); alloc != "" {
		f.Fix = fmt.Sprintf("It is a task of a job: `muster why alloc %s` gives the cause.", alloc)
	}
	return f
}

// localPort finds a sidecar that has nowhere to pass a connection on to.
func (q *inquiry) localPort(i catalog.Instance) {
	p := i.Service.Proxy
	if p.LocalServicePort == 0 && p.LocalServiceSocketPath == "" && configOf(i).LocalServiceAddress == "" {
		q.Find(why.Finding{
			Cause: NoLocalPort, Problem: fmt.Sprintf("The sidecar of %q knows no port of that service.", p.DestinationServiceName), Evidence: []string{services.Describe(i)},
			Fix: "Set the service's port, or local_service_port in the sidecar's proxy block, and register it again.",
		})
	}
}
