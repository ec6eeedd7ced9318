package route

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/store"
)

// epochTopic is never touched, so only a restore or the end of leadership wakes its waiters.
const epochTopic = "epoch"

// EpochRoute returns the route that link.Link.FollowServers calls. It names the epoch at once, and ends the reply when that ends.
func EpochRoute() Route {
	process := rand.Text()
	return Route{
		Pattern: "GET " + link.EpochPath, Doc: "Wait for a restore or a change of leader", For: Nodes,
		Handle: func(r *Request) (any, error) {
			return Stream(func(w http.ResponseWriter) error {
				if _, err := fmt.Fprintln(Flushing(w), process, r.State.Floor()); err != nil {
					return err
				}
				awaitEpochEnd(r.Context(), r.router.config.Server, r.State)
				return nil
			}), nil
		},
	}
}

func awaitEpochEnd(ctx context.Context, server *cluster.Server, state *store.Snapshot) {
	floor := state.Floor()
	for state.Floor() == floor && server.Leading() && ctx.Err() == nil {
		// The limit covers leadership that ends just before the wait begins.
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		_ = server.Store().Wait(limited, state, store.Exactly(epochTopic)) // either way, it is time to look again
		cancel()
		state = server.Store().Snapshot()
	}
}
