// Package search answers one query over everything that an API stores. Each feature supplies a [Source] for each kind of its rows.
//
// A source compares a row with the query only after the caller's rules have allowed it, and never stops early.
// Whether a reply is marked as shortened follows from those rules alone. So no count, header or delay tells what a hidden row holds.
package search

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// A Source finds one kind of row.
type Source struct {
	// Kind is a plural, such as "keys".
	Kind string
	// Filters are the permissions that the kind's own list asks of each row, and Alternatives those that will do in their place.
	Filters, Alternatives []acl.Permission
	// NeedOfAll returns what it takes to see every row. If it is nil, that is the permission on every name.
	NeedOfAll func(*route.Request, acl.Permission) acl.Need
	// Find passes each row that r.Allows to s.
	Find func(r *route.Request, s *Search)
}

// A Group is what was found of one kind.
type Group struct {
	Kind string
	Found
}

// Route returns the route that searches the sources.
func Route(sources ...Source) route.Route {
	rt := route.Route{
		Pattern: "GET /v1/muster/search", Doc: "Find what matches every word of `?q` (`?kind`, `?limit`)",
		Handle: func(r *route.Request) (any, error) { return answer(r, sources) },
	}
	for _, source := range sources {
		rt.Filters = appendNew(rt.Filters, source.Filters)
		rt.MayCheck = appendNew(rt.MayCheck, source.Alternatives)
	}
	rt.MayCheck = slices.DeleteFunc(rt.MayCheck, func(p acl.Permission) bool { return slices.Contains(rt.Filters, p) })
	return rt
}

func appendNew(list, more []acl.Permission) []acl.Permission {
	for _, permission := range more {
		if !slices.Contains(list, permission) {
			list = append(list, permission)
		}
	}
	return list
}

func answer(r *route.Request, sources []Source) ([]Group, error) {
	query, err := ParseQuery(r)
	if err != nil {
		return nil, err
	}
	sources, err = ofKind(sources, r.Query.Get("kind"))
	if err != nil {
		return nil, err
	}
	groups := []Group{}
	for _, source := range sources {
		source.declareFilters(r)
		if query.Empty() {
			continue
		}
		s := query.Start()
		source.Find(r, s)
		if s.Count > 0 {
			groups = append(groups, Group{source.Kind, s.Found})
		}
	}
	return groups, nil
}

// ofKind returns the source of one kind or, for the empty kind, all of them.
func ofKind(sources []Source, kind string) ([]Source, error) {
	if kind == "" {
		return sources, nil
	}
	var known []string
	for _, source := range sources {
		if source.Kind == kind {
			return []Source{source}, nil
		}
		known = append(known, source.Kind)
	}
	return nil, wire.BadRequest("?kind must be one of %v", known)
}

// declareFilters marks the reply as shortened if the caller's rules could hide a row of the source.
func (source Source) declareFilters(r *route.Request) {
	for _, permission := range source.Filters {
		need := permission.Over(acl.Tree, "")
		if source.NeedOfAll != nil {
			need = source.NeedOfAll(r, permission)
		} else if !permission.Resource().Named() {
			need = permission.Need()
		}
		r.FilterBy(permission)
		r.FilterRequestedName(need)
	}
}
