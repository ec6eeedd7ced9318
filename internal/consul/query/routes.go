package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

type api struct {
	datacenter string
	resolver   guard.Resolver
	recorder   guard.Recorder
}

// Routes returns the prepared query routes. The resolver and the recorder serve the queries' own tokens.
func Routes(datacenter string, resolver guard.Resolver, recorder guard.Recorder) []route.Route {
	a := api{datacenter, resolver, recorder}
	writes := []acl.Permission{acl.QueryWrite, acl.SessionWrite}
	reads := []acl.Permission{acl.QueryRead, acl.ACLWrite}
	watch := route.Watching(queries.Topic())
	return []route.Route{importRoute, {
		Pattern: "POST /v1/query", Doc: "Create a prepared query",
		MayCheck: writes, MaxBody: maxDefinition, Handle: create,
	}, {
		Pattern: "GET /v1/query", Doc: "List prepared queries",
		Filters: []acl.Permission{acl.QueryRead}, RevealsMore: []acl.Permission{acl.ACLWrite}, Watch: watch, Handle: list,
	}, {
		Pattern: "GET /v1/query/{id}", Doc: "Read a prepared query",
		MayCheck: reads, Watch: watch, Handle: read,
	}, {
		Pattern: "PUT /v1/query/{id}", Doc: "Update a prepared query",
		MayCheck: writes, MaxBody: maxDefinition, Handle: update,
	}, {
		Pattern: "DELETE /v1/query/{id}", Doc: "Delete a prepared query",
		MayCheck: writes, Handle: func(r *route.Request) (any, error) { return nil, send(r, change{Replaces: pathID(r)}) },
	}, {
		Pattern: "GET /v1/query/{name}/execute", Doc: "Run a prepared query, by name or ID (`?near`, `?limit`)",
		Filters: []acl.Permission{acl.NodeRead, acl.ServiceRead}, Cache: route.CacheSimple, Handle: a.execute, Translate: catalog.TranslateQueryResult,
	}, {
		Pattern: "GET /v1/query/{name}/explain", Doc: "Show the query that a name finds, with its template filled in",
		MayCheck: reads, Handle: explain,
	}}
}

func pathID(r *route.Request) string { return strings.ToLower(r.PathValue("id")) }

func send(r *route.Request, c change) error {
	needs, err := c.needs(r.State)
	if err != nil {
		return err
	}
	_, err = guard.CheckedWrite(r, needs, func(clearance acl.Clearance) (struct{}, error) {
		c.Clearance = clearance
		return applyChange.Run(r.Context(), r, c)
	})
	return err
}

func create(r *route.Request) (any, error) {
	q, err := decode(r, uuid.NewString())
	if err != nil {
		return nil, err
	}
	return struct{ ID string }{q.ID}, send(r, change{Query: q})
}

func update(r *route.Request) (any, error) {
	q, err := decode(r, pathID(r))
	if err != nil {
		return nil, err
	}
	return nil, send(r, change{Query: q, Replaces: q.ID})
}

// A queryReply is a query with its token as the caller may see it.
type queryReply struct {
	*Query
	Token string
}

func hasACLWrite(r *route.Request) bool { return r.Allows(acl.ACLWrite.Need()) }

func newQueryReply(r *route.Request, q *Query) queryReply {
	if hasACLWrite(r) {
		return queryReply{q, q.Token.Reveal()}
	}
	return queryReply{q, q.Token.String()}
}

func list(r *route.Request) (any, error) {
	visible := []queryReply{}
	for q := range queries.Scan(r.State, "") {
		if hasACLWrite(r) || q.named() && r.FilterRow(acl.QueryRead.OnStored(q.Name)) {
			visible = append(visible, newQueryReply(r, q))
		}
	}
	return visible, nil
}

// requireRead lets anyone read a query without a name: its ID is known only to whoever was given it.
func requireRead(r *route.Request, q *Query) error {
	switch {
	case q == nil:
		return errNotFound
	case hasACLWrite(r) || !q.named():
		return r.Require()
	}
	return r.Require(acl.QueryRead.OnStored(q.Name))
}

func read(r *route.Request) (any, error) {
	q := get(r.State, pathID(r))
	if err := requireRead(r, q); err != nil {
		return nil, err
	}
	return []queryReply{newQueryReply(r, q)}, nil
}

func explain(r *route.Request) (any, error) {
	q, err := Find(r.State, r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	if err := requireRead(r, q); err != nil {
		return nil, err
	}
	return struct{ Query queryReply }{newQueryReply(r, q)}, nil
}

type result struct {
	Service    string
	Nodes      []catalog.Instance
	DNS        DNS
	Datacenter string
	Failovers  int
}

func (a api) execute(r *route.Request) (any, error) {
	limit, badLimit := r.Uint("limit")
	connect, badConnect := r.Bool("connect")
	q, err := Find(r.State, r.PathValue("name"))
	if err := cmp.Or(badLimit, badConnect, err); err != nil {
		return nil, err
	}
	if q == nil {
		return nil, errNotFound
	}
	instances, by, err := a.visible(r, q, connect || q.Service.Connect)
	if err != nil {
		return nil, err
	}
	selector := q.Service
	if near := r.Query.Get("near"); near != "" {
		warnOfNear(r, near)
		selector.Near = near
		if near != catalog.ThisAgent { // the caller must not use the query's token to find out which nodes exist
			by = r.Caller.Authorizer
		}
	}
	found := result{Service: selector.Service, Nodes: selector.Execute(r.State, instances, r.AgentName(), by), DNS: q.DNS, Datacenter: a.datacenter}
	if len(found.Nodes) == 0 {
		failOver(r, q, connect || q.Service.Connect, &found)
	}
	if limit > 0 && limit < uint64(len(found.Nodes)) {
		found.Nodes = found.Nodes[:limit]
	}
	return found, nil
}

// visible returns the instances of q's service that q's token, or else the caller, may see. It also returns the rules that decided.
func (a api) visible(r *route.Request, q *Query, mesh bool) ([]catalog.Instance, *acl.Authorizer, error) {
	lookup := catalog.ByName
	if mesh {
		lookup = catalog.ForMesh
	}
	instances := lookup.Instances(r.State, q.Service.Service)
	if q.Token == "" {
		catalog.FilterRequestedService(r, q.Service.Service)
		hidden := func(i catalog.Instance) bool {
			return mesh && !r.FilterRow(i.DestinationNeed()) || !r.FilterRow(i.ReadNeeds())
		}
		return slices.DeleteFunc(instances, hidden), r.Caller.Authorizer, nil
	}
	caller, err := q.TokenCaller(r.Context(), a.resolver)
	if err != nil {
		return nil, nil, err
	}
	// What another token's rules hid is for operators to learn, not for the caller.
	instances, hidden := Visible(instances, mesh, caller)
	if hidden != nil {
		a.recorder.Record(guard.Denial{Effect: guard.Filtered, Caller: caller, Request: r.Method + " " + r.URL.Path, Needs: hidden})
	}
	return instances, caller.Authorizer, r.Require() // the query's token has filtered them, so the caller needs nothing
}
