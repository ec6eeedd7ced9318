package local

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// A Refusal says that ACLs refused a call that the agent made for one of its services or checks.
type Refusal struct {
	Reason      string // quotes no rule, so whoever may read the entry may see it
	Explanation string // for the agent's log
	Decision    string
}

func (f *Refusal) Error() string { return f.Reason }

// A rejection is the catalog's error for an entry that is not valid. Sending the same entry again would not help.
type rejection struct{ error }

// A catalogClient calls the servers' catalog routes for this agent. An empty token
// stands for the agent's default slot.
type catalogClient struct{ link *link.Link }

// readNode returns what the catalog holds on this agent's node, no older than the last write that returned.
// query, if it is not empty, selects some of the entries.
func (client catalogClient) readNode(ctx context.Context, query string) (stored catalog.NodeEntries, err error) {
	_, err = client.link.Call(ctx, link.Call{Method: http.MethodGet, Path: catalog.AgentNodePath + query}, &stored)
	return stored, err
}

// writeAsNode calls a route for the agent's own node. That takes no token, so no ACL can block it.
func (client catalogClient) writeAsNode(ctx context.Context, path string, body any) error {
	_, err := client.link.Call(ctx, link.Call{Method: http.MethodPut, Path: catalog.AgentNodePath + path, Body: body}, nil)
	return err
}

// register calls the catalog's register route with token. A *Refusal or a
// rejection is about the entry; any other error means "try again".
func (client catalogClient) register(ctx context.Context, token acl.Secret, purpose string, node catalog.Node, reg catalog.Registration) error {
	body := struct {
		ID, Node, Address string
		SkipNodeUpdate    bool
		Service           *catalog.Service
		Checks            []catalog.Check
	}{node.ID, node.Node, node.Address, true, reg.Service, reg.Checks}
	_, err := client.call(ctx, link.Call{Method: http.MethodPut, Path: "/v1/catalog/register", Body: body, Token: token, Purpose: purpose}, nil)
	if _, refused := errors.AsType[*Refusal](err); refused && len(reg.Checks) > 0 {
		// A check that was registered earlier must not stay passing in the catalog because its token no longer works.
		var results []catalog.CheckResult
		for _, c := range reg.Checks {
			results = append(results, catalog.CheckResult{CheckID: c.CheckID, ServiceID: c.ServiceID, Status: c.Status, Output: c.Output})
		}
		if failed := client.writeAsNode(ctx, "/results", results); failed != nil {
			return failed
		}
	}
	return err
}

// call makes a call with an entry's token. It turns a 403 into a *Refusal, and any other 4xx but 429 into a rejection.
func (client catalogClient) call(ctx context.Context, c link.Call, out any) (http.Header, error) {
	header, err := client.link.Call(ctx, c, out)
	answer, answered := errors.AsType[*wire.Error](err)
	switch {
	case !answered || answer.Status >= http.StatusInternalServerError || answer.Status == http.StatusTooManyRequests:
		return header, err
	case answer.Status == http.StatusForbidden:
		return header, client.refusal(c.Token, header, answer.Message)
	}
	return header, rejection{err}
}

func (client catalogClient) refusal(token acl.Secret, header http.Header, explanation string) *Refusal {
	who := "its token"
	if token == "" && client.link.DefaultToken() != "" {
		who = "it has no token, and the agent's default token"
	} else if token == "" {
		who = "it has no token, and the anonymous token"
	}
	reason := who + " lacks permission '" + strings.ReplaceAll(header.Get(wire.MissingHeader), ", ", "' and '") + "'"
	if strings.Contains(explanation, "ACL not found") {
		reason = who + " does not work"
	}
	return &Refusal{Reason: reason, Explanation: strings.TrimSpace(reason + "\n" + explanation), Decision: header.Get(wire.DecisionHeader)}
}

// followHealth reports the health of an instance, or with no serviceID of a node, now
// and after each change. It returns when ctx ends or a call fails.
func (client catalogClient) followHealth(ctx context.Context, token acl.Secret, node, serviceID string, report func(_ check.Target, index uint64)) error {
	get := func(ctx context.Context, path string, index uint64, out any) (http.Header, error) {
		return client.call(ctx, link.Call{
			Method: http.MethodGet, Path: fmt.Sprintf("%s%s?stale&index=%d", path, url.PathEscape(node), index),
			Token: token, Purpose: "ALIAS " + node + "/" + serviceID, Target: cluster.Target{Any: true},
		}, out)
	}
	isTarget := func(s *catalog.Service) bool { return s.ID == serviceID }
	ofOtherService := func(c *catalog.Check) bool { return c.ServiceID != "" && c.ServiceID != serviceID }

	fetch := func(ctx context.Context, after uint64) (uint64, error) {
		var found catalog.NodeServices
		header, err := get(ctx, "/v1/catalog/node-services/", after, &found)
		if err != nil {
			return 0, err
		}
		var checks []*catalog.Check
		if _, err := get(ctx, "/v1/health/node/", 0, &checks); err != nil {
			return 0, err
		}
		exists := found.Node != nil && (serviceID == "" || slices.ContainsFunc(found.Services, isTarget))
		if !exists && header.Get(wire.FilteredHeader) != "" {
			return 0, client.refusal(token, header, "")
		}
		index := wire.Consul.IndexOf(header)
		report(check.Target{Exists: exists, Checks: slices.DeleteFunc(checks, ofOtherService)}, index)
		return index, nil
	}
	return link.Follow(ctx, link.Query[uint64]{Fetch: fetch})
}
