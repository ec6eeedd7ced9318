package intention

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

const (
	authorizePath = "/v1/agent/connect/authorize"
	policyPath    = "/v1/muster/intentions/"
	// defaultReason is Consul's, and clients pin it.
	defaultReason = "Default behavior configured by ACLs"
)

// A Gate judges connections for an agent's proxies.
type Gate struct {
	Server *cluster.Server // nil on a client agent, which needs Copies
	Copies *Copies
	// AllowByDefault is this agent's default. On a client, the servers' must allow too.
	AllowByDefault bool
	Recorder       guard.Recorder
}

// Routes returns the routes that proxies call, and the one that feeds a client agent's Copies.
func (g Gate) Routes() []route.Route {
	return append([]route.Route{{
		Pattern: "POST " + authorizePath, Doc: "Say whether a certificate's holder may connect to a service, and why",
		Checks: []acl.Permission{acl.ServiceWrite}, MayCheck: []acl.Permission{acl.IntentionRead}, Runs: route.OnAgent, Handle: g.authorize,
	}, {
		Pattern: "GET " + policyPath + "{service}", Doc: "Read all that decides the connections to a service",
		Needs: []acl.Need{acl.IntentionRead.Over(acl.AnyCase, "{service}")}, Watch: route.Watching(entry.ServiceIntentions.Topic()), Shared: true,
		Handle: func(r *route.Request) (any, error) {
			r.SetIndex(indexFor(r.State, r.PathValue("service")))
			return g.stored(r.State, r.PathValue("service")), nil
		},
	}}, g.proxyRoutes()...)
}

func (g Gate) stored(s *store.Snapshot, target string) *policy {
	return &policy{TrustDomain: ca.TrustDomain(s), AllowByDefault: g.AllowByDefault, Rules: rulesFor(s, target)}
}

func (g Gate) policy(r *route.Request, target string) (*policy, error) {
	if g.Server == nil {
		return g.Copies.get(r.Context(), target, r.Secret())
	}
	if err := g.Server.Await(r.Context(), cluster.Stale); err != nil {
		return nil, err
	}
	return g.stored(g.Server.Store().Snapshot(), target), nil
}

func noCopy(target string, err error) error {
	return wire.Errorf(http.StatusInternalServerError, "This agent has no copy of the intentions of %q, and so allows nothing: %v", target, err)
}

type verdict struct {
	Authorized bool
	Reason     string
}

func (g Gate) authorize(r *route.Request) (any, error) {
	var asked struct{ Target, ClientCertURI string }
	if err := r.Decode(&asked); err != nil {
		return nil, err
	}
	if err := ca.CheckServiceName(asked.Target); err != nil {
		return nil, wire.BadRequest("Target: %v", err)
	}
	client, err := ca.ParseService(asked.ClientCertURI)
	if err != nil {
		return nil, wire.BadRequest("ClientCertURI not a valid Connect identifier: %v", err)
	}
	if err := r.Require(acl.ServiceWrite.On(asked.Target), matchNeed(asked.Target)); err != nil {
		return nil, err
	}
	p, err := g.policy(r, asked.Target)
	if err != nil {
		return nil, noCopy(asked.Target, err)
	}
	v, refused := g.judge(p, client, asked.Target)
	if !v.Authorized {
		id := g.Recorder.Record(guard.Denial{Effect: guard.ConnectionRefused, Caller: r.Caller, Request: "POST " + authorizePath, Connection: &refused, Told: v.Reason})
		r.ReplyHeader().Set(wire.DecisionHeader, id)
		v.Reason += "; decision: " + id
	}
	return v, nil
}

// judge returns the verdict and, if that is a refusal, the full story.
func (g Gate) judge(p *policy, client ca.Identity, target string) (verdict, guard.Connection) {
	story := guard.Connection{Source: client.Service, Destination: target}
	if !strings.EqualFold(client.TrustDomain, p.TrustDomain) {
		story.Because = fmt.Sprintf("the certificate is of the trust domain %s, and this cluster's is %s", client.TrustDomain, cmp.Or(p.TrustDomain, "not set"))
		story.ToAllow = "give the source a certificate from this cluster's CA"
		return verdict{Reason: "Identity from an external trust domain: " + story.Because}, story
	}
	allowed, by := p.decide(client.Service)
	switch {
	case by == nil && allowed && g.AllowByDefault:
		return verdict{true, defaultReason}, story
	case by == nil:
		story.Because = fmt.Sprintf("no intention matches %s => %s, and the default is deny", client.Service, target)
		story.ToAllow = fix(p, client.Service, target)
		return verdict{Reason: defaultReason + ": " + story.Because}, story
	case !allowed:
		story.Intention, story.ToAllow = by.String(), fix(p, client.Service, target)
		story.Because = fmt.Sprintf("a deny has the highest precedence (%d) of the intentions that match", entry.Precedence(by.Source, by.Destination))
	}
	reason := "Matched L4 intention: " + by.String()
	if p.kept {
		const kept = "; this agent kept it when the servers lost their data, and forgets it once the service has a new intention or the agent restarts"
		reason += kept
		story.Because += kept
	}
	return verdict{allowed, reason}, story
}

// fix returns the commands that let source reach target. An exact allow beats all but an exact deny.
func fix(p *policy, source, target string) string {
	var steps []string
	allow := "intention create -allow"
	for _, r := range p.Rules {
		switch {
		case r.Action == entry.Allow || r.Source == entry.Wildcard || r.Destination == entry.Wildcard || !r.covers(r.Source, source):
		case r.Source == source && r.Destination == target:
			allow += " -replace"
		default:
			steps = append(steps, commandLine("intention delete", r.Source, r.Destination))
		}
	}
	if !slices.Contains(p.Rules, rule{source, target, entry.Allow}) {
		steps = append(steps, commandLine(allow, source, target))
	}
	return strings.Join(steps, " && ")
}

// commandLine takes names that differ from valid service names in letter case at most, and so need no quoting.
func commandLine(command, source, destination string) string {
	if strings.HasPrefix(source, "-") {
		command += " --"
	}
	return "muster " + command + " " + source + " " + destination
}
