package diagnose

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/consul/catalog"
	"muster/internal/lib/shell"
	"muster/internal/mesh/entry"
	"muster/internal/ops/why"
)

// No agent knows which token a proxy runs with. This file finds it by what the decision log has of the proxy's requests.

const (
	partTokens = "the proxies' tokens"
	maxTokens  = 8 // that are looked up in one inquiry
)

// refusals returns the latest decisions about GETs of those paths, one for each token and cause.
func (q *inquiry) refusals(paths ...string) (records []decisions.Record) {
	if !q.agent.Services.ACLs || !q.Sees(partTokens, acl.ACLRead.Need()) {
		return nil
	}
	var terms []string
	for _, path := range paths {
		terms = append(terms, fmt.Sprintf("Request == %q", "GET "+path))
	}
	query := url.Values{"filter": {strings.Join(terms, " or ")}, "group": {""}}
	_ = q.Read(partTokens, "/v1/muster/decisions", query, &records) // the report has any failure
	return records
}

// rights returns what a token may do now, or nil if it is gone or could not be read.
func (q *inquiry) rights(accessor string) *acl.Authorizer {
	if known, asked := q.tokens[accessor]; asked || accessor == "" {
		return known
	}
	if len(q.tokens) == maxTokens {
		q.Skip(why.Gap{Part: partTokens, Reason: fmt.Sprintf("only %d of the tokens that were refused are looked at", maxTokens)})
		return nil
	}
	q.tokens[accessor] = nil
	var holder identity.Holder
	if q.Get(partTokens, wire.Consul, usage.Prefix+"holder/"+url.PathEscape(accessor), &holder) != nil {
		return nil
	}
	set, err := usage.Parser{}.Set(holder)
	if err != nil {
		q.Skip(why.Gap{Part: partTokens, Reason: err.Error()})
		return nil
	}
	q.tokens[accessor] = set.Authorizer
	return set.Authorizer
}

// sourceToken finds a token that can stand for the source, was refused a destination's instances or chain, and still may not read them.
func (q *inquiry) sourceToken(e *end) {
	if len(e.mesh.Instances) == 0 {
		return
	}
	needs := []acl.Need{acl.ServiceRead.On(e.name)}
	for _, i := range e.mesh.Instances {
		node, service := i.ReadNeeds()
		needs = append(needs, service, node)
	}
	for _, record := range q.refusals("/v1/health/connect/"+e.name, entry.ChainPath+e.name) {
		token := q.rights(record.Accessor)
		if token == nil || !token.Allows(acl.ServiceWrite.On(q.source)) {
			continue
		}
		var rules []string
		for _, need := range needs {
			if rule := acl.Grant(token.Restate(need)); !token.Allows(need) && !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
		if len(rules) > 0 {
			q.Find(why.Finding{
				Cause: ProxyToken, Problem: fmt.Sprintf("A token of %q, with the AccessorID %s, may not see the instances of %q.", q.source, record.Accessor, e.name),
				Evidence: []string{describeRefusal(record)},
				Fix: fmt.Sprintf("Add to a policy of that token: %s. Or run the proxy with a token from `muster acl token create -service-identity %s`.",
					why.List(rules), shell.Quote(q.source)),
			})
		}
	}
}

// refusedAtStart returns the latest refusals of what a proxy needs before it listens.
func (q *inquiry) refusedAtStart(proxy catalog.Instance, service string) (evidence []string) {
	for _, record := range q.refusals("/v1/agent/connect/ca/leaf/"+service, "/v1/agent/service/"+proxy.Service.ID) {
		evidence = append(evidence, describeRefusal(record))
	}
	return evidence
}

func describeRefusal(r decisions.Record) string {
	return fmt.Sprintf("%s at %s: %s; `muster acl explain %s` says why", r.Effect, r.Time.Format(time.RFC3339), r.Request, r.ID)
}
