// Package route turns a table of routes into an HTTP API. It finds the caller, has the declared
// permissions checked, blocks, caches, encodes, and passes on what this agent cannot answer,
// so that a handler only reads a snapshot or runs a command. Request.serve, in serve.go, has the steps in order.
package route

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/store"
)

// DefaultMaxBody is the largest request body of a route that states no other limit.
const DefaultMaxBody = 1 << 20

// AgentName stands for this agent's node name in Route.Needs.
const AgentName = "{agent}"

// Namespace stands for Request.Namespace in Route.Needs.
const Namespace = "{?namespace}"

// A Route is one operation of the API, with the permissions that it checks. One that is
// for Users must be Public, or declare at least one permission.
type Route struct {
	// Pattern is "METHOD /path" with wildcards written as for http.ServeMux. A suffix "?flag" or "?flag=value"
	// makes it serve only requests that have that parameter; of several routes
	// that fit, the first in the table serves.
	Pattern string
	// Doc is one line for the API reference.
	Doc string
	// For says who calls the route, and Runs which agent answers.
	For  Callers
	Runs Placement

	// Public says why the route needs no permission. Its token is not even
	// looked up, unless the handler calls Identify.
	Public string
	// Needs are checked before the handler runs. A name in braces is a
	// wildcard of the pattern, AgentName or Namespace.
	Needs []acl.Need
	// Checks are the permissions that the handler passes to Require or Allows,
	// on names from the body or the state. Of those on a Nomad namespace, any one will do.
	Checks []acl.Permission
	// MayCheck are Checks that only some requests need.
	MayCheck []acl.Permission
	// RevealsMore are Checks without which the reply holds less, such as only the caller's own rows.
	RevealsMore []acl.Permission
	// Filters are the permissions that decide which rows the handler shows, by FilterRow and FilterRequestedName.
	// A handler that returns more than an empty list has to have asked about one, or to have passed Require.
	Filters []acl.Permission

	// Watch makes the route a blocking query on what it returns.
	Watch func(*Request) store.Topic
	// AlsoWatch returns further topics that the reply to some requests depends on.
	AlsoWatch func(*Request) []store.Topic
	// FromZero gives index 0 until the topic is first touched, which Nomad's clients expect of some lists.
	FromZero bool
	// Shared lets readers who ask the same thing and may see the same rows share one reply.
	// The handler's result must follow from the URL, the rows under Watch's topic and the
	// answers to its questions about permissions, and from nothing else. It sets no headers.
	Shared bool
	// Batched lets an agent pass concurrent requests on in one round trip. It is for a GET that is asked often, and whose reply is mostly short.
	// The handler must not keep its Request, which is used again.
	Batched bool
	// Cache lets a client agent answer ?cached from its last reply, with or without servers.
	Cache Caching
	// Translate rewrites the reply on an agent that has Config.TranslateWAN.
	Translate Translator
	// MaxBody overrides DefaultMaxBody.
	MaxBody int64
	// Memory is how many bytes the handler may take however short the body is.
	Memory int64
	// Repeats are the parameters that may have several values. Any other that does is refused.
	Repeats []string
	// MayRead marks a PUT that honours ?stale, since some of its requests only read. The handler calls RequireLeader for the others.
	MayRead bool
	// TakesCAS marks a write that honours ?cas from level 2 on. With ?cas, an InPrimary route runs in a secondary first; see package cas.
	TakesCAS bool

	// Handle returns a value to send as JSON, nil for an empty body, or a Reply or Stream.
	// An error that is not a *wire.Error or a *guard.Refusal is a 5xx.
	Handle func(*Request) (any, error)
}

// Callers says who may call a route.
type Callers uint8

// The kinds of caller. A route for any but Users exists only on the cluster port, where every request shows a
// node's secret, and it needs no token. Its handler must keep to the rows of Request.AgentName.
const (
	// Users call the HTTP API with a token.
	Users Callers = iota
	// Nodes are the known agents of this datacenter.
	Nodes
	// NewNodes are Nodes, and also scheduler nodes that have no row yet. Nothing has checked such a one's secret, so the handler must.
	NewNodes
	// NodesAndWAN are Nodes, and also the servers of other datacenters.
	NodesAndWAN
	// AnyAgent is NewNodes and NodesAndWAN together.
	AnyAgent
)

func (c Callers) includeNewNodes() bool { return c == NewNodes || c == AnyAgent }
func (c Callers) includeWAN() bool      { return c == NodesAndWAN || c == AnyAgent }

// A Placement says which agent runs a route's handler. Any other passes the request on.
type Placement uint8

// The placements.
const (
	// OnLeader routes need current state: the leader's or, with ?stale, that of any server that has caught up. They honour ?dc.
	OnLeader Placement = iota
	// InPrimary is OnLeader in the primary datacenter, for writes to what that shares with the others.
	InPrimary
	// OnAnyServer routes run on any server, whatever its state.
	OnAnyServer
	// OnAgent routes describe or change the agent that was asked, and Request.State is nil. The cluster port does not serve them.
	OnAgent
	// OnAgentOrDC is OnAgent, except that ?dc sends the request to a server of that datacenter.
	OnAgentOrDC
	// OnEveryAgent is OnAgentOrDC, except that servers run it for other agents too. AskServers calls such routes.
	OnEveryAgent
)

// needsState reports whether the handler runs only on a server whose state is as fresh as the request asks.
func (p Placement) needsState() bool { return p == OnLeader || p == InPrimary }

// isLocal reports whether the handler runs on the agent that was asked, even if that is no server.
func (p Placement) isLocal() bool { return p == OnAgent || p == OnAgentOrDC || p == OnEveryAgent }

// A Caching is how a client agent answers a route's ?cached reads. The kinds are Consul's.
type Caching uint8

// The kinds of caching. With each, a route that has a Watch is kept current by a blocking query.
const (
	// CacheSimple serves the last reply for as long as the request's Cache-Control allows.
	CacheSimple Caching = iota + 1
	// CacheRefreshed serves the last reply, and Cache-Control has no effect. The route must have a Watch.
	CacheRefreshed
	// CacheAlways is CacheRefreshed with or without ?cached.
	CacheAlways
)

// Parts returns the pieces of the pattern.
func (rt *Route) Parts() (method, path, flag string) {
	method, path, _ = strings.Cut(rt.Pattern, " ")
	path, flag, _ = strings.Cut(path, "?")
	return method, path, flag
}

// HasFlag reports whether a query has what a pattern's flag asks for. Every query has the empty flag.
func HasFlag(query url.Values, flag string) bool {
	if name, value, exact := strings.Cut(flag, "="); exact {
		return query.Get(name) == value
	}
	return flag == "" || query.Has(flag)
}

// Permissions returns every permission that the route declares.
func (rt *Route) Permissions() []acl.Permission {
	all := slices.Concat(rt.Checks, rt.MayCheck, rt.RevealsMore, rt.Filters)
	for _, need := range rt.Needs {
		all = append(all, need.Permission)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (rt *Route) validate() error {
	_, path, _ := rt.Parts()
	declares := len(rt.Permissions()) > 0
	switch {
	case declares != rt.takesToken():
		return errors.New("it must either declare its permissions or say why it is public")
	case rt.For != Users && (rt.Runs.isLocal() || rt.Public != ""):
		return errors.New("a route for nodes runs on servers, and is not public")
	case rt.Doc == "" || rt.Handle == nil:
		return errors.New("it needs a Doc and a handler")
	case rt.Shared && rt.Watch == nil:
		return errors.New("a shared reply needs a topic to tell when it is out of date")
	}
	for _, need := range rt.Needs {
		name, isWildcard := wildcard(need.Name)
		if !isWildcard || need.Name == AgentName || need.Name == Namespace {
			continue
		}
		if !strings.Contains(path, need.Name) && !strings.Contains(path, "{"+name+"...}") {
			return fmt.Errorf("its pattern has no wildcard %s", need.Name)
		}
	}
	return nil
}

func (rt *Route) takesToken() bool { return rt.Public == "" && rt.For == Users }

func wildcard(name string) (string, bool) {
	if strings.HasPrefix(name, "{") {
		return strings.Trim(name, "{.}"), true
	}
	return "", false
}

// Watching returns a Route.Watch for a fixed topic.
func Watching(topic store.Topic) func(*Request) store.Topic {
	return func(*Request) store.Topic { return topic }
}
