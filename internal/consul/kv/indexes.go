package kv

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// maxWatchedKeys is how many keys one request can wait on.
const maxWatchedKeys = 128

// indexesRoute lets one blocking query stand for a blocking read of each of several keys.
var indexesRoute = route.Route{
	Pattern: "GET /v1/muster/key-indexes", Doc: "List the index that a read of each `?key` would have",
	MayCheck: []acl.Permission{acl.KeyRead}, Repeats: []string{"key"}, Handle: listIndexes,
	Watch:     func(r *route.Request) store.Topic { return store.Exactly(topicPrefix + r.Query.Get("key")) },
	AlsoWatch: keyTopics,
}

func keyTopics(r *route.Request) (topics []store.Topic) {
	keys := r.Query["key"]
	for _, key := range keys[:min(len(keys), maxWatchedKeys)] {
		topics = append(topics, store.Exactly(topicPrefix+key))
	}
	return topics
}

func listIndexes(r *route.Request) (any, error) {
	keys := r.Query["key"]
	if len(keys) == 0 || len(keys) > maxWatchedKeys {
		return nil, wire.BadRequest("Give ?key from 1 to %d times", maxWatchedKeys)
	}
	var needs []acl.Need
	for _, key := range keys {
		needs = append(needs, acl.KeyRead.On(key))
	}
	if err := r.Require(needs...); err != nil {
		return nil, err
	}
	var indexes []uint64
	for _, topic := range keyTopics(r) {
		indexes = append(indexes, r.State.IndexOf(topic))
	}
	return indexes, nil
}
