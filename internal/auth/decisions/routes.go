package decisions

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	defaultListLength = 100
	maxListLength     = 10_000
	listPath          = "/v1/muster/decisions"
)

// A reader answers from the whole cluster's logs.
type reader struct {
	log    *Log
	link   *link.Link
	server *cluster.Server // nil on a client agent
}

// Routes returns the routes that read the cluster's decisions, of which l holds some. They work with no leader.
func Routes(l *Log, servers *link.Link, server *cluster.Server) []route.Route {
	rd := reader{l, servers, server}
	aclRead := []acl.Permission{acl.ACLRead}
	return []route.Route{{
		Pattern: "GET " + listPath, Doc: "List recent decisions, newest first and those of polling last (`?group`, `?accessor`, `?limit`, `?filter`, `?local`); without `acl:read`, the token's own",
		RevealsMore: aclRead, Runs: route.OnEveryAgent, Handle: rd.list,
	}, {
		Pattern: "GET /v1/muster/decision/{id}", Doc: "Read one decision, with the rule as it stood then; without `acl:read`, one of the token's own",
		RevealsMore: aclRead, Runs: route.OnEveryAgent, Handle: rd.get,
	}}
}

// A viewer is the accessor of a caller that may see only the replies that it got itself. It is empty for a caller with acl:read.
type viewer string

func viewerOf(r *route.Request) (viewer, error) {
	if r.Caller.HasOwnToken() && !r.Allows(acl.ACLRead.Need()) {
		return viewer(r.Caller.Accessor), r.Require()
	}
	return "", r.Require(acl.ACLRead.Need())
}

// view returns the part of a record that the viewer may see, and reports whether it may see the record at all.
func (s viewer) view(r Record) (Record, bool) {
	if s == "" {
		return r, true
	}
	view := Record{ID: r.ID, Time: r.Time, Effect: r.Effect, Request: r.Request, Accessor: r.Accessor, Told: r.Told, Polling: r.Polling, Count: r.Count, Since: r.Since}
	return view, r.Told != "" && r.Accessor == string(s)
}

func (rd reader) get(r *route.Request) (any, error) {
	caller, err := viewerOf(r)
	if err != nil {
		return nil, err
	}
	id := r.PathValue("id")
	found := rd.local(url.Values{"id": {id}}, caller)
	if len(found) == 0 && !r.Query.Has("local") {
		found, _ = rd.gather(r, url.Values{"id": {id}})
		if len(found) == 0 && mayBeUnsent(id) {
			wait.Sleep(r.Context(), 2*flushInterval)
			found, _ = rd.gather(r, url.Values{"id": {id}})
			found = append(found, rd.local(url.Values{"id": {id}}, caller)...)
		}
	}
	if len(found) > 0 {
		return found[0], nil
	}
	// Another token's decision and an absent one look alike.
	if err := r.Require(acl.ACLRead.Need()); err != nil {
		return nil, err
	}
	return nil, wire.NotFound("No such decision: the servers keep only the latest ones, and none from before their restart")
}

func (rd reader) list(r *route.Request) (any, error) {
	caller, denied := viewerOf(r)
	group, badGroup := r.Flag("group")
	limit, err := r.Uint("limit")
	if err = cmp.Or(denied, badGroup, err); err != nil {
		return nil, err
	}
	limit = min(cmp.Or(limit, defaultListLength), maxListLength)
	records, err := route.Filter(r, rd.local(r.Query, caller))
	if err != nil {
		return nil, err
	}
	if !r.Query.Has("local") {
		query := url.Values{"limit": {strconv.FormatUint(limit, 10)}}
		if group {
			query.Set("group", "")
		}
		for _, name := range []string{"accessor", "filter", "id"} {
			if r.Query.Has(name) {
				query[name] = r.Query[name]
			}
		}
		others, complete := rd.gather(r, query)
		if rd.server == nil && complete {
			records = others // they include this agent's
		} else {
			records = append(records, others...)
		}
	}
	records = newestFirst(records)
	if group {
		records = grouped(records)
	}
	records = pollingLast(records)
	if uint64(len(records)) > limit {
		records = records[:limit]
	}
	return records, nil
}

// local returns what the caller may see of this agent's records that fit the query's id and accessor.
func (rd reader) local(query url.Values, caller viewer) (records []Record) {
	var held []Record
	if record := rd.log.Get(query.Get("id")); record != nil {
		held = []Record{*record}
	} else if !query.Has("id") {
		held = rd.log.Records(cmp.Or(query.Get("accessor"), string(caller)))
	}
	for _, record := range held {
		if view, ok := caller.view(record); ok {
			records = append(records, view)
		}
	}
	return records
}

// gather lists, with the caller's token, the logs of the other servers; a client agent has one server do that.
// It warns of those that do not answer.
func (rd reader) gather(r *route.Request, query url.Values) (records []Record, complete bool) {
	records = []Record{}
	complete = true
	for _, part := range route.AskServers[[]Record](r, rd.link, rd.server, listPath, query) {
		records = append(records, part.Value...)
		complete = complete && part.Err == nil
	}
	if !complete {
		r.Warn("a server did not answer, so some decisions may be missing")
	}
	return records, complete
}

func newestFirst(records []Record) []Record {
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(b.ID, a.ID) })
	return records
}

// pollingLast keeps a console that is open from filling the list, and hides nothing from a longer one.
func pollingLast(records []Record) []Record {
	polling := slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !r.Polling })
	return append(slices.DeleteFunc(records, func(r Record) bool { return r.Polling }), polling...)
}

// grouped keeps the first record of each groupKey, and counts the rest into it.
func grouped(records []Record) []Record {
	groups, index := []Record{}, map[groupKey]int{}
	for _, record := range records {
		if i, ok := index[record.groupKey()]; ok {
			groups[i].merge(&record)
		} else {
			index[record.groupKey()] = len(groups)
			groups = append(groups, record)
		}
	}
	return groups
}
