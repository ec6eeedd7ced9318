package why

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

const (
	// callTimeout bounds one call, such as that for a log on a node that hangs. maxInquiry bounds all of an inquiry's.
	callTimeout = 3 * time.Second
	maxInquiry  = 20 * time.Second
)

// An Agent is how an inquiry calls its own agent's APIs, without a port in between.
type Agent struct {
	// Consul and Nomad are nil if the agent lacks that API. They are set before it serves.
	Consul, Nomad http.RoundTripper
	ACLs          bool
}

// An Inquiry is a Report in the making, for one request.
type Inquiry struct {
	*Report
	Request *route.Request
	agent   *Agent
	until   time.Time
}

// Begin starts the report on a subject.
func (a *Agent) Begin(r *route.Request, kind, name string) *Inquiry {
	return &Inquiry{NewReport(kind, name), r, a, time.Now().Add(maxInquiry)}
}

// Serves reports whether the agent has an API.
func (a *Agent) Serves(api wire.API) bool { return a.transport(api) != nil }

func (a *Agent) transport(api wire.API) http.RoundTripper {
	if api == wire.Nomad {
		return a.Nomad
	}
	return a.Consul
}

// Sees reports whether the caller has the needs, which its route must declare. If not, it skips part. A need's name
// is printed, unless it is marked as stored.
func (q *Inquiry) Sees(part string, needs ...acl.Need) bool {
	sees := true
	for _, need := range needs {
		if q.Request.Allows(need) {
			continue
		}
		sees = false
		lacks := need.String()
		if need.Stored {
			lacks = "'" + string(need.Permission) + "' on some names"
		}
		q.Skip(Gap{Part: part, Reason: "the token lacks " + lacks, Permission: string(need.Permission)})
	}
	return sees
}

var (
	errOtherAPI  = wire.Errorf(http.StatusForbidden, "Permission denied: a request without a token cannot reach the other API through this port")
	errOtherPort = wire.Errorf(http.StatusForbidden, "That takes the other API, whose own port would not admit this request: use that port, or ask on the agent's machine")
)

// send makes a GET with the caller's token. One API's anonymous rights are never used for a caller of the other.
func (a *Agent) send(ctx context.Context, r *route.Request, api wire.API, path string) (client.Reply, error) {
	token := r.WithToken(link.Call{}).Token
	if anonymous := token == "" || token == guard.AnonymousSecret || r.Secret() == ""; anonymous && a.ACLs && api != r.API() {
		return client.Reply{}, errOtherAPI
	}
	if api != r.API() && r.Query.Has(confinedParameter) {
		return client.Reply{}, errOtherPort
	}
	own := client.Client{API: api, Base: "http://localhost", HTTP: &http.Client{Transport: a.transport(api)}, Token: token}
	request := client.Request{Path: path}
	if polling := r.Header.Get(wire.PollingHeader); polling != "" {
		request.Header = http.Header{wire.PollingHeader: {polling}}
	}
	return own.Send(ctx, request)
}

// ErrSkipped means that a call has failed, and that the report says so.
var ErrSkipped = errors.New("not checked")

// ErrNotFound is a 404, which the caller of Get judges.
var ErrNotFound = errors.New("not found")

// Get reads a path of this agent's API with the caller's token, into a *[]byte or as JSON. If that fails for any reason
// but a 404, it skips part and returns ErrSkipped. It also skips part, and returns nil, if ACLs may have shortened the reply.
func (q *Inquiry) Get(part string, api wire.API, path string, out any) error {
	if !q.agent.Serves(api) {
		q.Skip(Gap{Part: part, Reason: fmt.Sprintf("the agent that answered does not serve %s's API", api.Name())})
		return ErrSkipped
	}
	ctx, cancel := context.WithTimeout(q.Request.Context(), min(callTimeout, time.Until(q.until)))
	defer cancel()
	reply, err := q.agent.send(ctx, q.Request, api, path)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = errors.New("no answer came in time")
	case err != nil:
	case reply.Status == http.StatusNotFound:
		return ErrNotFound
	case reply.Status != http.StatusOK:
		first, _, _ := strings.Cut(reply.Text(), "\n")
		err = errors.New(first)
	default:
		err = decode(reply.Body, out)
	}
	missing := reply.Header.Get(wire.MissingHeader)
	if err != nil {
		q.Skip(Gap{Part: part, Reason: err.Error(), Permission: missing})
		return ErrSkipped
	}
	if reply.Header.Get(api.Dialect().FilteredHeader) == "true" {
		q.Skip(Gap{Part: part, Reason: "ACLs may have hidden some of it", Permission: missing})
	}
	return nil
}

// Peek is Get for what is only a help, such as the names that an unknown one may be meant for. The report gets no gap, and out stays empty after a failure.
func (q *Inquiry) Peek(api wire.API, path string, out any) {
	aside := *q
	aside.Report = NewReport("", "")
	_ = aside.Get("", api, path, out)
}

func decode(body []byte, out any) error {
	if raw, ok := out.(*[]byte); ok {
		*raw = body
		return nil
	}
	return json.Unmarshal(body, out)
}

// PassOn returns the route by which one API serves a route of the other, owner, on an agent that has both.
func (a *Agent) PassOn(owner wire.API, theirs route.Route) route.Route {
	return route.Route{
		Pattern: theirs.Pattern, Doc: theirs.Doc, Runs: route.OnAgent,
		Public: fmt.Sprintf("it passes the request, with its token, to %s's API", owner.Name()),
		Handle: func(r *route.Request) (any, error) {
			reply, err := a.send(r.Context(), r, owner, r.URL.EscapedPath()+"?"+r.EncodeQuery("token"))
			if err != nil {
				return nil, err
			}
			if reply.Status != http.StatusOK {
				return nil, wire.ReplyError(reply.Status, reply.Header, reply.Text())
			}
			return json.RawMessage(reply.Body), nil
		},
	}
}
