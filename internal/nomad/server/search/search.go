// Package search finds objects by the start of their IDs, or by any part of their names.
//
// An object that the caller may not list is dropped before anything is counted,
// and whether a reply is marked as shortened follows from the caller's rules
// alone. So no flag tells of a hidden object.
package search

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/diagnose"
)

const (
	maxPrefixMatches = 20 // of each kind, as in Nomad
	maxBody          = 16 << 10
)

// Routes returns the routes for searches. Muster's own also looks in others.
func Routes(jobs diagnose.Overviews, others []Source) []route.Route {
	var permissions []acl.Permission
	for _, k := range kinds {
		if !slices.Contains(permissions, k.permission) {
			permissions = append(permissions, k.permission)
		}
	}
	return []route.Route{{
		Pattern: "PUT /v1/search", Doc: "Find objects by the start of their IDs", Filters: permissions, MaxBody: maxBody, Handle: byPrefix,
	}, {
		Pattern: "PUT /v1/search/fuzzy", Doc: "Find objects by any part of their names", Filters: permissions, MaxBody: maxBody, Handle: fuzzy,
	}, wordsRoute(jobs, others)}
}

// A query is a request of either route.
type query struct {
	Prefix, Text, Namespace string
	Context                 contexts.Context

	r     *route.Request
	kinds []kind // those that were asked for, and that the caller may see some of
}

type reply[T any] struct {
	Matches     map[contexts.Context][]T
	Truncations map[contexts.Context]bool
	Index       uint64
}

func newReply[T any](r *route.Request) reply[T] {
	r.SetQueryHeaders(r.State.Index)
	return reply[T]{map[contexts.Context][]T{}, map[contexts.Context]bool{}, r.State.Index}
}

var unsupported = []contexts.Context{contexts.Quotas, contexts.Recommendations}

func parse(r *route.Request) (*query, error) {
	q := &query{r: r}
	if err := r.DecodeOptional(q); err != nil {
		return nil, err
	}
	q.Namespace = cmp.Or(r.Query.Get("namespace"), q.Namespace, wire.DefaultNamespace)
	q.Context = cmp.Or(q.Context, contexts.All)
	var known []contexts.Context
	var some []acl.Need
	for _, k := range kinds {
		known = append(known, k.context)
		if q.Context != k.context && q.Context != contexts.All {
			continue
		}
		need := k.needOver(acl.Somewhere, q.Namespace)
		some = append(some, need)
		if r.Allows(need) {
			q.kinds = append(q.kinds, k)
		}
		r.FilterBy(k.permission)
		r.FilterRequestedName(k.needOver(acl.Tree, q.Namespace))
	}
	switch {
	case slices.Contains(unsupported, q.Context):
		return nil, wire.Errorf(http.StatusNotImplemented, "Muster has no %s", q.Context)
	case some == nil:
		return nil, wire.BadRequest("context must be one of %v or 'all' for all contexts; got %.64q", known, q.Context)
	}
	return q, r.RequireAny(some...)
}

// visible yields the objects of one kind that the caller may see, and whose IDs start with prefix.
func (q *query) visible(k kind, prefix string) iter.Seq[object] {
	if k.uuids {
		prefix = strings.ToLower(prefix)
	}
	return func(yield func(object) bool) {
		for o := range k.objects(q.r.State, q.Namespace, prefix) {
			if q.asks(o.namespace) && strings.HasPrefix(o.id, prefix) && q.r.Uses(k.need(o)) && !yield(o) {
				return
			}
		}
	}
}

// asks reports whether the query covers a namespace, which is empty for an object that has none.
func (q *query) asks(namespace string) bool {
	return namespace == "" || namespace == q.Namespace || q.Namespace == authz.AllNamespaces
}

func (q *query) firstIDs(k kind, prefix string) (ids []string, truncated bool) {
	for o := range q.visible(k, prefix) {
		if len(ids) == maxPrefixMatches {
			return ids, true
		}
		ids = append(ids, o.id)
	}
	return ids, false
}

func byPrefix(r *route.Request) (any, error) {
	q, err := parse(r)
	if err != nil {
		return nil, err
	}
	found := newReply[string](r)
	for _, k := range q.kinds {
		found.Matches[k.context], found.Truncations[k.context] = q.firstIDs(k, q.Prefix)
	}
	return found, nil
}
