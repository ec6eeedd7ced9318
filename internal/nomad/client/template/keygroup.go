package template

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
)

// A blocking query for each key would cost a connection and several goroutines at both ends. So a key that has been
// read joins a group, whose one query says which keys have changed. Those are then read in the usual way. If that
// query fails, each key goes back to its own, and so meets the refusal or the outage as it would have without the group.
//
// inputs.mu guards the fields of the types in this file.

const (
	keyIndexesPath = "/v1/muster/key-indexes"
	maxGroupKeys   = 128     // which is the route's limit
	maxGroupBytes  = 4 << 10 // of the keys' names, to keep the URL short
)

// errNoGroups says that the agent lacks the route, as Consul does.
var errNoGroups = errors.New("the agent cannot watch several keys at once")

// A keyGroup is some keys of one datacenter.
type keyGroup struct {
	datacenter string
	members    map[query]*member
	bytes      int
	endRound   context.CancelFunc // makes the group ask again, for its present members
}

// A member is a key in a group.
type member struct {
	idle   *watcher // nil while the key has a goroutine of its own
	latest uint64   // the key's index, as the group last heard it
}

// park leaves it to a group to start w again when its key changes. It returns false if w has to go on by itself.
func (in *inputs) park(w *watcher) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.noGroups || w.ctx.Err() != nil {
		return false
	}
	for _, g := range in.groups {
		if m := g.members[w.query]; m != nil {
			if m.latest > w.index {
				return false
			}
			m.idle = w
			return true
		}
	}
	g := in.groupWithRoom(w.query)
	g.members[w.query] = &member{idle: w}
	g.bytes += len(w.keyName)
	g.endRound()
	return true
}

// groupWithRoom needs in.mu.
func (in *inputs) groupWithRoom(q query) *keyGroup {
	for _, g := range in.groups {
		if g.datacenter == q.datacenter && len(g.members) < maxGroupKeys && g.bytes+len(q.keyName) <= maxGroupBytes {
			return g
		}
	}
	g := &keyGroup{datacenter: q.datacenter, members: map[query]*member{}, endRound: func() {}}
	in.groups = append(in.groups, g)
	in.work.Go(func() { in.watchGroup(g) })
	return g
}

// leaveGroup needs in.mu.
func (in *inputs) leaveGroup(q query) {
	for _, g := range in.groups {
		if g.members[q] != nil {
			delete(g.members, q)
			g.bytes -= len(q.keyName)
			g.endRound()
		}
	}
}

// watchGroup runs until the group is empty or its query fails.
func (in *inputs) watchGroup(g *keyGroup) {
	for {
		round, keys := in.beginRound(g)
		if len(keys) == 0 {
			return
		}
		fetch := func(ctx context.Context, after uint64) (uint64, error) { return in.fetchIndexes(ctx, g, keys, after) }
		err := link.Follow(round, link.Query[uint64]{Fetch: fetch, Gap: minPoll})
		if round.Err() == nil || in.ctx.Err() != nil {
			in.dissolve(g, err)
			return
		}
		wait.Sleep(in.ctx, minPoll) // keys mostly join together
	}
}

// beginRound returns the group's keys, and a context that ends when those change. It removes a group that has none.
func (in *inputs) beginRound(g *keyGroup) (round context.Context, keys []query) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(g.members) == 0 {
		in.removeGroup(g)
		return nil, nil
	}
	round, g.endRound = context.WithCancel(in.ctx)
	return round, slices.Collect(maps.Keys(g.members))
}

// removeGroup needs in.mu.
func (in *inputs) removeGroup(g *keyGroup) {
	g.endRound()
	in.groups = slices.DeleteFunc(in.groups, func(other *keyGroup) bool { return other == g })
}

// dissolve ends a group whose query has failed, and has its keys watched one by one.
func (in *inputs) dissolve(g *keyGroup, cause error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.removeGroup(g)
	if errors.Is(cause, errNoGroups) {
		in.noGroups = true
	}
	for _, m := range g.members {
		in.resume(m)
	}
}

// resume gives an idle member its goroutine back. It needs in.mu.
func (in *inputs) resume(m *member) {
	if w := m.idle; w != nil {
		m.idle = nil
		in.work.Go(func() { in.watch(w) })
	}
}

// fetchIndexes makes the group's query once, and resumes the keys whose index is not the one that they were read at.
func (in *inputs) fetchIndexes(ctx context.Context, g *keyGroup, keys []query, after uint64) (uint64, error) {
	parameters := url.Values{}
	for _, q := range keys {
		parameters.Add("key", q.keyName)
	}
	if g.datacenter != "" {
		parameters.Set("dc", g.datacenter)
	}
	a := in.set.ask(ctx, query{consul: true}.at(keyIndexesPath, parameters), after)
	if a.Status == http.StatusForbidden || a.Status == http.StatusTooManyRequests || a.Status >= http.StatusInternalServerError {
		return 0, a.err
	}
	var indexes []uint64
	next, noIndex := strconv.ParseUint(a.index, 10, 64)
	if a.err != nil || noIndex != nil || json.Unmarshal(a.Body, &indexes) != nil || len(indexes) != len(keys) {
		return 0, errNoGroups
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	for i, q := range keys {
		m := g.members[q]
		if m == nil {
			continue
		}
		m.latest = indexes[i]
		if m.idle == nil || m.idle.index == m.latest {
			continue
		}
		if m.latest < m.idle.index { // from a server that lags, or a restored one: the leader will say
			m.idle.index = 0
		}
		in.resume(m)
	}
	return next, nil
}
