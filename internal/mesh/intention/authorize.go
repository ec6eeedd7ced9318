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

// An Authorizer decides, for an agent's proxies, whether intentions allow a connection.
type Authorizer struct {
	Server *cluster.Server // nil on a client agent, which needs Cache
	Cache  *PolicyCache
	// AllowByDefault is this agent's default. On a client agent, the servers' default must allow too.
	AllowByDefault bool
	Recorder       guard.Recorder
}

// Routes returns the routes that proxies call, and the one that fills a client agent's PolicyCache.
func (a Authorizer) Routes() []route.Route {
	return append([]route.Route{{
		Pattern: "POST " + authorizePath, Doc: "Say whether a certificate's holder may connect to a service, and why",
		Checks: []acl.Permission{acl.ServiceWrite}, MayCheck: []acl.Permission{acl.IntentionRead}, Runs: route.OnAgent, Handle: a.authorize,
	}, {
		Pattern: "GET " + policyPath + "{service}", Doc: "Read all that decides the connections to a service",
		Needs: []acl.Need{acl.IntentionRead.Over(acl.AnyCase, "{service}")}, Watch: route.Watching(entry.ServiceIntentions.Topic()), Shared: true,
		AlsoWatch: func(*route.Request) []store.Topic { return []store.Topic{entry.JWTProvider.Topic()} },
		Handle: func(r *route.Request) (any, error) {
			r.SetIndex(max(indexFor(r.State, r.PathValue("service")), r.State.IndexOf(entry.JWTProvider.Topic())))
			return a.stored(r.State, r.PathValue("service")), nil
		},
	}}, a.proxyRoutes()...)
}

func (a Authorizer) stored(s *store.Snapshot, target string) *policy {
	p := policyFor(s, target)
	p.TrustDomain = ca.TrustDomain(s)
	p.AllowByDefault = a.AllowByDefault
	return p
}

func (a Authorizer) policy(r *route.Request, target string) (*policy, error) {
	if a.Server == nil {
		return a.Cache.get(r.Context(), target, r.Secret())
	}
	if err := a.Server.Await(r.Context(), cluster.Stale); err != nil {
		return nil, err
	}
	return a.stored(a.Server.Store().Snapshot(), target), nil
}

func noCopy(target string, err error) error {
	return wire.Errorf(http.StatusInternalServerError, "This agent has no copy of the intentions of %q, and so allows nothing: %v", target, err)
}

type authorizeReply struct {
	Authorized bool
	Reason     string
}

func (a Authorizer) authorize(r *route.Request) (any, error) {
	var body struct{ Target, ClientCertURI string }
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if err := ca.CheckServiceName(body.Target); err != nil {
		return nil, wire.BadRequest("Target: %v", err)
	}
	client, err := ca.ParseService(body.ClientCertURI)
	if err != nil {
		return nil, wire.BadRequest("ClientCertURI not a valid Connect identifier: %v", err)
	}
	if err := r.Require(acl.ServiceWrite.On(body.Target), matchNeed(body.Target)); err != nil {
		return nil, err
	}
	p, err := a.policy(r, body.Target)
	if err != nil {
		return nil, noCopy(body.Target, err)
	}
	v, refused := a.decide(p, client, body.Target)
	if !v.Authorized {
		id := a.Recorder.Record(guard.Denial{Effect: guard.ConnectionRefused, Caller: r.Caller, Request: "POST " + authorizePath, Connection: &refused, Told: v.Reason})
		r.ReplyHeader().Set(wire.DecisionHeader, id)
		v.Reason += "; decision: " + id
	}
	return v, nil
}

// decide returns the reply for the proxy and, if that is a refusal, the record for the decision log.
func (a Authorizer) decide(p *policy, client ca.Identity, target string) (authorizeReply, guard.Connection) {
	connection := guard.Connection{Source: client.Service, Destination: target}
	if !strings.EqualFold(client.TrustDomain, p.TrustDomain) {
		connection.Because = fmt.Sprintf("the certificate is of the trust domain %s, and this cluster's is %s", client.TrustDomain, cmp.Or(p.TrustDomain, "not set"))
		connection.ToAllow = "give the source a certificate from this cluster's CA"
		return authorizeReply{Reason: "Identity from an external trust domain: " + connection.Because}, connection
	}
	allowed, by := p.decide(client.Service)
	switch {
	case by != nil && len(by.Permissions) > 0, p.JWT != nil && (by == nil || by.Action == entry.Allow):
		connection.Because = "the intentions look at each request, and the destination's proxy or native service does not"
		connection.ToAllow = "give the destination a proxy of this version, with the protocol http, http2 or grpc"
		return authorizeReply{Reason: "Matched L7 intention: " + connection.Because}, connection
	case by == nil && allowed && a.AllowByDefault:
		return authorizeReply{true, defaultReason}, connection
	case by == nil:
		connection.Because = becauseOfDefault(client.Service, target)
		connection.ToAllow = commandsToAllow(p, client.Service, target)
		return authorizeReply{Reason: defaultReason + ": " + connection.Because}, connection
	case !allowed:
		connection.Intention = by.String()
		connection.ToAllow = commandsToAllow(p, client.Service, target)
		connection.Because = becauseOfDeny(by)
	}
	reason := "Matched L4 intention: " + by.String()
	if p.kept {
		const kept = "; this agent kept it when the servers lost their data, and forgets it once the service has a new intention or the agent restarts"
		reason += kept
		connection.Because += kept
	}
	return authorizeReply{allowed, reason}, connection
}

// commandsToAllow returns the commands that let source reach target. An exact allow beats every intention but an exact deny.
func commandsToAllow(p *policy, source, target string) string {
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
	if !slices.ContainsFunc(p.Rules, func(r rule) bool { return r.Source == source && r.Destination == target && r.Action == entry.Allow }) {
		steps = append(steps, commandLine(allow, source, target))
	}
	return strings.Join(steps, " && ")
}

// commandLine returns a command about one intention. It quotes nothing, so the names must be valid service names in some letter case.
func commandLine(command, source, destination string) string {
	if strings.HasPrefix(source, "-") {
		command += " --"
	}
	return "muster " + command + " " + source + " " + destination
}
