package kv

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// notFound is a 404 with the empty body that clients expect.
var notFound = route.Text(http.StatusNotFound, "")

func get(r *route.Request) (any, error) {
	key := r.PathValue("key")
	entry := entries.Get(r.State, key)
	switch {
	case key == "":
		return nil, wire.BadRequest("Missing key name")
	case entry == nil:
		return notFound, nil
	}
	r.SetIndex(max(entry.ModifyIndex, r.State.Floor())) // the same as the index of the key's topic, without looking that up
	if r.Query.Has("raw") {
		r.ReplyHeader().Set("Content-Security-Policy", "sandbox")
		return route.Reply{ContentType: "text/plain", Body: entry.Value}, nil
	}
	return singleEntry{entry}, nil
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
	hidden := func(e *Entry) bool { return !r.FilterRow(acl.KeyRead.OnStored(e.Key)) }
	return slices.DeleteFunc(slices.Collect(entries.Scan(r.State, prefix)), hidden)
}

// list returns the visible entries under the route's prefix, and gives the reply an index that follows only those.
func list(r *route.Request) []*Entry {
	prefix := r.PathValue("key")
	if r.Allows(acl.KeyRead.Over(acl.Tree, prefix)) || !r.Allows(acl.KeyRead.Over(acl.Somewhere, prefix)) {
		return Visible(r, prefix)
	}
	// If the index followed hidden keys, a caller could learn their names by trying longer and longer prefixes.
	index := r.State.Floor()
	for topic, changed := range r.State.TopicIndexes(topicPrefix + prefix) {
		if changed > index && r.Allows(acl.KeyRead.OnStored(topic[len(topicPrefix):])) {
			index = changed
		}
	}
	r.SetIndex(index)
	return Visible(r, prefix)
}

func listEntries(r *route.Request) (any, error) {
	if found := list(r); len(found) > 0 {
		return found, nil
	}
	return notFound, nil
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
		return notFound, nil
	}
	return slices.Compact(keys), nil
}
