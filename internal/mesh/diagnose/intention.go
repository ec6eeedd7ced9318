package diagnose

import (
	"cmp"
	"fmt"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	services "muster/internal/consul/diagnose"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/intention"
	"muster/internal/ops/why"
)

const partIntention = "intention"

func protocolOf(sidecar catalog.Instance) string {
	return cmp.Or(configOf(sidecar).Protocol, chain.TCP)
}

// protocols finds the sidecars that expect another protocol than the source's proxy speaks. One that speaks tcp
// passes on whatever its service sends, and so suits any.
func (q *inquiry) protocols(spoken string, e *end) {
	for _, sidecar := range e.ofKind(catalog.ProxyKind) {
		expected := protocolOf(sidecar)
		if spoken == chain.TCP || spoken == expected || chain.IsHTTP2(spoken) && chain.IsHTTP2(expected) {
			continue
		}
		q.Find(why.Finding{
			Cause: ProtocolMismatch, Problem: fmt.Sprintf("The proxy of %q speaks %s to %q, whose sidecar is set to %s.", q.source, spoken, e.name, expected),
			Evidence: []string{services.Describe(sidecar)}, Fix: protocolFix(e.name, "the protocol that the service speaks"),
		})
	}
}

func protocolFix(service, protocol string) string {
	return fmt.Sprintf("Set Protocol in the service-defaults entry of %q to %s, with `muster config write`, and remove any other protocol from the config of its sidecars and of upstreams to it.",
		service, protocol)
}

// intention finds what a destination's intentions refuse of the source's traffic.
func (q *inquiry) intention(e *end) {
	if e.unknown || e.kind() != "" || !catalog.IsMeshName(e.name) {
		return
	}
	if !q.Sees(partIntention, acl.IntentionRead.Over(acl.AnyCase, e.name)) {
		return
	}
	get := func(path string, out any) error { return q.Read(partIntention, path, nil, out) }
	v, err := intention.Explain(get, q.source, e.name, q.agent.AllowByDefault)
	if err != nil { // the report has it
		return
	}
	decider := "the default"
	if v.Intention != "" {
		decider = "the intention " + v.Intention
	}
	if !v.Allowed {
		q.Find(why.Finding{
			Cause: Denied, Problem: fmt.Sprintf("Connections from %q to %q are denied by %s.", q.source, e.name, decider), Evidence: []string{v.Because}, Fix: v.ToAllow,
		})
		return
	}
	if v.Permissions > 0 {
		q.Note("Each request is decided by the %s of %s. `muster acl denials` lists those that were refused.", why.Count(v.Permissions, "permission"), decider)
	}
	if v.NeedsJWT {
		q.Note("The intentions of %q refuse a request that has no valid JWT. `muster acl denials` lists those that were refused.", e.name)
	}
	if v.Permissions > 0 || v.NeedsJWT {
		q.readsRequests(e)
	}
}

// readsRequests finds the instances that cannot apply intentions about requests, and so refuse every connection.
func (q *inquiry) readsRequests(e *end) {
	for _, i := range e.mesh.Instances {
		f := why.Finding{Cause: ProtocolMismatch, Evidence: []string{services.Describe(i)}}
		switch {
		case i.Service.Connect.Native:
			f.Problem = fmt.Sprintf("The intentions of %q look at each request, and a Connect-native instance does not, so it refuses every connection.", e.name)
			f.Fix = "Give the service a sidecar, or replace the Permissions and JWT in its service-intentions entry with an Action."
		case i.Service.Kind == catalog.ProxyKind && !chain.IsHTTP(protocolOf(i)):
			f.Problem = fmt.Sprintf("The intentions of %q look at each request, and its sidecar is set to tcp, so it refuses every connection.", e.name)
			f.Fix = protocolFix(e.name, "http, http2 or grpc")
		default:
			continue
		}
		q.Find(f)
	}
}
