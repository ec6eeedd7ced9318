package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"strconv"
	"sync/atomic"

	"muster/internal/acl"
	"muster/internal/api/filter"
	"muster/internal/api/route"
	"muster/internal/store"
)

// This file has what spares the lists of the whole catalog a visit to every row at each change.

// servicesByListing gives the same value to instances that the list of services cannot tell apart: those with
// the same name, tags and need. The value holds a digest, because the tags can be far longer than the rest of a row.
var servicesByListing = store.NewIndex(Services, func(s *Service) []string { return []string{listingOf(s)} })

func listingOf(s *Service) string {
	listed := strconv.AppendBool(make([]byte, 0, 256), s.IsSidecar())
	listed = appendSized(listed, s.Service)
	for _, tag := range s.Tags {
		listed = appendSized(listed, tag)
	}
	digest := sha256.Sum256(listed)
	return store.Key(fold(s.Service), string(digest[:16]))
}

func appendSized(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

// listingMatcher returns a test of whether any instance that is listed like a given one passes ?node-meta and ?filter.
// It visits none of them if the name and tags already fail the filter, and otherwise stops at the first that passes.
func listingMatcher(r *route.Request) (func(*Service) bool, error) {
	meta := nodeMeta(r)
	if meta == nil && !r.Query.Has("filter") {
		return func(*Service) bool { return true }, nil
	}
	matches, err := route.Matcher[*ServiceNode](r)
	if err != nil {
		return nil, err
	}
	mayMatch, err := filter.Possible[*ServiceNode](r.Query.Get("filter"), func(path []string) bool {
		return path[0] == "ServiceName" || path[0] == "ServiceTags"
	})
	return func(like *Service) bool {
		if !mayMatch(&ServiceNode{ServiceName: like.Service, ServiceTags: like.Tags}) {
			return false
		}
		for service := range servicesByListing.Find(r.State, listingOf(like)) {
			node := GetNode(r.State, service.Node)
			if !node.HasMeta(meta) {
				continue
			}
			if !r.Allows(acl.NodeRead.OnStored(node.Node)) { // this route needs no node:read, so ?filter must not see a hidden node's fields
				node = &Node{}
			}
			if matches(newServiceNode(node, service)) {
				return true
			}
		}
		return false
	}, err
}

// failingChecks finds the checks that are warning or critical. The passing ones are nearly the whole table.
var failingChecks = store.NewIndex(Checks, func(c *Check) []string {
	if c.Status == Passing {
		return nil
	}
	return []string{string(c.Status)}
})

// noteHiddenChecks filters one check of each hidden node and service. The reply to a list of failing checks is
// then marked as shortened whatever the state of the hidden ones, without a visit to each.
func noteHiddenChecks(r *route.Request) {
	if readsAll(r) {
		return
	}
	filterFirst := func(checks iter.Seq[*Check]) (found bool) {
		for check := range checks {
			r.FilterRow(check.ReadNeeds(r.State)...)
			return true
		}
		return false
	}
	for node := range Nodes.Scan(r.State, "") {
		if !r.Allows(acl.NodeRead.OnStored(node.Node)) {
			filterFirst(Checks.Scan(r.State, store.Key(fold(node.Node), "")))
		}
	}
	for like := range servicesByListing.Distinct(r.State) {
		if r.Allows(like.Need(acl.ServiceRead)) {
			continue
		}
		for service := range servicesByListing.Find(r.State, listingOf(like)) {
			if filterFirst(checksByOwner.Find(r.State, store.Key(fold(service.Node), service.ID))) {
				break
			}
		}
	}
}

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
