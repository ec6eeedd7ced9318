package stream

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// Routes returns the route of the stream.
func (b *Broker) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/event/stream", Doc: "Follow changes to jobs, allocations, evaluations, deployments, services, nodes, pools, volumes, variables and ACL objects (`?topic`, `?index`)",
		Repeats: []string{"topic"},
		Filters: []acl.Permission{acl.ReadJob, acl.NomadNodeRead, acl.NodePoolRead, acl.HostVolumeRead, acl.CSIReadVolume, acl.VariableList, acl.ACLWrite}, Handle: b.open,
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
