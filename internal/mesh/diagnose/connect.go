// Package diagnose answers `muster why connect`.
//
// It follows a connection as the proxies would make it: from the source's upstream, along the discovery chain,
// to the instances of each target and that target's intentions. It opens no connection, and has no certificate signed.
package diagnose

import (
	"errors"
	"fmt"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
	services "muster/internal/consul/diagnose"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/chain"
	"muster/internal/ops/why"
)

// The causes, beside those of a service. docs/reference/why.md describes each.
const (
	MeshDisabled     why.Cause = "mesh-disabled"
	CannotSign       why.Cause = "ca-cannot-sign"
	MeshName         why.Cause = "mesh-name"
	NoSidecar        why.Cause = "no-sidecar"
	SidecarDown      why.Cause = "sidecar-down"
	ProxyToken       why.Cause = "proxy-token"
	NoLocalPort      why.Cause = "no-local-port"
	NoUpstream       why.Cause = "no-upstream"
	LetterCase       why.Cause = "letter-case"
	GatewayRole      why.Cause = "gateway-role"
	GatewayRoute     why.Cause = "gateway-route"
	NoMeshGateway    why.Cause = "no-mesh-gateway"
	EmptyRoute       why.Cause = "empty-route"
	ProtocolMismatch why.Cause = "protocol-mismatch"
	Denied           why.Cause = "intention-denies"
)

// Limits of one inquiry. What is beyond them is reported as not checked.
const (
	maxChains  = 16
	maxTargets = 32
)

// Connections explains the faults of connections, as one agent sees them.
type Connections struct {
	Services   *services.Services
	Datacenter string
	// Enabled and AllowByDefault are this agent's settings.
	Enabled, AllowByDefault bool
}

// Route returns the route of `muster why connect`.
func (c Connections) Route(agent *why.Agent) route.Route {
	return route.Route{
		Pattern: "GET " + why.Path + "connect/{source}/{destination}", Doc: "Find out why one service cannot reach another through the mesh", Runs: route.OnAgentOrDC,
		Checks: []acl.Permission{acl.ServiceRead}, RevealsMore: append([]acl.Permission{acl.ServiceWrite, acl.IntentionRead}, services.Reveals...),
		Handle: func(r *route.Request) (any, error) {
			source := r.PathValue("source")
			destination := r.PathValue("destination")
			if err := r.RequireAny(acl.ServiceRead.On(source), acl.ServiceRead.On(destination)); err != nil {
				return nil, err
			}
			q := &inquiry{
				Inquiry: c.Services.Inquire(agent.Begin(r, "connection", source)), agent: c, source: source, destination: destination,
				ends: map[string]*end{}, chains: map[upstream]*chain.Chain{}, tokens: map[string]*acl.Authorizer{},
			}
			q.Subject = fmt.Sprintf("the connection from %.200q to %.200q", source, destination)
			q.connection()
			return q.Report, nil
		},
	}
}

type inquiry struct {
	*services.Inquiry
	agent               Connections
	source, destination string
	ends                map[string]*end            // the destinations that were looked at, by name
	chains              map[upstream]*chain.Chain  // nil for one that could not be read
	tokens              map[string]*acl.Authorizer // by AccessorID; nil for one that could not be read
	known               []string                   // the datacenters, once they are needed
	targets             int                        // how many were looked at
}

func (q *inquiry) connection() {
	if !q.certificates() {
		q.Skip(why.Gap{Part: "the rest", Reason: "sidecars, upstream, route and intention come after the certificates"})
		return
	}
	for _, u := range q.upstreams(q.sourceEnd()) {
		q.follow(u)
	}
}

// certificates finds what keeps either end from getting a certificate, and reports whether the rest can be looked at.
func (q *inquiry) certificates() bool {
	const part = "certificates"
	const enable = "Set connect { enabled = true } on the servers and on the agents that have proxies, and restart them."
	if !q.agent.Enabled {
		q.Find(why.Finding{Cause: MeshDisabled, Problem: fmt.Sprintf("The mesh is off on the agent %s.", q.agent.Services.NodeName), Evidence: []string{"connect.enabled is false"}, Fix: enable})
		return false
	}
	for _, name := range []string{q.source, q.destination} {
		if warning := catalog.MeshNameWarning(name); warning != "" {
			q.Find(why.Finding{Cause: MeshName, Problem: fmt.Sprintf("No certificate can name %.200q.", name), Evidence: []string{warning}, Fix: "Register the service under such a name."})
		}
	}
	var status ca.Status
	switch err := q.Read(part, ca.StatusPath, nil, &status); {
	case errors.Is(err, why.ErrSkipped):
		q.Note(services.AskDoctor)
		return false
	case err != nil: // an older server, which can still answer the rest
	case !status.Enabled:
		q.Find(why.Finding{Cause: MeshDisabled, Problem: "The mesh is off on the servers.", Evidence: []string{"connect.enabled is false on the one that answered"}, Fix: enable})
		return false
	case status.Fault != "":
		q.Find(why.Finding{
			Cause: CannotSign, Problem: "The CA cannot sign, so no proxy gets or renews a certificate.", Evidence: []string{status.Fault},
			Fix: "In the primary datacenter, replace the root with `muster connect ca rotate`. In another, give the servers a way to the primary and a replication token; `muster doctor` checks both.",
		})
	}
	return !q.Has(MeshName)
}
