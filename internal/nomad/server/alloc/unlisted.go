package alloc

import (
	"context"
	"net/http"

	"muster/internal/api/link"
	"muster/internal/api/route"
)

const unlistedPath = assignmentsPath + "/unlisted"

// A StopOrder is the servers' answer about allocations that a node runs and they do not list.
type StopOrder struct{ Stop []string }

var unlistedRoute = route.Route{
	Pattern: "PUT " + unlistedPath, Doc: "Report allocations that this node runs and the servers do not list, and be told which to stop", For: route.Nodes,
	Handle: func(r *route.Request) (any, error) {
		var ids []string
		if err := r.Decode(&ids); err != nil {
			return nil, err
		}
		var order StopOrder
		for _, id := range ids {
			if a := Table.Get(r.State, id); a == nil || a.NodeID != r.AgentName() {
				order.Stop = append(order.Stop, id)
			}
		}
		return order, nil
	},
}

// ReportUnlisted asks the leader what is to become of at most MaxReports allocations. Only the node's own cluster answers.
func ReportUnlisted(ctx context.Context, servers *link.Link, ids []string) (order StopOrder, err error) {
	_, err = servers.Call(ctx, link.Call{Method: http.MethodPut, Path: unlistedPath + "?consistent", Body: ids}, &order)
	return order, err
}
