package nodeapi

import (
	"context"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
)

// DrainPath is where a node starts its own drain, follows it and undoes it. Servers of Muster 0.1 lack it.
const DrainPath = "/v1/muster/node/drain"

// RunParameter holds a UUID that the node's agent makes each time it starts.
const RunParameter = "run"

func drainPathFor(run string) string { return DrainPath + "?" + RunParameter + "=" + run }

// A DrainProgress says how far a node's drain is.
type DrainProgress struct {
	// Done is set once the drain has ended or been canceled, and all the allocations that were told to go have ended.
	Done bool
}

// StartDrain drains the node that servers speaks for. A drain under way that has an earlier deadline is kept.
func StartDrain(ctx context.Context, servers *link.Link, run string, spec api.DrainSpec) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: drainPathFor(run), Body: spec}, new(struct{}))
	return err
}

// UndoDrain makes the node eligible again if another run's StartDrain is the only reason that it is not.
func UndoDrain(ctx context.Context, servers *link.Link, run string) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodDelete, Path: drainPathFor(run)}, new(struct{}))
	return err
}

// ReadDrain asks the leader how far the node's drain is.
func ReadDrain(ctx context.Context, servers *link.Link) (progress DrainProgress, err error) {
	_, err = servers.Call(ctx, link.Call{Method: http.MethodGet, Path: DrainPath}, &progress)
	return progress, err
}
