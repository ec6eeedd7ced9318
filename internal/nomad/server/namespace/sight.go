package namespace

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Sight is the part of the namespaces that one request for a list may see.
type Sight struct {
	r          *route.Request
	permission acl.Permission
	asked      string
}

// Asked refuses a request for a list unless the caller holds permission in the
// namespace that it names or, for Every, in any. The route declares permission in Filters.
func Asked(r *route.Request, permission acl.Permission) (Sight, error) {
	need := permission.On(r.Namespace())
	if need.Name == Every {
		need = permission.Over(acl.Somewhere, "")
	}
	return Sight{r, permission, r.Namespace()}, r.Require(need)
}

// Prefix returns the start of the keys to scan, in a table whose keys are a
// namespace and a name. Under Every it cannot narrow them by name.
func (s Sight) Prefix(name string) string {
	if s.asked == Every {
		return ""
	}
	return store.Key(s.asked, name)
}

// IDPrefix returns the start of the keys to scan, in a table whose keys are IDs.
// It narrows them only where no row can be hidden.
func (s Sight) IDPrefix(prefix string) string {
	if s.asked == Every && !s.r.Allows(s.permission.Over(acl.Tree, "")) {
		return ""
	}
	return prefix
}

// Shows reports whether a row in namespace belongs in the list. Call it before
// any test that the request supplied, such as a prefix: otherwise the mark on a
// shortened list would let hidden names be spelt out.
func (s Sight) Shows(namespace string) bool {
	if s.asked != Every {
		return namespace == s.asked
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

// Either returns rt for callers that hold any one of permissions in the request's namespace.
func Either(permissions []acl.Permission, rt route.Route) route.Route {
	handle := rt.Handle
	rt.Checks, rt.Doc = permissions, rt.Doc+"; any one permission will do"
	rt.Handle = func(r *route.Request) (any, error) {
		if err := RequireAny(r, r.Namespace(), permissions...); err != nil {
			return nil, err
		}
		return handle(r)
	}
	return rt
}

// Reach decides a request that names a row by its ID alone. namespace is the
// row's own, or empty if there is no such row. Any one of permissions is enough;
// the route declares them in Checks, and acl.ReadJob in Filters.
//
// A caller that may not read the row gets the same reply as for an absent one.
func Reach(r *route.Request, kind, namespace string, permissions ...acl.Permission) error {
	var here, somewhere []acl.Need
	for _, permission := range permissions {
		here, somewhere = append(here, permission.OnStored(namespace)), append(somewhere, permission.Over(acl.Somewhere, ""))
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
	if r.FilterRequestedName(everywhere); namespace != "" {
		r.FilterRow(acl.ReadJob.OnStored(namespace)) // for the decision log alone
	}
	return wire.NotFound("%s not found\nbecause: there is none with that ID, or it is in a namespace where the token lacks '%s'", kind, acl.ReadJob)
}
