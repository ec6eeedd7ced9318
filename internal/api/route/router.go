package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/store"
)

// Config is what a Router works with.
type Config struct {
	API        API
	NodeName   string
	Datacenter string                                          // or Nomad's region
	Server     *cluster.Server                                 // nil on a client agent
	Link       *Link                                           // to the servers, for what this agent cannot answer
	Primary    string                                          // the primary datacenter; empty for this one
	Federation Federation                                      // nil unless this is a server of the Consul API
	IsLocal    func(context.Context, acl.Secret) (bool, error) // whether a token works in this datacenter only
	Resolver   Resolver
	Recorder   Recorder
	Auditor    Auditor // nil without an audit log
	Logger     hclog.Logger
	// VerifyNode reports whether secret is that of the node with that name. It
	// guards the whole cluster port, for agents that gossip.
	VerifyNode func(name string, secret acl.Secret) bool
	// IsServer reports whether the agent with that name, or on the Nomad API that node ID, is a server.
	IsServer func(name string) bool
	// AdmitNode takes its place on the Nomad API, whose nodes are known by their
	// rows. It guards the Node routes; the others are guarded by their tokens.
	AdmitNode func(s *store.Snapshot, name string, secret acl.Secret) error
	// NodesIntroduced says that a stranger cannot become one of those nodes.
	NodesIntroduced bool

	Headers     http.Header   // sent with every reply
	Pretty      bool          // indent all JSON
	DefaultWait time.Duration // of a blocking query; 5 min if zero
	MaxWait     time.Duration // 10 min if zero
}

// A Router serves a table of routes.
type Router struct {
	config  Config
	headers []fixedHeader
	tree    pathTree
	table   []Route
	paths   map[string]bool // of the patterns
	cache   *cache
	gate    *gate
	waiting atomic.Int64 // blocked queries
}

type fixedHeader struct {
	name   string
	values []string
}

// An entry is a route with its pattern taken apart.
type entry struct {
	Route
	method, path, flag string
	wildcards          []string         // their names, in the order of the path
	declared           []acl.Permission // that the handler may ask about
	timings            timings
}

// New returns a router with no routes.
func New(config Config) *Router {
	config.DefaultWait = cmp.Or(config.DefaultWait, 5*time.Minute)
	config.MaxWait = cmp.Or(config.MaxWait, 10*time.Minute)
	headers := []fixedHeader{{"X-Content-Type-Options", []string{"nosniff"}}}
	for name, values := range config.Headers {
		headers = append(headers, fixedHeader{http.CanonicalHeaderKey(name), slices.Clip(values)})
	}
	if config.Auditor != nil {
		config.Recorder = trailRecorder{config.Recorder}
	}
	router := &Router{config: config, headers: headers, paths: map[string]bool{}, cache: newCache(maxCacheBytes), gate: newGate()}
	router.Add(indexRoute)
	return router
}

// Add puts routes in the table, before the router serves. It panics on one that
// does not declare its permissions.
func (router *Router) Add(routes ...Route) {
	for _, rt := range routes {
		if err := rt.validate(); err != nil {
			panic(fmt.Sprintf("route %s: %v", rt.Pattern, err))
		}
		e := &entry{Route: rt, declared: slices.Concat(rt.Filters, rt.Checks, rt.Sometimes, rt.Widens)}
		e.method, e.path, e.flag = rt.Parts()
		e.MaxBody = cmp.Or(e.MaxBody, DefaultMaxBody)
		e.timings.labels = []metrics.Label{{Name: "method", Value: e.method}, {Name: "path", Value: e.path}}
		router.tree.add(e)
		router.paths[e.path] = true
		router.table = append(router.table, rt)
	}
}

// Table returns the routes in the order added.
func (router *Router) Table() []Route { return slices.Clone(router.table) }

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	for _, h := range router.headers {
		header[h.name] = h.values
	}
	if router.config.Auditor != nil {
		router.follow(&trail{ResponseWriter: w, router: router, request: r})
		return
	}
	router.route(w, r)
}

func (router *Router) reject(w http.ResponseWriter, r *http.Request, err error) {
	(&Request{Request: r, w: w, router: router}).fail(err)
}

var requests = sync.Pool{New: func() any { return new(Request) }}

func (router *Router) dispatch(w http.ResponseWriter, r *http.Request, siblings []*entry, wildcards []string) {
	query, err := router.config.API.parseQuery(r.URL.RawQuery)
	if err != nil {
		router.reject(w, r, err)
		return
	}
	method := r.Method
	if method == http.MethodPost && router.config.API == Nomad { // Nomad takes the two for one
		method = http.MethodPut
	}
	var allowed []string
	for _, e := range siblings {
		if e.method == method && (e.flag == "" || query.Has(e.flag)) {
			from, _ := r.Context().Value(originKey{}).(*origin)
			request := requests.Get().(*Request)
			*request = Request{Request: r, Query: query, w: w, router: router, route: e, wildcards: wildcards, origin: from}
			if t, followed := w.(*trail); followed {
				request.trail, t.served = t, request
			}
			if router.serve(request); request.reusable {
				*request = Request{}
				requests.Put(request)
			}
			return
		}
	}
	for _, e := range siblings {
		if !slices.Contains(allowed, e.method) {
			allowed = append(allowed, e.method)
		}
	}
	w.Header().Set("Allow", strings.Join(append([]string{http.MethodOptions}, allowed...), ","))
	if r.Method != http.MethodOptions {
		router.reject(w, r, Errorf(http.StatusMethodNotAllowed, "method %s not allowed", r.Method))
	}
}

func (router *Router) serve(r *Request) {
	began := time.Now()
	defer func() {
		r.releaseBody()
		if cause := recover(); cause != nil {
			if err, _ := cause.(error); errors.Is(err, http.ErrAbortHandler) {
				panic(cause)
			}
			router.config.Logger.Error("bug in a handler", "request", r.describe(), "panic", cause, "stack", string(debug.Stack()))
			r.fail(Errorf(http.StatusInternalServerError, "internal error; the agent's log has the details"))
		}
	}()
	if err := r.run(); err != nil {
		r.releaseBody()
		r.fail(err)
	}
	took := time.Since(began)
	r.route.timings.add(began, took)
	if router.config.Logger.IsDebug() || Monitors.Load() > 0 {
		router.config.Logger.Debug("request finished", "request", r.describe(), "from", r.RemoteAddr, "latency", took)
	}
}
