package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/discovery/catalog"
	"muster/internal/discovery/check"
	"muster/internal/route"
	"muster/internal/store"
)

// A Catalog is the cluster's catalog as one agent reaches it. Its methods may be
// called at the same time. An empty token stands for the agent's default slot.
type Catalog interface {
	// Node returns what the catalog holds on this agent's node, no older than
	// the last write that returned. The caller changes none of the rows.
	Node(ctx context.Context) (Stored, error)
	// PutNode and Remove act on the node's own authority: no ACL can block them.
	PutNode(ctx context.Context, node catalog.Node) error
	Remove(ctx context.Context, d catalog.Deregistration) error
	// Register needs what the catalog's route needs of token. A *Refusal or a
	// *route.Error rejects the entry; any other error means "try again".
	Register(ctx context.Context, token acl.Secret, reg catalog.Registration) error
	// Follow reports the health of an instance, or with no serviceID of a node,
	// now and after each change, until ctx ends or token may not read it.
	Follow(ctx context.Context, token acl.Secret, node, serviceID string, report func(check.Target)) error
}

// Stored is a node with its instances and checks. Node is nil if the catalog lacks it.
type Stored struct {
	Node     *catalog.Node
	Services []*catalog.Service
	Checks   []*catalog.Check
}

// A Refusal says that ACLs stopped something that the agent did for an entry.
type Refusal struct {
	Reason      string // fit for whoever may read the entry: it quotes no rule
	Explanation string // for the agent's log
	Decision    string
}

func (f *Refusal) Error() string { return f.Reason }

// ServerCatalog is the Catalog of an agent that is itself the leader.
type ServerCatalog struct {
	NodeName string
	Server   *cluster.Server
	Resolver route.Resolver
	Recorder route.Recorder
}

// Node implements Catalog.
func (c ServerCatalog) Node(ctx context.Context) (Stored, error) {
	if err := c.Server.Await(ctx, cluster.Leased); err != nil {
		return Stored{}, err
	}
	state := c.Server.Store().Snapshot()
	return Stored{catalog.GetNode(state, c.NodeName), catalog.ServicesOn(state, c.NodeName), catalog.ChecksOn(state, c.NodeName)}, nil
}

// PutNode implements Catalog.
func (c ServerCatalog) PutNode(ctx context.Context, node catalog.Node) error {
	return catalog.Register(ctx, c.Server, catalog.Registration{Node: node}, acl.Housekeeping)
}

// Remove implements Catalog.
func (c ServerCatalog) Remove(ctx context.Context, d catalog.Deregistration) error {
	return catalog.Deregister(ctx, c.Server, d, acl.Housekeeping)
}

// Register implements Catalog.
func (c ServerCatalog) Register(ctx context.Context, token acl.Secret, reg catalog.Registration) error {
	if err := reg.Normalize(); err != nil {
		return err
	}
	var request string
	if reg.Service != nil {
		request = "SYNC service " + reg.Service.ID
	} else if len(reg.Checks) > 0 {
		request = "SYNC check " + reg.Checks[0].CheckID
	}
	needs := reg.Needs(c.Server.Store().Snapshot())
	if err := c.authorize(ctx, token, request, needs); err != nil {
		return err
	}
	return catalog.Register(ctx, c.Server, reg, acl.Clearance{Needs: needs})
}

// Follow implements Catalog.
func (c ServerCatalog) Follow(ctx context.Context, token acl.Secret, node, serviceID string, report func(check.Target)) error {
	for {
		if err := c.Server.Await(ctx, cluster.Stale); err != nil {
			return err
		}
		state := c.Server.Store().Snapshot()
		host, instance := catalog.GetNode(state, node), catalog.GetService(state, node, serviceID)
		needs := []acl.Need{acl.NodeRead.On(node)}
		if host != nil && host.Node != node {
			needs = append(needs, acl.NodeRead.OnStored(host.Node))
		}
		if instance != nil {
			needs = append(needs, acl.ServiceRead.OnStored(instance.Service))
		}
		if err := c.authorize(ctx, token, "ALIAS "+node+"/"+serviceID, needs); err != nil {
			return err
		}
		report(check.Target{
			Exists: host != nil && (serviceID == "" || instance != nil),
			Checks: slices.DeleteFunc(catalog.ChecksOn(state, node), func(c *catalog.Check) bool { return c.ServiceID != "" && c.ServiceID != serviceID }),
		})
		if err := c.Server.Store().Wait(ctx, state, catalog.NodeTopic(node), store.Exactly(route.Rights)); err != nil {
			return err
		}
	}
}

// authorize returns a *Refusal, and records it, unless token holds all of needs.
func (c ServerCatalog) authorize(ctx context.Context, token acl.Secret, request string, needs []acl.Need) error {
	caller, err := c.Resolver.Resolve(ctx, token)
	if unknown, ok := errors.AsType[*route.UnknownTokenError](err); ok {
		reason := "its token does not work"
		if unknown.Slot != "" {
			reason = "it has no token, and the agent's " + unknown.Slot + " token does not work"
		}
		return &Refusal{reason, reason + ": " + unknown.Reason, c.Recorder.Record(unknown.Denial(request))}
	} else if err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(needs), func(need acl.Need) bool { return caller.Authorizer.Allows(need) })
	if len(missing) == 0 {
		return nil
	}
	who := "its token"
	if caller.Anonymous {
		who = "it has no token, and the anonymous token"
	} else if caller.Slot != "" {
		who = "it has no token, and the agent's " + caller.Slot + " token"
	}
	var permissions, stories []string
	for _, need := range missing {
		e := caller.Authorizer.Explain(need)
		permissions = append(permissions, "'"+string(need.Permission)+"'")
		stories = append(stories, fmt.Sprintf("lacks permission %s\nbecause: %s\nto allow: %s", need, e.Because, e.Fix))
	}
	return &Refusal{
		Reason:      who + " lacks permission " + strings.Join(slices.Compact(permissions), " and "),
		Explanation: fmt.Sprintf("%s (AccessorID '%s') %s", who, caller.Accessor, strings.Join(stories, "\nalso ")),
		Decision:    c.Recorder.Record(route.Denial{Effect: route.Refused, Caller: caller, Request: request, Needs: missing}),
	}
}
