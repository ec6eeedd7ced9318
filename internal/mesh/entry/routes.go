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
	reads, writes := namedPermissions()
	reads = append(reads, acl.MeshRead)
	writes = append(writes, acl.MeshWrite)
	kind := func(r *route.Request) Kind {
		kind, _ := ParseKind(r.PathValue("kind")) // the handler refuses it
		return kind
	}
	forStatus := func(r *route.Request) []store.Topic {
		if kinds[kind(r)].status == nil {
			return nil
		}
		return []store.Topic{store.Under(store.Key("config", ""))}
	}
	return []route.Route{{
		Pattern: "PUT /v1/config", Doc: "Write a config entry (`?cas`)",
		MayCheck: append(slices.Clip(writes), acl.ServiceRead), Runs: route.InPrimary, MaxBody: MaxSize, Handle: putEntry,
	}, {
		Pattern: "GET /v1/config/{kind}", Doc: "List the config entries of a kind", Filters: reads, Shared: true, Cache: route.CacheRefreshed, Handle: list,
		Watch: func(r *route.Request) store.Topic { return kind(r).Topic() }, AlsoWatch: forStatus,
	}, {
		Pattern: "GET /v1/config/{kind}/{name...}", Doc: "Read a config entry", MayCheck: reads, Shared: true, Cache: route.CacheRefreshed, Handle: get,
		Watch: func(r *route.Request) store.Topic { return kind(r).TopicOf(r.PathValue("name")) }, AlsoWatch: forStatus,
	}, {
		Pattern: "DELETE /v1/config/{kind}/{name...}", Doc: "Delete a config entry (`?cas`)", MayCheck: writes, Runs: route.InPrimary, Handle: deleteEntry,
	}}
}

// readNeed returns the first of an entry's read needs that the caller holds, or else the last.
func readNeed(r *route.Request, kind Kind, name string) acl.Need {
	needs := kind.ReadNeeds(name)
	last := len(needs) - 1
	if i := slices.IndexFunc(needs[:last], r.Allows); i >= 0 {
		return needs[i]
	}
	return needs[last]
}

// namedPermissions returns the permissions that the kinds take to read and to write an entry, apart from mesh:read and mesh:write.
func namedPermissions() (reads, writes []acl.Permission) {
	for _, spec := range kindsInOrder() {
		for _, need := range spec.readNeeds("") {
			if need.Permission != acl.MeshRead && !slices.Contains(reads, need.Permission) {
				reads = append(reads, need.Permission)
			}
		}
		if need := spec.writeNeed(""); need.Permission != acl.MeshWrite && !slices.Contains(writes, need.Permission) {
			writes = append(writes, need.Permission)
		}
	}
	return reads, writes
}

// requireSomeWrite refuses a caller who may write no entry of any kind. The refusal names mesh:write.
func requireSomeWrite(r *route.Request) error {
	needs := []acl.Need{acl.MeshWrite.Need()}
	_, writes := namedPermissions()
	for _, permission := range writes {
		needs = append(needs, permission.Anywhere())
	}
	return r.RequireAny(needs...)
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
		return NewView(r.State).withStatus(e), nil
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
	v := NewView(r.State)
	for i, e := range visible {
		visible[i] = v.withStatus(e)
	}
	return kinds[kind].document.filter(r, visible)
}

// withStatus returns e as a reader gets it.
func (v *View) withStatus(e *Entry) *Entry {
	status := kinds[e.Kind].status
	if status == nil {
		return e
	}
	shown := *e
	shown.status = status(v, e)
	return &shown
}

// authorizeWrite requires what it takes to write or delete e, and returns the command's arguments.
func authorizeWrite(r *route.Request, e *Entry) (writeArgs, error) {
	w := writeArgs{Entry: e}
	if r.Query.Has("cas") {
		index, err := r.Uint("cas")
		if err != nil {
			return w, err
		}
		w.CAS = &index
	}
	return w, r.Require(e.WriteNeeds()...)
}

func putEntry(r *route.Request) (any, error) {
	body, err := r.Document()
	if err != nil {
		return nil, err
	}
	if len(body) > smallSize {
		if err := requireSomeWrite(r); err != nil {
			return nil, err
		}
	}
	e, warnings, err := Parse(body)
	if err != nil {
		return nil, wire.BadRequest("Invalid config entry: %v", err)
	}
	w, err := authorizeWrite(r, e)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		r.Warn(warning)
	}
	return put.Run(r.Context(), r, w)
}

func deleteEntry(r *route.Request) (any, error) {
	kind, err := ParseKind(r.PathValue("kind"))
	if err != nil {
		return nil, err
	}
	e := &Entry{Header: Header{Kind: kind, Name: r.PathValue("name")}}
	if e.Name == "" {
		return nil, wire.BadRequest("Must provide both a kind and a name to delete")
	}
	w, err := authorizeWrite(r, e)
	if err != nil {
		return nil, err
	}
	deleted, err := remove.Run(r.Context(), r, w)
	if w.CAS == nil {
		return struct{}{}, err // as Consul answers
	}
	return deleted, err
}
