package route

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Request is one call of a route. Its Params read the query, its Guard checks the Caller's
// permissions, and it is the store.Log through which its handler runs commands.
// A blocking query runs its handler again after each change, with State and Caller renewed.
type Request struct {
	*http.Request
	wire.Params
	guard.Guard
	State *store.Snapshot

	w         http.ResponseWriter
	router    *Router
	route     *entry
	wildcards []string     // the values of route.wildcards
	sender    *link.Sender // nil unless another agent sent the request
	audit     *auditWriter // nil unless an audit log, here or on that agent, wants it
	body      requestBody

	deadline time.Time // of a blocking query, wherever it waits
	index    uint64    // set by SetIndex

	headerValues [2]string // room for the reply's index and length, which saves two allocations
	// reusable is set once the whole reply of a Batched route is sent. Nothing refers to the request after that.
	reusable bool
}

// PathValue returns what a wildcard of the route's pattern matched.
func (r *Request) PathValue(name string) string {
	if i := slices.Index(r.route.wildcards, name); i >= 0 {
		return r.wildcards[i]
	}
	return ""
}

// ReplyHeader returns the headers of the reply.
func (r *Request) ReplyHeader() http.Header { return r.w.Header() }

// Warn tells the client of something harmless that had no effect.
func (r *Request) Warn(warning string) {
	header := r.w.Header()
	if !slices.Contains(header[wire.WarningHeader], warning) { // a blocking query runs its handler again
		header.Add(wire.WarningHeader, warning)
	}
}

var errUnchecked = errors.New("bug: the route checked none of its permissions")

// Append implements store.Log. It refuses a write for which nothing was checked.
func (r *Request) Append(ctx context.Context, call store.Call) (any, error) {
	if r.route.takesToken() && !r.Result().Checked() {
		return nil, errUnchecked
	}
	server := r.router.config.Server
	result, err := server.Append(ctx, call)
	if err == nil && r.router.dialect.WritesHaveIndex {
		r.w.Header().Set(r.router.dialect.IndexHeader, strconv.FormatUint(server.Store().Snapshot().Index, 10))
	}
	return result, err
}

// resetGuard forgets the handler's questions, before each run of it.
func (r *Request) resetGuard() {
	r.Guard = guard.New(&r.route.operation, guardedRequest{r}, r.Caller)
	r.index = 0
}

// guardedRequest implements guard.Request.
type guardedRequest struct{ r *Request }

func (g guardedRequest) Describe() string { return g.r.describe() }

func (g guardedRequest) Polling() bool { return g.r.isPolling() }

func (g guardedRequest) Explain(decision string, missing []acl.Permission) {
	header := g.r.w.Header()
	header.Set(wire.DecisionHeader, decision)
	if len(missing) > 0 {
		header.Set(wire.MissingHeader, guard.List(missing))
	}
}

// isPolling is false of a write, whatever its header says. The questions about ACLs are PUTs that change nothing.
func (r *Request) isPolling() bool {
	return r.Header[wire.PollingHeader] != nil && (r.Method == http.MethodGet || strings.HasPrefix(r.URL.Path, "/v1/muster/acl/"))
}

// describe returns the method and path, for logs.
func (r *Request) describe() string {
	if r.sender != nil && r.sender.Purpose != "" {
		return wire.Redact(r.sender.Purpose)
	}
	path := r.URL.Path
	if r.route != nil && wire.HoldsTokens(r.route.path) {
		path = r.route.path
	}
	if r.route != nil && r.route.flag != "" {
		path += "?" + r.route.flag
	}
	return wire.Redact(r.Method + " " + path)
}
