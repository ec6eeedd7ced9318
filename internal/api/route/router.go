package route

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// Config is what a Router works with.
type Config struct {
	API        wire.API
	NodeName   string
	Datacenter string                                          // or Nomad's region
	Server     *cluster.Server                                 // nil on a client agent
	Link       *link.Link                                      // to the servers, for what this agent cannot answer
	Primary    string                                          // the primary datacenter; empty for this one
	Federation Federation                                      // nil unless this is a server of the Consul API
	IsLocal    func(context.Context, acl.Secret) (bool, error) // whether a token works in this datacenter only
	Resolver   guard.Resolver
	Recorder   guard.Recorder
	Auditor    Auditor // nil without an audit log
	Logger     hclog.Logger
	// VerifyNode reports whether secret is that of the node with that name. It
	// guards the whole cluster port, for agents that gossip.
	VerifyNode func(name string, secret acl.Secret) bool
	// CheckNodeSecret takes the place of VerifyNode on the Nomad API, whose nodes are known by their
	// rows. It guards the routes for Nodes; the others are guarded by their tokens.
	CheckNodeSecret func(s *store.Snapshot, name string, secret acl.Secret) error
	// NodesIntroduced says that a stranger cannot become one of those nodes.
	NodesIntroduced bool
	// IsServer reports whether the agent with that name, or on the Nomad API that node ID, is a server.
	IsServer func(name string) bool

	Headers      http.Header   // sent with every reply
	Pretty       bool          // indent all JSON
	TranslateWAN bool          // give the rows of other datacenters their WAN addresses
	DefaultWait  time.Duration // of a blocking query; DefaultWait if zero
	MaxWait      time.Duration // MaxWait if zero
	// TimerName returns the metric that times a pattern's successful requests on the server that handles them, or "". It may be nil.
	TimerName func(pattern string) string
}

// How long a blocking query waits without ?wait, and at most, unless the Config says otherwise.
const (
	DefaultWait = 5 * time.Minute
	MaxWait     = 10 * time.Minute
)

// A Router serves a table of routes.
type Router struct {
	config  Config
	dialect *wire.Dialect
	headers []fixedHeader
	tree    pathTree
	table   []Route
	paths   map[string]bool // of the patterns
	cache   *cache
	lists   *listLimiter
	unsent  *link.ReplyBudget
	blocked atomic.Int64 // queries that are waiting
}

type fixedHeader struct {
	name   string
	values []string
}

// An entry is a route with its pattern taken apart.
type entry struct {
	Route
	method, path, flag string
	wildcards          []string // their names, in the order of the path
	operation          guard.Operation
	timers             routeTimers
}

// New returns a router whose only route is the one for link.Link.LeaderIndex.
func New(config Config) *Router {
	config.DefaultWait = cmp.Or(config.DefaultWait, DefaultWait)
	config.MaxWait = cmp.Or(config.MaxWait, MaxWait)
	headers := []fixedHeader{{"X-Content-Type-Options", []string{"nosniff"}}}
	for name, values := range config.Headers {
		headers = append(headers, fixedHeader{http.CanonicalHeaderKey(name), slices.Clip(values)})
	}
	unsent := &link.ReplyBudget{Limit: maxUnsentBytes}
	router := &Router{
		config: config, dialect: config.API.Dialect(), headers: headers, paths: map[string]bool{},
		cache: newCache(maxCacheBytes), lists: newListLimiter(unsent), unsent: unsent,
	}
	router.Add(indexRoute, levelRoute)
	return router
}

// Add puts routes in the table, before the router serves. It panics on one that
// does not declare its permissions.
func (router *Router) Add(routes ...Route) {
	for _, rt := range routes {
		if err := rt.validate(); err != nil {
			panic(fmt.Sprintf("route %s: %v", rt.Pattern, err))
		}
		e := &entry{Route: rt}
		e.method, e.path, e.flag = rt.Parts()
		e.MaxBody = cmp.Or(e.MaxBody, DefaultMaxBody)
		e.operation = guard.Operation{
			Name: "route " + rt.Pattern, API: router.config.API, Recorder: router.config.Recorder,
			Checks: rt.Checks, MayCheck: rt.MayCheck, RevealsMore: rt.RevealsMore, Filters: rt.Filters, Shared: rt.Shared,
		}
		router.nameTimers(e)
		router.tree.add(e)
		router.paths[e.path] = true
		router.table = append(router.table, rt)
	}
}

// Table returns the routes in the order added.
func (router *Router) Table() []Route { return slices.Clone(router.table) }

// ServeHTTP serves the API's own port. ClusterPortHandler serves the cluster port.
func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	for _, h := range router.headers {
		header[h.name] = h.values
	}
	if router.config.Auditor != nil {
		router.routeAudited(w, r, nil)
		return
	}
	router.route(w, r, nil)
}

// route finds the routes of the request's path. sender is nil unless the request came to the cluster port.
func (router *Router) route(w http.ResponseWriter, r *http.Request, sender *link.Sender) {
	if !strings.HasPrefix(r.URL.Path, "/") {
		router.reject(w, r, noRoute(r))
		return
	}
	if err := router.config.API.CheckPath(r.URL.Path); err != nil {
		router.reject(w, r, err)
		return
	}
	keepEscapedSlashes(r.URL)
	escaped := r.URL.EscapedPath()
	if routes, values := router.match(escaped); routes != nil {
		router.dispatch(w, r, sender, routes, values)
	} else if location := router.redirectFor(r.Method, escaped); location != "" {
		redirect(w, r, location)
	} else {
		router.reject(w, r, noRoute(r))
	}
}

// reject answers a request that has no route.
func (router *Router) reject(w http.ResponseWriter, r *http.Request, err error) {
	responder{&Request{Request: r, w: w, router: router}}.fail(err)
}

var requests = sync.Pool{New: func() any { return new(Request) }}

// dispatch picks, among the routes of one path, the first for the request's method and parameters.
func (router *Router) dispatch(w http.ResponseWriter, r *http.Request, sender *link.Sender, routes []*entry, wildcards []string) {
	params, err := parseParams(w, router.config.API, r.URL.RawQuery)
	if err != nil {
		router.reject(w, r, err)
		return
	}
	method := r.Method
	if method == http.MethodPost && router.dialect.PostIsPut {
		method = http.MethodPut
	}
	i := slices.IndexFunc(routes, func(e *entry) bool { return e.method == method && HasFlag(params.Query, e.flag) })
	if i < 0 {
		router.listMethods(w, r, routes)
		return
	}
	request := requests.Get().(*Request)
	*request = Request{Request: r, Params: params, w: w, router: router, route: routes[i], wildcards: wildcards, sender: sender}
	request.resetGuard()
	if audit, audited := w.(*auditWriter); audited {
		request.audit = audit
		audit.served = request
	}
	request.serve()
	if request.reusable && request.audit == nil {
		*request = Request{}
		requests.Put(request)
	}
}

// listMethods answers OPTIONS, and refuses any other method that the path lacks.
func (router *Router) listMethods(w http.ResponseWriter, r *http.Request, routes []*entry) {
	var allowed []string
	for _, e := range routes {
		if !slices.Contains(allowed, e.method) {
			allowed = append(allowed, e.method)
		}
	}
	w.Header().Set("Allow", strings.Join(append([]string{http.MethodOptions}, allowed...), ","))
	if r.Method != http.MethodOptions {
		router.reject(w, r, wire.Errorf(http.StatusMethodNotAllowed, "method %s not allowed", r.Method))
	}
}
