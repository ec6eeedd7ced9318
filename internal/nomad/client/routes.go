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

// Routes returns the client's routes. For a nil Runner they find no allocation and no node.
func Routes(r *Runner) []route.Route {
	onNode := func(pattern, doc string, need acl.Permission, handle func(*route.Request) (any, error)) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Runs: route.OnAgent, Needs: []acl.Need{need.Need()}, Handle: func(req *route.Request) (any, error) {
			if err := r.checkNode(req.Query.Get("node_id")); err != nil {
				return nil, err
			}
			return handle(req)
		}}
	}
	const collectAll, collectOne = "Remove the directories of all allocations that have ended", "Remove the directory of an allocation that has ended"
	return []route.Route{
		r.route("GET /v1/client/fs/ls/{id}", "List a directory of an allocation (`?path`)", list, acl.ReadFS),
		r.route("GET /v1/client/fs/stat/{id}", "Describe a file of an allocation (`?path`)", stat, acl.ReadFS),
		r.route("GET /v1/client/fs/cat/{id}", "Read a file of an allocation (`?path`)", cat, acl.ReadFS),
		r.route("GET /v1/client/fs/readat/{id}", "Read part of a file of an allocation (`?path`, `?offset`, `?limit`)", cat, acl.ReadFS),
		r.route("GET /v1/client/fs/stream/{id}", "Follow a file of an allocation (`?path`, `?origin`, `?offset`, `?follow`)", streamFile, acl.ReadFS),
		r.route("GET /v1/client/fs/logs/{id}", "Read a task's logs (`?task`, `?type`, `?origin`, `?offset`, `?follow`, `?plain`)", streamLogs, acl.ReadLogs, acl.ReadFS),
		r.route("GET /v1/client/allocation/{id}/stats", "Read what an allocation's tasks use (`?task`)", usage, acl.ReadJob),
		r.route("GET /v1/client/allocation/{id}/checks", "Read the results of an allocation's checks",
			func(c call) (any, error) { return c.a.checkResults(), nil }, acl.ReadJob),
		r.route("PUT /v1/client/allocation/{id}/restart", "Restart an allocation's tasks in place", restart, acl.AllocLifecycle),
		r.route("PUT /v1/client/allocation/{id}/signal", "Signal an allocation's tasks", signal, acl.AllocLifecycle),
		r.route("GET /v1/client/allocation/{id}/gc", collectOne, collect, authz.SubmitJobOr("gc-allocation")...),
		r.route("PUT /v1/client/allocation/{id}/gc", collectOne, collect, authz.SubmitJobOr("gc-allocation")...),
		r.execRoute("GET /v1/client/allocation/{id}/exec", "Run a command in a task, over a websocket (`?task`, `?command`, `?tty`)", execCommand),
		r.execRoute("GET /v1/job/{job}/action", "Run one of a task's actions, over a websocket (`?allocID`, `?task`, `?action`, `?tty`)", execAction),

		onNode("GET /v1/client/stats", "Read a node's load", acl.NomadNodeRead, func(*route.Request) (any, error) { return r.meter.Measure() }),
		onNode("GET /v1/client/gc", collectAll, acl.NomadNodeWrite, r.collectAll),
		onNode("PUT /v1/client/gc", collectAll, acl.NomadNodeWrite, r.collectAll),
		onNode("GET /v1/client/metadata", "Read a node's metadata", acl.NomadNodeRead, func(*route.Request) (any, error) { return r.self.meta(), nil }),
		onNode("PUT /v1/client/metadata", "Set or unset keys of a node's metadata", acl.NomadNodeWrite, r.applyMeta),
	}
}

// A call is a request that has been let through to an allocation.
type call struct {
	*route.Request
	a           *allocation
	permissions []acl.Permission // of which the caller holds one
}

func (r *Runner) route(pattern, doc string, handle func(call) (any, error), permissions ...acl.Permission) route.Route {
	return route.Route{
		Pattern: pattern, Doc: doc, Runs: route.OnAgent, Checks: permissions, Filters: []acl.Permission{acl.ReadJob},
		Handle: func(req *route.Request) (any, error) {
			c := call{req, r.find(strings.ToLower(cmp.Or(req.PathValue("id"), req.Query.Get("allocID")))), permissions}
			if err := c.reach(); err != nil {
				return nil, err
			}
			return r.counted(c, handle)
		},
	}
}

// maxCalls is the most requests for allocations, open streams and sessions among them, that a node serves at once.
const maxCalls = 1024

func (r *Runner) counted(c call, handle func(call) (any, error)) (any, error) {
	// A request's context ends when its reply does, streamed or not.
	context.AfterFunc(c.Context(), func() { r.calls.Add(-1) })
	if r.calls.Add(1) > maxCalls {
		return nil, wire.Errorf(http.StatusTooManyRequests, "this node is serving %d requests for its allocations already", maxCalls)
	}
	return handle(c)
}

func (c call) reach() error {
	if c.a == nil {
		return authz.RequireForRow(c.Request, "alloc", "", c.permissions...)
	}
	return authz.RequireForRow(c.Request, "alloc", c.a.namespace, c.permissions...)
}

// recheck refuses a caller that has lost its rights since the request began.
func (c call) recheck() error {
	if err := c.Reauthorize(); err != nil {
		return err
	}
	return c.reach()
}

// task returns the task with that name, which may be left out if there is only one.
func (c call) task(name string) (*task, error) {
	if name == "" && len(c.a.tasks) == 1 {
		return c.a.tasks[0], nil
	} else if t := c.a.task(name); t != nil {
		return t, nil
	}
	return nil, wire.BadRequest("unknown task name %.128q", name)
}

// tasks returns the task with that name, or all for "".
func (c call) tasks(name string) ([]*task, error) {
	if name == "" {
		return c.a.tasks, nil
	}
	t, err := c.task(name)
	return []*task{t}, err
}

func (r *Runner) checkNode(id string) error {
	switch {
	case r == nil && id == "":
		return wire.BadRequest("this agent runs no client: name a node with ?node_id")
	case id != "" && !strings.EqualFold(id, r.NodeID()):
		return wire.NotFound("node not found")
	}
	return nil
}

func (r *Runner) applyMeta(req *route.Request) (any, error) {
	var asked api.NodeMetaApplyRequest
	if err := req.Decode(&asked); err != nil {
		return nil, err
	}
	if err := r.checkNode(asked.NodeID); err != nil {
		return nil, err
	}
	err := r.self.setMeta(asked.Meta)
	return r.self.meta(), err
}

func (r *Runner) collectAll(*route.Request) (any, error) {
	return nil, r.collect(func(*allocation, int) bool { return true })
}

// WritesOnGET reports whether path is one of the two at which Nomad's clients collect garbage with a GET.
func WritesOnGET(path string) bool {
	return strings.HasPrefix(path, "/v1/client/") && strings.HasSuffix(path, "/gc")
}
