package entry

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const (
	// MaxSize is the most bytes that an entry may be written in.
	MaxSize = 4 << 20
	// smallSize is the most that is parsed for a caller who may write no entry at all.
	smallSize = 64 << 10
)

// Routes returns the routes under /v1/config.
func Routes() []route.Route {
	reads := []acl.Permission{acl.ServiceRead, acl.IntentionRead, acl.MeshRead}
	writes := []acl.Permission{acl.ServiceWrite, acl.IntentionWrite, acl.MeshWrite}
	kind := func(r *route.Request) Kind {
		kind, _ := ParseKind(r.PathValue("kind")) // the handler refuses it
		return kind
	}
	return []route.Route{{
		Pattern: "PUT /v1/config", Doc: "Write a config entry (`?cas`)", MayCheck: writes, Runs: route.InPrimary, MaxBody: MaxSize, Handle: set,
	}, {
		Pattern: "GET /v1/config/{kind}", Doc: "List the config entries of a kind", Filters: reads, Shared: true, Cache: route.CacheRefreshed, Handle: list,
		Watch: func(r *route.Request) store.Topic { return kind(r).Topic() },
	}, {
		Pattern: "GET /v1/config/{kind}/{name...}", Doc: "Read a config entry", MayCheck: reads, Shared: true, Cache: route.CacheRefreshed, Handle: get,
		Watch: func(r *route.Request) store.Topic { return kind(r).TopicOf(r.PathValue("name")) },
	}, {
		Pattern: "DELETE /v1/config/{kind}/{name...}", Doc: "Delete a config entry (`?cas`)", MayCheck: writes, Runs: route.InPrimary, Handle: del,
	}}
}

func readNeed(r *route.Request, kind Kind, name string) acl.Need {
	switch kind {
	case ServiceDefaults:
		return acl.ServiceRead.On(name)
	case ServiceIntentions:
		return ReadNeed(name)
	}
	// Every proxy reads the mesh's settings, with its service's token.
	if anyService := acl.ServiceRead.Over(acl.Somewhere, ""); r.Allows(anyService) {
		return anyService
	}
	return acl.MeshRead.Need()
}

func get(r *route.Request) (any, error) {
	name := r.PathValue("name")
	kind, err := ParseKind(r.PathValue("kind"))
	if err != nil {
		return nil, err
	}
	if err := r.Require(readNeed(r, kind, name)); err != nil {
		return nil, err
	}
	if e := kind.Get(r.State, name); e != nil {
		return e, nil
	}
	return nil, wire.NotFound("Config entry not found for %q / %.200q", kind, name)
}

func list(r *route.Request) (any, error) {
	kind, err := ParseKind(r.PathValue("kind"))
	if err != nil {
		return nil, err
	}
	r.FilterBy(readNeed(r, kind, "").Permission)
	visible := slices.DeleteFunc(kind.All(r.State), func(e *Entry) bool { return !r.FilterRow(readNeed(r, kind, e.Name)) })
	switch kind {
	case ServiceDefaults:
		return filter[serviceDocument](r, visible)
	case ProxyDefaults:
		return filter[proxyDocument](r, visible)
	case Mesh:
		return filter[meshDocument](r, visible)
	}
	return filter[intentionsDocument](r, visible)
}

func filter[D any](r *route.Request, all []*Entry) (any, error) {
	var documents []D
	for _, e := range all {
		documents = append(documents, *e.document().(*D))
	}
	return route.Filter(r, documents)
}

// authorise returns the write that r asks for on e.
func authorise(r *route.Request, e *Entry) (write, error) {
	w := write{Entry: e}
	if r.Query.Has("cas") {
		index, err := r.Uint("cas")
		if err != nil {
			return w, err
		}
		w.CAS = &index
	}
	needs := append([]acl.Need{e.Kind.WriteNeed(e.Name)}, DenyNeeds(e.Name, e.Sources()...)...)
	return w, r.Require(needs...)
}

func set(r *route.Request) (any, error) {
	body, err := r.Document()
	if err == nil && len(body) > smallSize {
		err = r.RequireAny(acl.MeshWrite.Need(), acl.ServiceWrite.Over(acl.Somewhere, ""), acl.IntentionWrite.Over(acl.Somewhere, ""))
	}
	if err != nil {
		return nil, err
	}
	e, warnings, err := Parse(body)
	if err != nil {
		return nil, wire.BadRequest("Invalid config entry: %v", err)
	}
	w, err := authorise(r, e)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		r.Warn(warning)
	}
	return put.Run(r.Context(), r, w)
}

func del(r *route.Request) (any, error) {
	kind, err := ParseKind(r.PathValue("kind"))
	if err != nil {
		return nil, err
	}
	e := &Entry{Header: Header{Kind: kind, Name: r.PathValue("name")}}
	if e.Name == "" {
		return nil, wire.BadRequest("Must provide both a kind and a name to delete")
	}
	w, err := authorise(r, e)
	if err != nil {
		return nil, err
	}
	deleted, err := remove.Run(r.Context(), r, w)
	if w.CAS == nil {
		return struct{}{}, err // as Consul answers
	}
	return deleted, err
}
