// Package demand tells from the route table what a request would need, without making it.
package demand

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// A Role is what a permission does for a request.
type Role string

// The roles.
const (
	Required    Role = "required"
	FiltersRows Role = "rows"      // decides which rows are shown
	Conditional Role = "sometimes" // only some requests need it
	RevealsMore Role = "widens"    // without it the reply holds less
)

// A Demand is one thing that a route asks of its caller.
type Demand struct {
	Role  Role
	AnyOf []acl.Permission
	// Name and Path are wildcards as in route.Route.Needs. They are empty if the body or a stored row gives the name.
	Name, Path string    `json:",omitempty"`
	Scope      acl.Scope `json:",omitempty"`
}

// An Operation is a route with its demands.
type Operation struct {
	Nomad   bool `json:",omitempty"`
	Pattern string
	Public  string   `json:",omitempty"`
	Demands []Demand `json:",omitempty"`
}

// builtin is the tables of a Consul agent and of a Nomad agent, with default settings. A test keeps it current.
//
//go:embed routes.json
var builtin []byte

// Builtin returns the operations of both APIs, for when there is no agent to ask.
func Builtin() (table []Operation, err error) {
	err = json.Unmarshal(builtin, &table)
	return table, err
}

// Path is the path of the route that lists the operations.
const Path = "/v1/muster/routes"

// Route returns the route that lists a router's operations.
func Route(api wire.API, router *route.Router) route.Route {
	return route.Route{
		Pattern: "GET " + Path, Doc: "List the routes, with what each demands", Public: "it says no more than this page", Runs: route.OnAgent,
		Handle: func(*route.Request) (any, error) { return Table(api, router.Table()), nil },
	}
}

// Table returns the operations of the routes that take requests from people.
func Table(api wire.API, routes []route.Route) (table []Operation) {
	for _, rt := range routes {
		if rt.For == route.Users {
			table = append(table, Operation{api == wire.Nomad, rt.Pattern, rt.Public, demands(rt)})
		}
	}
	return table
}

func demands(rt route.Route) (all []Demand) {
	var named []acl.Permission
	add := func(role Role, anyOf ...acl.Permission) {
		if len(anyOf) > 0 && !slices.Contains(named, anyOf[0]) && anyOf[0] != acl.ReadServices {
			d := subject(rt, anyOf[0].Resource())
			d.Role, d.AnyOf = role, anyOf
			all = append(all, d)
			named = append(named, anyOf...)
		}
	}
	for _, need := range rt.Needs {
		all = append(all, Demand{Required, []acl.Permission{need.Permission}, need.Name, "", need.Scope})
	}
	var alternatives []acl.Permission
	for _, permission := range rt.Checks {
		if permission.Resource() == acl.NomadNamespace {
			alternatives = append(alternatives, permission)
		} else {
			add(Required, permission)
		}
	}
	add(Required, alternatives...)
	filtering := FiltersRows
	if method, _, _ := rt.Parts(); alternatives != nil { // the filter only tells a hidden row from an absent one
		filtering = RevealsMore
	} else if method != "GET" && rt.MayCheck != nil {
		filtering = Conditional
	}
	for _, list := range []struct {
		role        Role
		permissions []acl.Permission
	}{{filtering, rt.Filters}, {Conditional, rt.MayCheck}, {RevealsMore, rt.RevealsMore}} {
		for _, permission := range list.permissions {
			add(list.role, permission)
		}
	}
	return all
}

// subject returns where in a request a handler finds its names for a resource, going by what the wildcards are called.
func subject(rt route.Route, resource acl.Resource) Demand {
	_, path, _ := rt.Parts()
	path = strings.ReplaceAll(path, "...}", "}")
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(path, part) })
	}
	switch {
	case resource == acl.Key && has("{key}"):
		return Demand{Name: "{key}", Scope: acl.Tree}
	case resource == acl.Service && has("{service}"):
		return Demand{Name: "{service}"}
	case (resource == acl.Node || resource == acl.Session) && has("{node}"):
		return Demand{Name: "{node}"}
	case (resource == acl.Service || resource == acl.Intention) && has("/service/name/{name}", "{kind}/{name}"), resource == acl.NomadNodePool && has("/pool/{name}"):
		return Demand{Name: "{name}"}
	case resource == acl.NomadVariables && has("{path}"):
		return Demand{Name: route.Namespace, Path: "{path}"}
	case resource == acl.NomadVariables, resource == acl.NomadNamespace && (has("{name}/{id}") || !has("{id}", "/namespaces")):
		return Demand{Name: route.Namespace}
	}
	return Demand{}
}
