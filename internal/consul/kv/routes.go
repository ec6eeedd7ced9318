package kv

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/session"
	"muster/internal/store"
)

// Config tunes the key/value routes.
type Config struct {
	MaxValueSize int64
	// ListPolicy makes listing a prefix need key:list on it (acl.enable_key_list_policy).
	ListPolicy bool
}

// Routes returns the key/value routes.
func Routes(config Config) []route.Route {
	const key = "{key}"
	var toList []acl.Need
	if config.ListPolicy {
		toList = []acl.Need{acl.KeyList.On(key)}
	}
	rows := []acl.Permission{acl.KeyRead}
	prefix := func(r *route.Request) store.Topic { return store.Under(topics + r.PathValue("key")) }
	return []route.Route{{
		Pattern: "GET /v1/kv/{key...}?keys", Doc: "List the keys under a prefix, folded at `?separator`",
		Needs: toList, Filters: rows, Watch: prefix, Shared: true, Handle: listKeys,
	}, {
		Pattern: "GET /v1/kv/{key...}?recurse", Doc: "Read the entries under a prefix",
		Needs: toList, Filters: rows, Watch: prefix, Shared: true, Handle: listEntries,
	}, {
		Pattern: "GET /v1/kv/{key...}", Doc: "Read an entry, or with `?raw` its value",
		Needs: []acl.Need{acl.KeyRead.On(key)}, Handle: get,
		Watch: func(r *route.Request) store.Topic { return store.Exactly(topics + r.PathValue("key")) },
	}, {
		Pattern: "PUT /v1/kv/{key...}", Doc: "Write a value (`?flags`, `?cas`, `?acquire`, `?release`)",
		Needs: []acl.Need{acl.KeyWrite.On(key)}, MaxBody: config.MaxValueSize, Handle: config.put,
	}, {
		Pattern: "DELETE /v1/kv/{key...}?recurse", Doc: "Delete everything under a prefix",
		Needs: []acl.Need{acl.KeyWrite.Over(acl.Tree, key)}, Handle: config.remove,
	}, {
		Pattern: "DELETE /v1/kv/{key...}", Doc: "Delete an entry (`?cas`)",
		Needs: []acl.Need{acl.KeyWrite.On(key)}, Handle: config.remove,
	}}
}

// absent is a 404 with the empty body that clients expect.
var absent = route.Text(http.StatusNotFound, "")

func get(r *route.Request) (any, error) {
	key := r.PathValue("key")
	entry := entries.Get(r.State, key)
	switch {
	case key == "":
		return nil, wire.BadRequest("Missing key name")
	case entry == nil:
		return absent, nil
	}
	if r.SetIndex(max(entry.ModifyIndex, r.State.Floor())); r.Query.Has("raw") { // the topic's index, without the look-up
		r.ReplyHeader().Set("Content-Security-Policy", "sandbox")
		return route.Reply{ContentType: "text/plain", Body: entry.Value}, nil
	}
	return single{entry}, nil
}

// Visible returns the entries under prefix that the caller may read.
func Visible(r *route.Request, prefix string) []*Entry {
	if r.Uses(acl.KeyRead.Over(acl.Tree, prefix)) {
		return slices.Collect(entries.Scan(r.State, prefix))
	}
	r.FilterRequestedName(acl.KeyRead.Over(acl.Stem, prefix))
	r.FilterRequestedName(acl.KeyRead.On(prefix))
	if !r.Allows(acl.KeyRead.Over(acl.Somewhere, prefix)) {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(entries.Scan(r.State, prefix)), func(e *Entry) bool { return !r.FilterRow(acl.KeyRead.OnStored(e.Key)) })
}

func list(r *route.Request) []*Entry {
	prefix := r.PathValue("key")
	if r.Allows(acl.KeyRead.Over(acl.Tree, prefix)) || !r.Allows(acl.KeyRead.Over(acl.Somewhere, prefix)) {
		return Visible(r, prefix)
	}
	// An index that followed hidden keys would let them be spelt out letter by letter.
	index := r.State.Floor()
	for topic, mark := range r.State.TopicIndexes(topics + prefix) {
		if mark > index && r.Allows(acl.KeyRead.OnStored(topic[len(topics):])) {
			index = mark
		}
	}
	r.SetIndex(index)
	return Visible(r, prefix)
}

func listEntries(r *route.Request) (any, error) {
	if found := list(r); len(found) > 0 {
		return found, nil
	}
	return absent, nil
}

func listKeys(r *route.Request) (any, error) {
	prefix := r.PathValue("key")
	separator := cmp.Or(r.Query.Get("separator"), r.Query.Get("seperator")) //nolint:misspell // Consul once spelt it so
	keys := []string{}
	for _, entry := range list(r) {
		key := entry.Key
		if at := strings.Index(key[len(prefix):], separator); separator != "" && at >= 0 {
			key = key[:len(prefix)+at+len(separator)]
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 && prefix != "" {
		return absent, nil
	}
	return slices.Compact(keys), nil
}

// atMostOne refuses a request that has several of the parameters.
func atMostOne(r *route.Request, names ...string) error {
	if given := slices.DeleteFunc(names, func(name string) bool { return !r.Query.Has(name) }); len(given) > 1 {
		return wire.BadRequest("Conflicting flags: %s", strings.Join(given, " and "))
	}
	return nil
}

func (c Config) put(r *route.Request) (any, error) {
	op := Op{Verb: Set, Key: r.PathValue("key")}
	var badSession, badFlags, badIndex error
	switch {
	case r.Query.Has("cas"):
		op.Verb = CAS
	case r.Query.Has("acquire"):
		op.Verb, op.Session = Lock, r.Query.Get("acquire")
		badSession = session.ValidateID(op.Session)
	case r.Query.Has("release"):
		op.Verb, op.Session = Unlock, r.Query.Get("release")
		badSession = session.ValidateID(op.Session)
	}
	op.Flags, badFlags = r.Uint("flags")
	op.Index, badIndex = r.Uint("cas")
	err := cmp.Or(atMostOne(r, "cas", "acquire", "release"), badSession, badFlags, badIndex)
	if err == nil {
		op.Value, err = r.Bytes()
	}
	if err != nil {
		return nil, err
	}
	return c.run(r, op)
}

func (c Config) remove(r *route.Request) (any, error) {
	index, err := r.Uint("cas")
	if err = cmp.Or(atMostOne(r, "cas", "recurse"), r.RefuseParameters("keys", "separator", "acquire", "release"), err); err != nil {
		return nil, err
	}
	op := Op{Verb: Delete, Key: r.PathValue("key"), Index: index}
	if r.Query.Has("recurse") {
		op.Verb = DeleteTree
	} else if r.Query.Has("cas") {
		op.Verb = DeleteCAS
	}
	return c.run(r, op)
}

func (c Config) run(r *route.Request, op Op) (any, error) {
	if err := op.Validate(c.MaxValueSize); err != nil {
		return nil, err
	}
	return applyOp.Run(r.Context(), r, op)
}
