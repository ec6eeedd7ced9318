// Package route turns a table of routes into an HTTP API. It finds the caller,
// checks the declared permissions, blocks, caches, encodes, and words refusals,
// so that a handler only reads a snapshot or runs a command.
package route

import (
	"errors"
	"fmt"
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

// A Route is one operation of the API, with the permissions that it checks. It
// must be Public or for a Node, or declare at least one permission.
type Route struct {
	// Pattern is "METHOD /path" with wildcards written as for http.ServeMux. A suffix "?flag"
	// makes it serve only requests that have that parameter; of several routes
	// that fit, the first in the table serves.
	Pattern string
	// Doc is one line for the API reference.
	Doc string

	// Public says why the route needs no permission. Its token is not even
	// looked up, unless the handler calls Identify.
	Public string
	// Node routes are how an agent looks after its own node. They exist only on
	// the cluster port, where every request shows a node's secret, and need no token. The handler
	// must keep to the rows of Request.AgentName.
	Node bool
	// Enrols marks the Node route by which a Nomad node gets its row, so that
	// nothing has checked its secret yet. The handler must.
	Enrols bool
	// Federal marks a Node route that other datacenters' servers may call too.
	Federal bool
	// Needs are checked before the handler runs. A name in braces is a
	// wildcard of the pattern, AgentName or Namespace.
	Needs []acl.Need
	// Checks are the permissions that the handler passes to Require or Allows,
	// on names from the body or the state. Of those on a Nomad namespace, any one will do.
	Checks []acl.Permission
	// Sometimes are Checks that only some requests need.
	Sometimes []acl.Permission
	// Widens are Checks without which the reply holds less, such as only the caller's own.
	Widens []acl.Permission
	// Filters are the permissions that decide which rows the handler shows, by Sees and Names.
	// A handler that returns more than an empty list has to have asked about one, or to have passed Require.
	Filters []acl.Permission

	// Local routes describe or change this agent. The others need a server
	// whose state is current, and honour ?dc, ?stale and ?consistent.
	Local bool
	// AnyServer routes run on any server, whatever its state, and a client agent
	// passes them on. One that is Local too runs on any agent, but unlike other
	// Local routes can be reached through the cluster port.
	AnyServer bool
	// Roams marks a Local route that ?dc sends to a server of that datacenter, as it does one that is AnyServer.
	Roams bool
	// Global routes write what the primary datacenter shares with the others, and run there.
	Global bool
	// Watch makes the route a blocking query on what it returns.
	Watch func(*Request) store.Topic
	// AlsoWatch returns further topics that the reply to some requests depends on.
	AlsoWatch func(*Request) []store.Topic
	// FromZero gives index 0 until the topic is first touched, which Nomad's clients expect of some lists.
	FromZero bool
	// Shared lets readers who ask the same thing and may see the same rows
	// share one reply. The handler's result must follow from the URL, the rows
	// under Watch's topic and the answers of Require, Allows, Sees and Names,
	// and from nothing else. It sets no headers.
	Shared bool
	// Cache lets a client agent answer ?cached from its last reply, with or without servers.
	Cache Caching
	// MaxBody overrides DefaultMaxBody.
	MaxBody int64
	// Work is the memory, in bytes, that the handler may take however short the body is.
	Work int64
	// Repeats are the parameters that may have several values. Any other that does is refused.
	Repeats []string
	// MayRead marks a PUT that honours ?stale, since some of its requests only read. The handler calls AdmitWrite for the others.
	MayRead bool

	// Handle returns a value to send as JSON, nil for an empty body, or a
	// Reply or Stream. An error that is not an *Error or a refusal is a 5xx.
	Handle func(*Request) (any, error)
}

// Parts returns the pieces of the pattern.
func (rt *Route) Parts() (method, path, flag string) {
	method, path, _ = strings.Cut(rt.Pattern, " ")
	path, flag, _ = strings.Cut(path, "?")
	return method, path, flag
}

// Permissions returns every permission that the route declares.
func (rt *Route) Permissions() []acl.Permission {
	all := slices.Concat(rt.Checks, rt.Sometimes, rt.Widens, rt.Filters)
	for _, need := range rt.Needs {
		all = append(all, need.Permission)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (rt *Route) validate() error {
	_, path, _ := rt.Parts()
	switch guarded := len(rt.Permissions()) > 0; {
	case guarded == rt.unguarded() || rt.Node && (rt.Local || rt.Public != ""):
		return errors.New("it must either declare its permissions or say why it is public")
	case rt.Doc == "" || rt.Handle == nil:
		return errors.New("it needs a Doc and a handler")
	case rt.Shared && rt.Watch == nil:
		return errors.New("a shared reply needs a topic to tell when it is out of date")
	}
	for _, need := range rt.Needs {
		name, isWildcard := wildcard(need.Name)
		if isWildcard && need.Name != AgentName && need.Name != Namespace && !strings.Contains(path, need.Name) && !strings.Contains(path, "{"+name+"...}") {
			return fmt.Errorf("its pattern has no wildcard %s", need.Name)
		}
	}
	return nil
}

// unguarded reports whether the route takes no token.
func (rt *Route) unguarded() bool { return rt.Public != "" || rt.Node }

func (rt *Route) roams() bool { return rt.Roams || rt.AnyServer }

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
