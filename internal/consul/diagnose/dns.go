package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/auth/identity"
	"muster/internal/consul/catalog"
	"muster/internal/lib/pattern"
	"muster/internal/ops/why"
)

const (
	partDNS       = "DNS on this agent"
	lookUpTimeout = 3 * time.Second // for the DNS token
	dnsTokenFix   = "Run `muster acl token create -templated-policy builtin/dns`, and on this agent `muster acl set-agent-token dns SECRET`. " +
		"To outlast a restart, put it in acl.tokens.dns."
)

var dnsLabel = pattern.New(`^[A-Za-z0-9_-]{1,63}$`)

// dns finds what keeps this agent's DNS from listing instances that are in the catalog.
func (q *Inquiry) dns(name string, instances []catalog.Instance) {
	if !dnsLabel.MatchString(name) {
		q.Find(why.Finding{
			Cause: DNSName, Problem: fmt.Sprintf("DNS cannot spell the name %q.", name),
			Evidence: []string{"a name there is one label of up to 63 letters, digits, dashes and underscores; what comes before a dot is read as a tag"},
			Fix:      "Register the service under such a name, or look it up through the HTTP API.",
		})
	}
	switch {
	case q.Request.FromOtherDC():
		q.Note("DNS was left out: a look-up uses the token of the agent that gets it, so ask an agent of this datacenter.")
	case !q.services.ServesDNS:
		q.Note("The agent %s serves no DNS.", q.services.NodeName)
	default:
		q.dnsToken(name, instances)
	}
}

// dnsToken says what the token cannot read of the instances that the caller sees, which a DNS query would show too.
// Only a caller with acl:read learns which token that is.
func (q *Inquiry) dnsToken(name string, instances []catalog.Instance) {
	ctx, cancel := context.WithTimeout(q.Request.Context(), lookUpTimeout)
	defer cancel()
	token, err := q.services.Identity.ResolveSlot(ctx, identity.DNSSlot)
	unknown, dead := errors.AsType[*guard.UnknownTokenError](err)
	if err != nil && !dead {
		q.Skip(why.Gap{Part: partDNS, Reason: "its token could not be looked up: " + err.Error()})
		return
	}
	q.Saw(partDNS)
	f := why.Finding{Cause: DNSToken, Fix: dnsTokenFix}
	var identifying string
	if dead {
		f.Problem = fmt.Sprintf("DNS on the agent %s finds no service, because its token does not work.", q.services.NodeName)
		identifying = fmt.Sprintf("the token in the %s slot: %s", unknown.Slot, unknown.Reason)
	} else {
		hidden, lacks := hiddenFrom(token.Authorizer, instances)
		if hidden == 0 {
			return
		}
		f.Problem = fmt.Sprintf("DNS on the agent %s leaves out %d of %s of %q, because its token may not read them.",
			q.services.NodeName, hidden, why.Count(len(instances), "instance"), name)
		f.Evidence = []string{"it lacks " + why.List(lacks)}
		identifying = fmt.Sprintf("it is the token in the %s slot, with the AccessorID %s", token.Slot, token.Accessor)
		if token.Slot == "" {
			identifying = "the dns and default slots are empty, so it is the anonymous token"
		}
	}
	if q.Request.Allows(acl.ACLRead.Need()) {
		f.Evidence = append(f.Evidence, identifying)
	}
	q.Find(f)
}

// hiddenFrom counts the instances that a token may not read, and lists what it lacks.
func hiddenFrom(token *acl.Authorizer, instances []catalog.Instance) (hidden int, lacks []string) {
	for _, i := range instances {
		node, service := i.ReadNeeds()
		if !token.Allows(service) {
			lacks = append(lacks, fmt.Sprintf("%s on %q", service.Permission, service.Name))
		}
		if !token.Allows(node) {
			lacks = append(lacks, fmt.Sprintf("%s on %q", node.Permission, node.Name))
		}
		if !token.Allows(node, service) {
			hidden++
		}
	}
	slices.Sort(lacks)
	slices.Reverse(lacks) // the service comes before its nodes
	return hidden, slices.Compact(lacks)
}
