// Package authz decides Nomad API requests by the caller's capabilities in namespaces. Servers and clients both use it.
package authz

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// AllNamespaces stands for every namespace in a request.
const AllNamespaces = "*"

// A Scope is the namespaces whose rows one request for a list may see.
type Scope struct {
	r          *route.Request
	permission acl.Permission
	others     []acl.Permission // any of which will do in its place
	namespace  string
}

// ListScope refuses a request for a list unless the caller holds permission, or one of others,
// in the namespace that it names or, for AllNamespaces, in any. The route declares them in Filters.
func ListScope(r *route.Request, permission acl.Permission, others ...acl.Permission) (Scope, error) {
	needOf := func(p acl.Permission) acl.Need {
		if r.Namespace() == AllNamespaces {
			return p.Over(acl.Somewhere, "")
		}
		return p.On(r.Namespace())
	}
	need := needOf(permission)
	for _, other := range others {
		if !r.Allows(need) && r.Allows(needOf(other)) {
			need = needOf(other)
		}
	}
	return Scope{r, permission, others, r.Namespace()}, r.Require(need)
}

// Prefix returns the start of the keys to scan, in a table whose keys are a
// namespace and a name. Under AllNamespaces it cannot narrow them by name.
func (s Scope) Prefix(name string) string {
	if s.namespace == AllNamespaces {
		return ""
	}
	return store.Key(s.namespace, name)
}

// IDPrefix returns the start of the keys to scan, in a table whose keys are IDs.
// It narrows them only where no row can be hidden.
func (s Scope) IDPrefix(prefix string) string {
	if s.namespace == AllNamespaces && !s.r.Allows(s.permission.Over(acl.Tree, "")) {
		return ""
	}
	return prefix
}

// Includes reports whether a row in namespace belongs in the list. Call it before
// any test that the request supplied, such as a prefix: otherwise the mark on a
// shortened list would let hidden names be spelt out.
func (s Scope) Includes(namespace string) bool {
	if s.namespace != AllNamespaces {
		return namespace == s.namespace
	}
	for _, other := range s.others {
		if !s.r.Allows(s.permission.On(namespace)) && s.r.Allows(other.On(namespace)) {
			return s.r.FilterRow(other.OnStored(namespace))
		}
	}
	return s.r.FilterRow(s.permission.OnStored(namespace))
}

// RequireAny refuses a caller that holds none of permissions in a namespace that the request named. A refusal names the first.
func RequireAny(r *route.Request, name string, permissions ...acl.Permission) error {
	needs := make([]acl.Need, len(permissions))
	for i, permission := range permissions {
		needs[i] = permission.On(name)
	}
	return r.RequireAny(needs...)
}

// AnyOf returns rt for callers that hold any one of permissions in the request's namespace.
func AnyOf(permissions []acl.Permission, rt route.Route) route.Route {
	handle := rt.Handle
	rt.Checks = permissions
	rt.Doc += "; any one permission will do"
	rt.Handle = func(r *route.Request) (any, error) {
		if err := RequireAny(r, r.Namespace(), permissions...); err != nil {
			return nil, err
		}
		return handle(r)
	}
	return rt
}

// RequireForRow decides a request that names a row by its ID alone. namespace is the
// row's own, or empty if there is no such row. Any one of permissions is enough;
// the route declares them in Checks, and acl.ReadJob in Filters.
//
// A caller that may not read the row gets the same reply as for an absent one.
func RequireForRow(r *route.Request, kind, namespace string, permissions ...acl.Permission) error {
	var here, somewhere []acl.Need
	for _, permission := range permissions {
		here = append(here, permission.OnStored(namespace))
		somewhere = append(somewhere, permission.Over(acl.Somewhere, ""))
	}
	if namespace != "" && (slices.ContainsFunc(here, r.Allows) || r.Allows(acl.ReadJob.On(namespace))) {
		return r.RequireAny(here...)
	}
	if err := r.RequireAny(somewhere...); err != nil {
		return err
	}
	everywhere := acl.ReadJob.Over(acl.Tree, "")
	if r.Allows(everywhere) {
		return wire.NotFound("%s not found", kind)
	}
	r.FilterRequestedName(everywhere)
	if namespace != "" {
		r.FilterRow(acl.ReadJob.OnStored(namespace)) // for the decision log alone
	}
	return wire.NotFound("%s not found\nbecause: there is none with that ID, or it is in a namespace where the token lacks '%s'", kind, acl.ReadJob)
}

// SubmitJobOr returns submit-job, and the narrower capabilities that are enough in its place for one action.
func SubmitJobOr(narrower ...acl.Access) []acl.Permission {
	permissions := []acl.Permission{acl.SubmitJob}
	for _, access := range narrower {
		permissions = append(permissions, acl.NomadNamespace.To(access))
	}
	return permissions
}
