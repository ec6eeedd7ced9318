package intention

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/mesh/access"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/match"
)

// proxyRoutes returns the routes by which a proxy copies the intentions, to decide each request,
// and connections while its agent is down, and by which it reports what it has refused.
func (a Authorizer) proxyRoutes() []route.Route {
	checks := []acl.Permission{acl.ServiceWrite}
	mayCheck := []acl.Permission{acl.IntentionRead}
	return []route.Route{{
		Pattern: "GET " + access.IntentionsPath + "{service}", Doc: "Read this agent's copy of a service's intentions; ?hash waits for a change",
		Checks: checks, MayCheck: mayCheck, Runs: route.OnAgent, Handle: a.serveCopy,
	}, {
		Pattern: "POST " + access.RefusalsPath, Doc: "Record the requests and connections that a proxy has refused by its copy",
		Checks: checks, Runs: route.OnAgent, Handle: a.recordRefusals,
	}}
}

// forProxy returns p as this agent applies it, with the rule that wins first.
func (a Authorizer) forProxy(p *policy) access.Intentions {
	copied := access.Intentions{TrustDomain: p.TrustDomain, AllowByDefault: p.AllowByDefault && a.AllowByDefault, JWT: p.JWT, Providers: p.Providers}
	for _, r := range slices.SortedFunc(slices.Values(p.Rules), rule.compare) {
		rule := access.Rule{Source: r.Source, AnyCase: r.Action == entry.Deny, Allow: r.Action == entry.Allow, Permissions: r.Permissions, Name: r.String()}
		copied.Rules = append(copied.Rules, rule)
	}
	return copied
}

func (a Authorizer) serveCopy(r *route.Request) (any, error) {
	target := r.PathValue("service")
	wait, badWait := r.Wait()
	if err := cmp.Or(ca.CheckServiceName(target), badWait); err != nil {
		return nil, err
	}
	done, err := r.CountBlocked()
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	for {
		if err := r.Require(acl.ServiceWrite.On(target), matchNeed(target)); err != nil {
			return nil, err
		}
		awaitChange := a.nextChange()
		p, err := a.policy(r, target)
		if err != nil {
			return nil, noCopy(target, err)
		}
		copied := a.forProxy(p)
		encoded, err := json.Marshal(copied)
		if err != nil {
			return nil, err
		}
		if hash := fmt.Sprintf("%.16x", sha256.Sum256(encoded)); hash != r.Query.Get("hash") || ctx.Err() != nil {
			r.ReplyHeader().Set("X-Consul-ContentHash", hash)
			return copied, nil
		}
		awaitChange(ctx)
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		if err := r.Reauthorize(); err != nil {
			return nil, err
		}
	}
}

// nextChange returns a function that waits until any policy may differ from what it is now.
func (a Authorizer) nextChange() func(context.Context) {
	if a.Server != nil {
		state := a.Server.Store().Snapshot()
		return func(ctx context.Context) {
			_ = a.Server.Store().Wait(ctx, state, entry.ServiceIntentions.Topic(), entry.JWTProvider.Topic())
		}
	}
	changed := a.Cache.changed.Next()
	return func(ctx context.Context) {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (a Authorizer) recordRefusals(r *route.Request) (any, error) {
	var report access.Report
	if err := r.Decode(&report); err != nil {
		return nil, err
	}
	if len(report.Refusals) == 0 || len(report.Refusals) > access.MaxRefusals {
		return nil, wire.BadRequest("Refusals must hold from 1 to %d connections", access.MaxRefusals)
	}
	var needs []acl.Need
	for _, refusal := range report.Refusals {
		if err := ca.CheckServiceName(refusal.Destination); err != nil {
			return nil, wire.BadRequest("Destination: %v", err)
		}
		needs = append(needs, acl.ServiceWrite.On(refusal.Destination))
	}
	if err := r.Require(slices.Compact(needs)...); err != nil {
		return nil, err
	}
	var receipt access.Receipt
	for _, refusal := range report.Refusals {
		connection := explain(refusal)
		receipt.Decisions = append(receipt.Decisions, a.Recorder.Record(guard.Denial{
			Effect: guard.ConnectionRefused, Caller: r.Caller, Request: cmp.Or(refusal.Request, "POST "+authorizePath), Connection: &connection, Told: connection.Because, At: refusal.At,
		}))
	}
	return receipt, nil
}

// explain gives the cause of a proxy's refusal, and its fix.
func explain(refusal access.Refusal) guard.Connection {
	c := guard.Connection{Source: refusal.Source, Destination: refusal.Destination, Intention: refusal.Intention, Because: refusal.Because}
	if refusal.Request == "" {
		c.Because = "no intention matched, and the default was deny"
		if refusal.Intention != "" {
			c.Because = "a deny had the highest precedence of the intentions that matched"
		}
		c.Because += "; the proxy decided from its last copy, while its agent was away"
	}
	if ca.CheckServiceName(refusal.Source) != nil { // any other name would need quoting
		return c
	}
	switch refusal.Cause {
	case access.ByToken:
		c.ToAllow = "send a token that the provider has signed, and that has those claims"
	case access.ByPermission, access.NoPermission:
		method, path, _ := strings.Cut(refusal.Request, " ")
		allow := access.Permission{Action: access.Allow, HTTP: &match.HTTP{PathExact: cmp.Or(refusal.Reading, path), Methods: []string{method}}}
		c.ToAllow = fmt.Sprintf("put %s first in that intention's Permissions; `muster config read -kind %s -name %s` prints their entry", allow, entry.ServiceIntentions, refusal.Destination)
	default:
		c.ToAllow = commandLine("intention create -allow -replace", refusal.Source, refusal.Destination)
	}
	return c
}
