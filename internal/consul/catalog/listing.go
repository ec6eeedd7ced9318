package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"sync/atomic"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// This file has what spares the lists of the whole catalog a visit to every row at each change.

// servicesByListing gives the same value to instances that the list of services cannot tell apart: those with
// the same name, tags and need. The value holds a digest, because the tags can be far longer than the rest of a row.
var servicesByListing = store.NewIndex(Services, func(s *Service) []string {
	listed := strconv.AppendBool(make([]byte, 0, 256), s.IsSidecar())
	listed = appendSized(listed, s.Service)
	for _, tag := range s.Tags {
		listed = appendSized(listed, tag)
	}
	digest := sha256.Sum256(listed)
	return []string{store.Key(fold(s.Service), string(digest[:16]))}
})

func appendSized(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

// failingChecks finds the checks that are warning or critical. The passing ones are nearly the whole table.
var failingChecks = store.NewIndex(Checks, func(c *Check) []string {
	if c.Status == Passing {
		return nil
	}
	return []string{string(c.Status)}
})

// readsAll reports whether the caller may read every node and service, so that no row can be hidden from it.
func readsAll(r *route.Request) bool {
	nodes := acl.NodeRead.Over(acl.Tree, "")
	services := acl.ServiceRead.Over(acl.Tree, "")
	return r.Allows(nodes) && r.Allows(services) && r.FilterRow(nodes, services)
}

// A summaryCache holds the summaries of the last list that hid nothing, one for each service or node in it.
type summaryCache[S any] struct {
	last atomic.Pointer[map[store.Topic]indexed[S]]
}

// An indexed is a summary with the index that its topic had when it was made.
type indexed[S any] struct {
	summary S
	index   uint64
}

// list returns the summary of each name. It calls summarise only for those whose topic has changed since the last list.
func (c *summaryCache[S]) list(s *store.Snapshot, names []string, topicOf func(string) store.Topic, summarise func(string) S) []S {
	var last map[store.Topic]indexed[S]
	if kept := c.last.Load(); kept != nil {
		last = *kept
	}
	next := make(map[store.Topic]indexed[S], len(names))
	summaries := make([]S, len(names))
	for i, name := range names {
		topic := topicOf(name)
		entry := last[topic]
		if index := s.IndexOf(topic); entry.index != index {
			entry = indexed[S]{summarise(name), index}
		}
		next[topic] = entry
		summaries[i] = entry.summary
	}
	c.last.Store(&next)
	return summaries
}
