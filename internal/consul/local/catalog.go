package local

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// A Refusal says that ACLs stopped something that the agent did for an entry.
type Refusal struct {
	Reason      string // fit for whoever may read the entry: it quotes no rule
	Explanation string // for the agent's log
	Decision    string
}

func (f *Refusal) Error() string { return f.Reason }

// A rejection is the catalog's answer to an entry that it will not take as it stands.
type rejection struct{ error }

// upstream is the cluster's catalog as one agent reaches it. An empty token
// stands for the agent's default slot.
type upstream struct{ link *link.Link }

// node returns what the catalog holds on this agent's node, no older than the last write that returned.
func (u upstream) node(ctx context.Context) (held catalog.NodeEntries, err error) {
	_, err = u.link.Call(ctx, link.Call{Method: http.MethodGet, Path: catalog.AgentNodePath}, &held)
	return held, err
}

// own writes on the node's own authority, which no ACL can block.
func (u upstream) own(ctx context.Context, path string, body any) error {
	_, err := u.link.Call(ctx, link.Call{Method: http.MethodPut, Path: catalog.AgentNodePath + path, Body: body}, nil)
	return err
}

// register needs what the catalog's route needs of token. A *Refusal or a
// rejection is about the entry; any other error means "try again".
func (u upstream) register(ctx context.Context, token acl.Secret, purpose string, node catalog.Node, reg catalog.Registration) error {
	body := struct {
		ID, Node, Address string
		SkipNodeUpdate    bool
		Service           *catalog.Service
		Checks            []catalog.Check
	}{node.ID, node.Node, node.Address, true, reg.Service, reg.Checks}
	_, err := u.call(ctx, link.Call{Method: http.MethodPut, Path: "/v1/catalog/register", Body: body, Token: token, Purpose: purpose}, nil)
	if _, refused := errors.AsType[*Refusal](err); refused && len(reg.Checks) > 0 {
		// What got in earlier must not go on passing for healthy because its token has gone.
		var results []catalog.CheckResult
		for _, c := range reg.Checks {
			results = append(results, catalog.CheckResult{CheckID: c.CheckID, ServiceID: c.ServiceID, Status: c.Status, Output: c.Output})
		}
		if failed := u.own(ctx, "/results", results); failed != nil {
			return failed
		}
	}
	return err
}

// call makes a call with an entry's token, and sorts its failure.
func (u upstream) call(ctx context.Context, c link.Call, out any) (http.Header, error) {
	header, err := u.link.Call(ctx, c, out)
	answer, answered := errors.AsType[*wire.Error](err)
	switch {
	case !answered || answer.Status >= http.StatusInternalServerError || answer.Status == http.StatusTooManyRequests:
		return header, err
	case answer.Status == http.StatusForbidden:
		return header, u.refusal(c.Token, header, answer.Message)
	}
	return header, rejection{err}
}

func (u upstream) refusal(token acl.Secret, header http.Header, explanation string) *Refusal {
	who := "its token"
	if token == "" && u.link.DefaultToken() != "" {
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

// follow reports the health of an instance, or with no serviceID of a node, now
// and after each change, until ctx ends or token may not read it.
func (u upstream) follow(ctx context.Context, token acl.Secret, node, serviceID string, report func(_ check.Target, index uint64)) error {
	ask := func(path, index string, out any) (http.Header, error) {
		return u.call(ctx, link.Call{
			Method: http.MethodGet, Path: path + url.PathEscape(node) + "?stale&index=" + index,
			Token: token, Purpose: "ALIAS " + node + "/" + serviceID, Target: cluster.Target{Any: true},
		}, out)
	}
	for index := "0"; ; {
		var found catalog.NodeServices
		var checks []*catalog.Check
		header, err := ask("/v1/catalog/node-services/", index, &found)
		if err == nil {
			_, err = ask("/v1/health/node/", "0", &checks)
		}
		if err != nil {
			return err
		}
		exists := found.Node != nil && (serviceID == "" || slices.ContainsFunc(found.Services, func(s *catalog.Service) bool { return s.ID == serviceID }))
		if !exists && header.Get(wire.FilteredHeader) != "" {
			return u.refusal(token, header, "")
		}
		index = header.Get("X-Consul-Index")
		asOf, _ := strconv.ParseUint(index, 10, 64)
		report(check.Target{
			Exists: exists,
			Checks: slices.DeleteFunc(checks, func(c *catalog.Check) bool { return c.ServiceID != "" && c.ServiceID != serviceID }),
		}, asOf)
	}
}
