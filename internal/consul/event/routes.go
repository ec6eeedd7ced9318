package event

import (
	"cmp"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// maxContent is the most bytes that an event's name, payload and filters may take
// together; the rest of cluster.MaxEventSize is for its ID and framing.
const maxContent = cluster.MaxEventSize - 80

// Routes returns the routes that fire events into pool and list those in log.
func Routes(pool *cluster.Pool, log *Log) []route.Route {
	return []route.Route{{
		Pattern: "PUT /v1/event/fire/{name...}", Doc: "Send an event to the agents that match `?node`, `?service` and `?tag`",
		Needs: []acl.Need{acl.EventWrite.On("{name}")}, Runs: route.OnAgentOrDC, MaxBody: maxContent,
		Handle: func(r *route.Request) (any, error) { return fire(r, pool) },
	}, {
		Pattern: "GET /v1/event/list", Doc: "List the latest events that reached this agent (`?name`); blocks on `?index`",
		Filters: []acl.Permission{acl.EventRead}, Runs: route.OnAgent, Handle: log.list,
	}}
}

func fire(r *route.Request, pool *cluster.Pool) (any, error) {
	name := r.PathValue("name")
	payload, err := r.Bytes()
	if err != nil {
		return nil, err
	}
	m := message{ID: uuid.New(), Node: r.Query.Get("node"), Service: r.Query.Get("service"), Tag: r.Query.Get("tag")}
	if len(payload) > 0 {
		m.Payload = payload
	}
	switch text := name + m.Node + m.Service + m.Tag; {
	case name == "":
		return nil, wire.BadRequest("Missing name")
	case m.Tag != "" && m.Service == "":
		return nil, wire.BadRequest("Cannot provide tag filter without service filter")
	case !utf8.ValidString(text):
		return nil, wire.BadRequest("An event's name and filters must be UTF-8 text")
	case len(text)+len(payload) > maxContent:
		return nil, wire.Errorf(http.StatusRequestEntityTooLarge, "The event's name, payload and filters are %d bytes, limit %d", len(text)+len(payload), maxContent)
	}
	if _, _, _, err := m.filters(); err != nil {
		return nil, err
	}
	encoded, err := cbor.Marshal(m)
	if err != nil {
		return nil, err
	}
	return m.event(name, 0), pool.UserEvent(gossipName+name, encoded, false)
}

func (l *Log) list(r *route.Request) (any, error) {
	known, badIndex := r.Index()
	wait, badWait := r.Wait()
	if err := cmp.Or(badIndex, badWait); err != nil {
		return nil, err
	}
	name := r.Query.Get("name")
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for waiting := true; ; {
		if name != "" {
			r.FilterRequestedName(acl.EventRead.On(name))
		}
		events, changed := l.latest()
		events = slices.DeleteFunc(events, func(e *Event) bool {
			if name != "" && e.Name != name {
				return true
			}
			return !r.FilterRow(acl.EventRead.OnStored(e.Name))
		})
		index := uint64(1)
		if len(events) > 0 {
			index = events[len(events)-1].index()
		}
		if index != known || !waiting {
			r.SetQueryHeaders(index)
			return events, nil
		}
		select {
		case <-changed:
		case <-timeout.C:
			waiting = false
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
		if err := r.Reauthorize(); err != nil {
			return nil, err
		}
	}
}
