package stream

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

const (
	heartbeatEvery = 10 * time.Second
	writeTimeout   = 3 * heartbeatEvery // after which a subscriber that takes no bytes is dropped
)

var errNoLeader = errors.New("this server has lost the leader, so its events may be out of date: subscribe again")

// Routes returns the route of the stream.
func (b *Broker) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/event/stream", Doc: "Follow changes to jobs, allocations, evaluations, deployments, services, nodes and pools (`?topic`, `?index`)",
		Repeats: []string{"topic"},
		Filters: []acl.Permission{acl.ReadJob, acl.NomadNodeRead, acl.NodePoolRead}, Handle: b.open,
	}}
}

func (b *Broker) open(r *route.Request) (any, error) {
	index, badIndex := r.Index()
	in, err := parseSubscription(r)
	if err = cmp.Or(badIndex, err); err != nil {
		return nil, err
	}
	if err := in.authorize(r); err != nil {
		return nil, err
	} else if b.disabled {
		return nil, wire.BadRequest("the event broker is off: set server.enable_event_broker")
	}
	for _, need := range in.unfiltered {
		r.FilterRequestedName(need)
		r.FilterBy(need.Permission)
	}
	at, forgotten, err := b.subscribe(index)
	if err != nil {
		return nil, err
	}
	if index > 1 && index <= forgotten {
		r.Warn(fmt.Sprintf("events up to index %d are no longer held", forgotten))
	}
	return route.Stream(func(w http.ResponseWriter) error {
		defer at.close()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-cache")
		s := &subscriber{r, in, at, bufio.NewWriter(deadlineWriter{w})}
		err := s.follow()
		if r.Context().Err() != nil { // the client has gone, or the agent is stopping
			return nil
		}
		// Not JSON, which Nomad's client would take for a heartbeat.
		_, _ = fmt.Fprintln(s.out, "stream ended:", err)
		_ = s.out.Flush()
		return err
	}), nil
}

// deadlineWriter sends each write at once, and gives the client writeTimeout to take it.
type deadlineWriter struct{ w http.ResponseWriter }

func (p deadlineWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(writeTimeout))
	return route.Flushing(p.w).Write(data)
}

type subscriber struct {
	*route.Request
	*subscription
	cursor *cursor
	out    *bufio.Writer // it keeps its first error for Flush
}

// follow sends frames and heartbeats until something goes wrong.
func (s *subscriber) follow() error {
	heartbeat := time.NewTicker(heartbeatEvery)
	defer heartbeat.Stop()
	_, _ = s.out.WriteString("{}\n")
	for led := true; ; {
		f, more, err := s.cursor.read()
		if err == nil && more == nil {
			err = s.send(f)
			if err == nil {
				continue
			}
		}
		if err = cmp.Or(err, s.out.Flush()); err != nil {
			return err
		}
		select {
		case <-more:
		case <-s.Context().Done():
			return context.Cause(s.Context())
		case <-heartbeat.C:
			wasLed := led
			led = s.cursor.broker.server.Leader() != ""
			if !led && !wasLed {
				return errNoLeader
			}
			if err := s.recheckToken(); err != nil {
				return err
			}
			_, _ = s.out.WriteString("{}\n")
		}
	}
}

func (s *subscriber) recheckToken() error {
	if err := s.Reauthorize(); err != nil {
		return err
	}
	return s.authorize(s.Request)
}

// send writes the part of f that the subscriber wants and may now see, one event at a time.
func (s *subscriber) send(f frame) error {
	if !slices.ContainsFunc(f.events, func(e event) bool { return s.wants(e.header()) }) {
		return nil
	}
	if err := s.recheckToken(); err != nil {
		return err
	}
	before := fmt.Sprintf(`{"Index":%d,"Events":[`, f.index)
	for _, e := range f.events {
		h := e.header()
		if !s.wants(h) || !s.Allows(h.need()) {
			continue
		}
		encoded, err := json.Marshal(struct {
			eventHeader
			Type    string
			Index   uint64
			Payload payload
		}{h, e.kind, f.index, e.payload()})
		if err != nil {
			return err
		}
		_, _ = s.out.WriteString(before)
		if _, err := s.out.Write(encoded); err != nil {
			return err
		}
		before = ","
	}
	if before == "," {
		_, _ = s.out.WriteString("]}\n")
	}
	return nil
}
