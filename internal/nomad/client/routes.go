package client

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
)

// Routes returns the client's routes. For a nil Client they find no allocation and no node.
func Routes(c *Client) []route.Route {
	onNode := func(pattern, doc string, need acl.Permission, handle func(*route.Request) (any, error)) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Runs: route.OnAgent, Needs: []acl.Need{need.Need()}, Handle: func(req *route.Request) (any, error) {
			if err := c.checkNode(req.Query.Get("node_id")); err != nil {
				return nil, err
			}
			return handle(req)
		}}
	}
	const collectAll, collectOne = "Remove the directories of all allocations that have ended", "Remove the directory of an allocation that has ended"
	return []route.Route{
		c.allocRoute("GET /v1/client/fs/ls/{id}", "List a directory of an allocation (`?path`)", list, acl.ReadFS),
		c.allocRoute("GET /v1/client/fs/stat/{id}", "Describe a file of an allocation (`?path`)", stat, acl.ReadFS),
		c.allocRoute("GET /v1/client/fs/cat/{id}", "Read a file of an allocation (`?path`)", cat, acl.ReadFS),
		c.allocRoute("GET /v1/client/fs/readat/{id}", "Read part of a file of an allocation (`?path`, `?offset`, `?limit`)", cat, acl.ReadFS),
		c.allocRoute("GET /v1/client/fs/stream/{id}", "Follow a file of an allocation (`?path`, `?origin`, `?offset`, `?follow`)", streamFile, acl.ReadFS),
		c.allocRoute("GET /v1/client/fs/logs/{id}", "Read a task's logs (`?task`, `?type`, `?origin`, `?offset`, `?follow`, `?plain`)", streamLogs, acl.ReadLogs, acl.ReadFS),
		c.allocRoute("GET /v1/client/allocation/{id}/stats", "Read what an allocation's tasks use (`?task`)", usage, acl.ReadJob),
		c.allocRoute("GET /v1/client/allocation/{id}/checks", "Read the results of an allocation's checks",
			func(r allocRequest) (any, error) { return r.alloc.checkResults(), nil }, acl.ReadJob),
		c.allocRoute("PUT /v1/client/allocation/{id}/restart", "Restart an allocation's tasks in place", restart, acl.AllocLifecycle),
		c.allocRoute("PUT /v1/client/allocation/{id}/signal", "Signal an allocation's tasks", signal, acl.AllocLifecycle),
		c.allocRoute("GET /v1/client/allocation/{id}/gc", collectOne, collect, authz.SubmitJobOr("gc-allocation")...),
		c.allocRoute("PUT /v1/client/allocation/{id}/gc", collectOne, collect, authz.SubmitJobOr("gc-allocation")...),
		c.execRoute("GET /v1/client/allocation/{id}/exec", "Run a command in a task, over a websocket (`?task`, `?command`, `?tty`)", execCommand),
		c.execRoute("GET /v1/job/{job}/action", "Run one of a task's actions, over a websocket (`?allocID`, `?task`, `?action`, `?tty`)", execAction),

		onNode("GET /v1/client/stats", "Read a node's load", acl.NomadNodeRead, func(*route.Request) (any, error) { return c.meter.Measure() }),
		onNode("GET /v1/client/gc", collectAll, acl.NomadNodeWrite, c.collectAll),
		onNode("PUT /v1/client/gc", collectAll, acl.NomadNodeWrite, c.collectAll),
		onNode("GET /v1/client/metadata", "Read a node's metadata", acl.NomadNodeRead, func(*route.Request) (any, error) { return c.node.meta(), nil }),
		onNode("PUT /v1/client/metadata", "Set or unset keys of a node's metadata", acl.NomadNodeWrite, c.applyMeta),
	}
}

// An allocRequest is a request for one allocation, whose caller has been authorized.
type allocRequest struct {
	*route.Request
	alloc       *allocRunner
	permissions []acl.Permission // of which the caller holds one
}

func (c *Client) allocRoute(pattern, doc string, handle func(allocRequest) (any, error), permissions ...acl.Permission) route.Route {
	return route.Route{
		Pattern: pattern, Doc: doc, Runs: route.OnAgent, Checks: permissions, Filters: []acl.Permission{acl.ReadJob},
		Handle: func(req *route.Request) (any, error) {
			r := allocRequest{req, c.find(strings.ToLower(cmp.Or(req.PathValue("id"), req.Query.Get("allocID")))), permissions}
			if err := r.authorize(); err != nil {
				return nil, err
			}
			return c.limitRequests(r, handle)
		},
	}
}

// maxOpenRequests is the most requests for allocations, open streams and sessions among them, that a node serves at once.
const maxOpenRequests = 1024

func (c *Client) limitRequests(r allocRequest, handle func(allocRequest) (any, error)) (any, error) {
	// A request's context ends when its reply does, streamed or not.
	context.AfterFunc(r.Context(), func() { c.openRequests.Add(-1) })
	open := c.openRequests.Add(1)
	if open > maxOpenRequests {
		return nil, wire.Errorf(http.StatusTooManyRequests, "this node is serving %d requests for its allocations already", maxOpenRequests)
	}
	return handle(r)
}

func (r allocRequest) authorize() error {
	if r.alloc == nil {
		return authz.RequireForRow(r.Request, "alloc", "", r.permissions...)
	}
	return authz.RequireForRow(r.Request, "alloc", r.alloc.namespace, r.permissions...)
}

// recheck refuses a caller that has lost its rights since the request began.
func (r allocRequest) recheck() error {
	if err := r.Reauthorize(); err != nil {
		return err
	}
	return r.authorize()
}

// task returns the task with that name, which may be left out if there is only one.
func (r allocRequest) task(name string) (*taskRunner, error) {
	if name == "" && len(r.alloc.tasks) == 1 {
		return r.alloc.tasks[0], nil
	} else if t := r.alloc.task(name); t != nil {
		return t, nil
	}
	return nil, wire.BadRequest("unknown task name %.128q", name)
}

// tasks returns the task with that name, or all for "".
func (r allocRequest) tasks(name string) ([]*taskRunner, error) {
	if name == "" {
		return r.alloc.tasks, nil
	}
	t, err := r.task(name)
	return []*taskRunner{t}, err
}

func (c *Client) checkNode(id string) error {
	switch {
	case c == nil && id == "":
		return wire.BadRequest("this agent runs no client: name a node with ?node_id")
	case id != "" && !strings.EqualFold(id, c.NodeID()):
		return wire.NotFound("node not found")
	}
	return nil
}

func (c *Client) applyMeta(req *route.Request) (any, error) {
	var asked api.NodeMetaApplyRequest
	if err := req.Decode(&asked); err != nil {
		return nil, err
	}
	if err := c.checkNode(asked.NodeID); err != nil {
		return nil, err
	}
	err := c.node.setMeta(asked.Meta)
	return c.node.meta(), err
}

func (c *Client) collectAll(*route.Request) (any, error) {
	return nil, c.collect(func(a *allocRunner, _ int) bool { return !a.holds(a.keepsDisk) })
}

// WritesOnGET reports whether path is one of the two at which Nomad's clients collect garbage with a GET.
func WritesOnGET(path string) bool {
	return strings.HasPrefix(path, "/v1/client/") && strings.HasSuffix(path, "/gc")
}
