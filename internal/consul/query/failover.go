package query

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

// failoverTimeout is how long one datacenter has to answer. A DNS client waits little longer.
const failoverTimeout = 1500 * time.Millisecond

// Any reports whether there is somewhere to fail over to.
func (f Failover) Any() bool { return f.NearestN > 0 || len(f.Datacenters)+len(f.Targets) > 0 }

// order returns the datacenters to try. known lists all datacenters: this one, and then the others by distance.
func (f Failover) order(known []string) []string {
	others := known[1:]
	order := slices.Clone(others[:min(max(f.NearestN, 0), len(others))])
	named := slices.Clone(f.Datacenters)
	for _, target := range f.Targets {
		named = append(named, target.Datacenter)
	}
	for _, name := range named {
		name = strings.ToLower(name)
		if slices.Contains(others, name) && !slices.Contains(order, name) {
			order = append(order, name)
		}
	}
	return order
}

// failOver fills found from the first other datacenter that has instances for q. Each datacenter filters them by its own ACLs.
func failOver(r *route.Request, q *Query, mesh bool, found *result) {
	call := r.WithToken(link.Call{Method: http.MethodGet, Path: "/v1/health/service/"})
	if mesh {
		call.Path = "/v1/health/connect/"
	}
	call.Path += url.PathEscape(q.Service.Service)
	if q.Token != "" {
		call.Token = q.Token
		call.Slot = ""
	}
	selector := q.Service
	selector.Near = "" // coordinates compare within a datacenter only
	for _, datacenter := range q.Service.Failover.order(r.Datacenters()) {
		var instances []catalog.Instance
		ctx, cancel := context.WithTimeout(r.Context(), failoverTimeout)
		header, err := r.CallIn(ctx, datacenter, call, &instances)
		cancel()
		found.Failovers++
		if err != nil {
			r.Warn(fmt.Sprintf("datacenter %s could not be asked, and was skipped", datacenter))
		} else if q.Token == "" { // what another token's rules hid is not for the caller to learn
			r.CopyFilteredHeaders(header)
		}
		found.Nodes = selector.Execute(r.State, instances, "", r.Caller.Authorizer)
		if len(found.Nodes) > 0 {
			found.Datacenter = datacenter
			return
		}
	}
}
