package intention

import (
	"cmp"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/mesh/entry"
)

const (
	maxMatchNames = 64 // in one request
	maxDraftBytes = 64 << 10
)

// Routes returns the routes under /v1/connect/intentions.
func Routes(allowByDefault bool) []route.Route {
	const path = "/v1/connect/intentions"
	read := []acl.Permission{acl.IntentionRead}
	write := []acl.Permission{acl.IntentionWrite}
	all := route.Watching(entry.ServiceIntentions.Topic())
	return []route.Route{{
		Pattern: "GET " + path, Doc: "List intentions, by falling precedence",
		Filters: read, Watch: all, Shared: true, Handle: list,
	}, {
		Pattern: "POST " + path, Doc: "Create an intention that has an ID; takes `?cas`",
		Checks: write, Runs: route.InPrimary, TakesCAS: true, MaxBody: maxDraftBytes, Handle: create,
	}, {
		Pattern: "GET " + path + "/exact", Doc: "Read the intention from `?source` to `?destination`",
		Checks: read, Watch: all, Handle: getExact,
	}, {
		Pattern: "PUT " + path + "/exact", Doc: "Write the intention from `?source` to `?destination`; takes `?cas`",
		Checks: write, Runs: route.InPrimary, TakesCAS: true, MaxBody: maxDraftBytes, Handle: upsert,
	}, {
		Pattern: "DELETE " + path + "/exact", Doc: "Delete the intention from `?source` to `?destination`; takes `?cas`",
		Checks: write, Runs: route.InPrimary, TakesCAS: true, Handle: deleteExact,
	}, {
		Pattern: "GET " + path + "/match", Doc: "List the intentions that bear on each `?name` (`?by`)",
		Checks: read, Watch: all, Repeats: []string{"name"}, Shared: true, Cache: route.CacheRefreshed, Handle: listMatching,
	}, {
		Pattern: "GET " + path + "/check", Doc: "Say whether `?source` may connect to `?destination`",
		Checks: []acl.Permission{acl.ServiceRead}, Handle: func(r *route.Request) (any, error) { return check(r, allowByDefault) },
	}, {
		Pattern: "GET " + path + "/{id}", Doc: "Read an intention by its ID",
		Checks: read, Watch: all, Handle: get,
	}, {
		Pattern: "PUT " + path + "/{id}", Doc: "Replace an intention by its ID; takes `?cas`",
		Checks: write, Runs: route.InPrimary, TakesCAS: true, MaxBody: maxDraftBytes, Handle: update,
	}, {
		Pattern: "DELETE " + path + "/{id}", Doc: "Delete an intention by its ID; takes `?cas`",
		Checks: write, Runs: route.InPrimary, TakesCAS: true, Handle: deleteByID,
	}, importRoute}
}

func sourceAndDestination(r *route.Request) (source, destination string, err error) {
	source, err = ParseName("?source", r.Query.Get("source"))
	destination, other := ParseName("?destination", r.Query.Get("destination"))
	return source, destination, cmp.Or(err, other)
}

func byID(r *route.Request) (Intention, error) {
	id := strings.ToLower(r.PathValue("id"))
	if !catalog.IsUUID(id) {
		return Intention{}, wire.BadRequest("Invalid intention ID %.64q: it must be a UUID", id)
	}
	if found, ok := find(r.State, entry.WithLegacyID(r.State, id), withID(id)); ok {
		return found, nil
	}
	return Intention{}, errNoIntention
}

func list(r *route.Request) (any, error) {
	return route.Filter(r, collect(r.State, entry.ServiceIntentions.All(r.State), func(in rule) bool {
		if r.Uses(entry.ReadNeed(in.Source)) {
			return true
		}
		return r.FilterRow(entry.ReadNeed(in.Destination))
	}))
}

func get(r *route.Request) (any, error) {
	found, err := byID(r)
	if err != nil {
		return nil, err
	}
	to := entry.ReadNeed(found.DestinationName)
	from := entry.ReadNeed(found.SourceName)
	to.Stored = true
	return found, r.RequireAny(to, from)
}

func getExact(r *route.Request) (any, error) {
	source, destination, err := sourceAndDestination(r)
	if err == nil {
		err = r.RequireAny(entry.ReadNeed(destination), entry.ReadNeed(source))
	}
	if err != nil {
		return nil, err
	}
	r.SetIndex(r.State.IndexOf(entry.ServiceIntentions.TopicOf(destination)))
	if found, ok := find(r.State, entry.ServiceIntentions.Get(r.State, destination), named(source)); ok {
		return found, nil
	}
	return nil, errNoIntention
}

// matchNeed is what it takes to read all the intentions that apply to a name. Those include the denies of the name's other letter cases.
func matchNeed(name string) acl.Need {
	if name == entry.Wildcard {
		return entry.ReadNeed(name)
	}
	return acl.IntentionRead.Over(acl.AnyCase, name)
}

func listMatching(r *route.Request) (any, error) {
	by := r.Query.Get("by")
	names := r.Query["name"]
	if by != "source" && by != "destination" {
		return nil, wire.BadRequest("?by must be source or destination")
	}
	if len(names) == 0 || len(names) > maxMatchNames {
		return nil, wire.BadRequest("?name must be given 1 to %d times", maxMatchNames)
	}
	matches := map[string][]Intention{}
	var index uint64
	for _, text := range names {
		name, err := ParseName("?name", text)
		if err == nil {
			err = r.Require(matchNeed(name))
		}
		if err != nil {
			return nil, err
		}
		if by == "source" {
			matches[text] = collect(r.State, entry.ServiceIntentions.All(r.State), func(in rule) bool { return in.covers(in.Source, name) })
		} else {
			matches[text] = collect(r.State, entriesFor(r.State, name), func(in rule) bool { return in.covers(in.Destination, name) })
			index = max(index, indexFor(r.State, name))
		}
	}
	r.SetIndex(index)
	return matches, nil
}

func check(r *route.Request, allowByDefault bool) (any, error) {
	source, destination, err := sourceAndDestination(r)
	if err != nil {
		return nil, err
	}
	if cmp.Or(r.Query.Get("source-type"), "consul") != "consul" {
		return nil, wire.BadRequest("?source-type must be consul")
	}
	p := policyFor(r.State, destination)
	p.AllowByDefault = allowByDefault
	allowed, _ := p.decide(source)
	return struct{ Allowed bool }{allowed}, r.Require(acl.ServiceRead.Over(acl.AnyCase, destination))
}
