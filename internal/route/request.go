package route

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/store"
)

// A Request is one call of a route. It is also the store.Log through which its
// handler runs commands. A blocking query runs its handler again after each
// change, with State and Caller renewed.
type Request struct {
	*http.Request
	Query  url.Values
	State  *store.Snapshot
	Caller Caller

	w      http.ResponseWriter
	router *Router
	route  *entry
	view   view
	origin *origin // nil unless another agent sent the request
	trail  *trail  // nil unless an audit log, here or on that agent, wants it
	body   []byte  // once read; kept in case the request must be passed on

	deadline time.Time // of a blocking query, wherever it waits

	values [2]string // room for the reply's index and length
	// reusable is set once an Appender's reply is sent.
	reusable bool
}

// ReplyHeader returns the headers of the reply.
func (r *Request) ReplyHeader() http.Header { return r.w.Header() }

// Warn tells the client of something harmless that had no effect.
func (r *Request) Warn(warning string) { r.w.Header().Add(WarningHeader, warning) }

// AgentName returns the node name of the agent that the client is talking to.
func (r *Request) AgentName() string {
	if r.origin != nil {
		return r.origin.agent
	}
	return r.router.config.NodeName
}

// NodeSecret returns the secret that the sending node showed, for a route that Enrols.
func (r *Request) NodeSecret() acl.Secret { return r.origin.secret }

// Forwarded reports whether another agent sent the request.
func (r *Request) Forwarded() bool { return r.origin != nil }

// Secret returns the token that the client sent, if any.
func (r *Request) Secret() acl.Secret {
	if r.origin != nil && r.origin.slot != "" {
		return ""
	} else if r.origin != nil {
		return r.origin.token
	}
	if token := r.Query.Get("token"); token != "" && r.API() == Consul {
		return acl.Secret(token)
	}
	if token := r.Header.Get(r.dialect().token); token != "" {
		return acl.Secret(token)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		return acl.Secret(strings.TrimSpace(token))
	}
	return ""
}

// Identify sets r.Caller. Only the handler of a Public route needs to call it.
func (r *Request) Identify() error {
	err := r.resolve()
	if r.trail != nil {
		r.trail.identified(&r.Caller, err)
	}
	return err
}

func (r *Request) resolve() (err error) {
	if r.origin == nil {
		r.Caller, err = r.router.config.Resolver.Resolve(r.Context(), r.Secret())
		return err
	}
	// The first agent has applied its slots. A server never lends its own.
	r.Caller, err = r.router.config.Resolver.Resolve(r.Context(), cmp.Or(r.origin.token, AnonymousSecret))
	if r.Caller.Recovery {
		r.Caller, err = Caller{}, &UnknownTokenError{Reason: "an agent_recovery token works only on its own agent"}
	}
	if unknown, ok := errors.AsType[*UnknownTokenError](err); ok {
		unknown.Slot = r.origin.slot
	} else if r.Caller.Accessor != "" {
		r.Caller.Slot = r.origin.slot
	}
	return err
}

// Append implements store.Log. It refuses a write for which nothing was checked.
func (r *Request) Append(ctx context.Context, call store.Call) (any, error) {
	if !r.route.unguarded() && !r.view.checked {
		return nil, errUnguarded
	}
	result, err := r.router.config.Server.Append(ctx, call)
	if err == nil && r.API() == Nomad { // its writes carry an index too
		r.w.Header().Set(r.dialect().index, strconv.FormatUint(r.router.config.Server.Store().Snapshot().Index, 10))
	}
	return result, err
}

// Bytes returns the whole body.
func (r *Request) Bytes() ([]byte, error) {
	var err error
	if r.body == nil {
		r.body, err = io.ReadAll(r.Body)
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, r.tooLarge()
	} else if err != nil {
		return nil, BadRequest("Request body could not be read: %v", err)
	}
	return r.body, nil
}

const uploadTimeout = time.Hour

// AllowUpload gives the client uploadTimeout to send a large body, in place of the server's usual limit.
func (r *Request) AllowUpload() {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(uploadTimeout))
}

func (r *Request) tooLarge() error {
	return Errorf(http.StatusRequestEntityTooLarge, "Request body too large, max size: %d bytes", r.route.MaxBody)
}

// Decode reads a JSON body into v. Keys match in any letter case, and unknown
// ones are skipped, because newer clients send every field that they know.
func (r *Request) Decode(v any) error { return r.decode(v, false) }

// DecodeOptional is Decode, except that an empty body leaves v as it is.
func (r *Request) DecodeOptional(v any) error { return r.decode(v, true) }

func (r *Request) decode(v any, optional bool) error {
	body, err := r.Bytes()
	switch {
	case err != nil, len(body) == 0 && optional:
		return err
	case len(body) == 0:
		return BadRequest("Request decode failed: the body is empty")
	}
	// A null changes nothing, and the decoders of some of Nomad's types panic on it.
	if body, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), body); err == nil && string(bytes.TrimSpace(body)) != "null" {
		err = json.Unmarshal(body, v)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		where := "the body"
		if wrong.Field != "" {
			where = "field " + wrong.Field
		}
		return BadRequest("Request decode failed: %s cannot be a JSON %s", where, wrong.Value)
	}
	if err != nil {
		return BadRequest("Request decode failed: %v", err)
	}
	return nil
}

// Uint returns a numeric parameter, or 0 if it is absent.
func (r *Request) Uint(name string) (uint64, error) {
	if !r.Query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseUint(r.Query.Get(name), 10, 64)
	if err != nil {
		return 0, BadRequest("Invalid value for ?%s: %.64q is not a whole number of 0 or more", name, r.Query.Get(name))
	}
	return n, nil
}

// Bool returns a switch that is on when given bare, and off when absent.
func (r *Request) Bool(name string) (bool, error) {
	text := r.Query.Get(name)
	if text == "" {
		return r.Query.Has(name), nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, BadRequest("Invalid value for ?%s: %.64q is neither true nor false", name, text)
	}
	return on, nil
}

// describe returns the method and path, for logs.
func (r *Request) describe() string {
	if r.origin != nil && r.origin.purpose != "" {
		return Redact(r.origin.purpose)
	}
	path := r.URL.Path
	if r.route != nil && strings.Contains(r.route.path, "/acl/") { // its wildcards hold secrets, by design or by mistake
		path = r.route.path
	}
	if r.route != nil && r.route.flag != "" {
		path += "?" + r.route.flag
	}
	return Redact(r.Method + " " + path)
}

// checkScope refuses parameters that would send the request somewhere that Muster lacks.
func (r *Request) checkScope() error {
	if r.API() == Nomad {
		if strings.Contains(r.Namespace(), store.Separator) {
			return BadRequest("Invalid namespace: it holds a control character")
		} else if r.route.Local {
			return nil
		}
		return r.CheckRegion(r.Query.Get("region"))
	}
	for _, name := range [...]string{"ns", "partition", "peer", "sameness-group"} {
		value := r.Query.Get(name)
		if value != "" && (value != "default" || name == "peer" || name == "sameness-group") {
			return BadRequest("Invalid query parameter %q: Muster's Consul API has no namespaces, partitions or peers", name)
		}
	}
	if r.route.Local && !r.route.roams() {
		return nil
	}
	if err := r.CheckDatacenter(r.Query.Get("dc")); err != nil || !r.route.Global || r.router.config.Server == nil {
		return err
	}
	return r.CheckPrimary()
}

func (r *Request) consistency() (cluster.Consistency, error) {
	stale, verified := r.Query.Has("stale"), r.Query.Has("consistent")
	if stale && r.API() == Nomad {
		var err error
		if stale, err = r.Bool("stale"); err != nil {
			return 0, err
		}
	}
	switch {
	case stale && verified:
		return 0, BadRequest("Cannot specify ?stale with ?consistent, conflicting semantics.")
	case r.Query.Has("max_stale") && r.Method == http.MethodGet && !verified:
		limit, err := time.ParseDuration(r.Query.Get("max_stale"))
		if err != nil {
			return 0, BadRequest("Invalid max_stale value %.64q: give a unit, as in 5s", r.Query.Get("max_stale"))
		}
		if server := r.router.config.Server; server != nil && limit > 0 && server.LastContact() > limit {
			return cluster.Leased, nil
		}
		return cluster.Stale, nil
	case stale && r.Method == http.MethodGet:
		return cluster.Stale, nil
	case verified:
		return cluster.Verified, nil
	}
	return cluster.Leased, nil
}
