package kv

import (
	"muster/internal/acl"
	"muster/internal/api/route"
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
	prefix := func(r *route.Request) store.Topic { return store.Under(topicPrefix + r.PathValue("key")) }
	return []route.Route{{
		Pattern: "GET /v1/kv/{key...}?keys", Doc: "List the keys under a prefix, folded at `?separator`",
		Needs: toList, Filters: rows, Watch: prefix, Shared: true, Handle: listKeys,
	}, {
		Pattern: "GET /v1/kv/{key...}?recurse", Doc: "Read the entries under a prefix",
		Needs: toList, Filters: rows, Watch: prefix, Shared: true, Handle: listEntries,
	}, {
		Pattern: "GET /v1/kv/{key...}", Doc: "Read an entry, or with `?raw` its value",
		Needs: []acl.Need{acl.KeyRead.On(key)}, Batched: true, Handle: get,
		Watch: func(r *route.Request) store.Topic { return store.Exactly(topicPrefix + r.PathValue("key")) },
	}, {
		Pattern: "GET /v1/muster/keys/{key...}", Doc: "Count the keys under a prefix that match `?q`, and name the best (`?limit`)",
		Needs: toList, Filters: rows, Handle: findUnder,
	}, {
		Pattern: "PUT /v1/kv/{key...}", Doc: "Write a value (`?flags`, `?cas`, `?acquire`, `?release`)",
		Needs: []acl.Need{acl.KeyWrite.On(key)}, MaxBody: config.MaxValueSize, Handle: config.put,
	}, {
		Pattern: "DELETE /v1/kv/{key...}?recurse", Doc: "Delete everything under a prefix",
		Needs: []acl.Need{acl.KeyWrite.Over(acl.Tree, key)}, Handle: config.remove,
	}, {
		Pattern: "DELETE /v1/kv/{key...}", Doc: "Delete an entry (`?cas`)",
		Needs: []acl.Need{acl.KeyWrite.On(key)}, Handle: config.remove,
	}, indexesRoute}
}
