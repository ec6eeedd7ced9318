package member

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/api/link"
	"muster/internal/cluster"
)

const rejoinEvery = time.Second

// Rejoin joins a client agent to servers that were started without data at the addresses of the servers that
// it knew, until ctx ends. Gossip alone takes up to 30 s to find that those servers do not know the agent.
func Rejoin(ctx context.Context, pool *cluster.Pool, servers *link.Link) {
	ticker := time.NewTicker(rejoinEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if servers.LeaderlessFor() < rejoinEvery || pool.State() != serf.SerfAlive {
			continue
		}
		known := slices.DeleteFunc(pool.Members(), func(m serf.Member) bool { return !ProfileOf(m).Server || m.Status == serf.StatusLeft })
		if len(known) == 0 {
			continue
		}
		m := known[rand.N(len(known))]
		address := func(port int) string { return net.JoinHostPort(m.Addr.String(), strconv.Itoa(port)) }
		if servers.UnknownTo(ctx, address(ProfileOf(m).Port)) {
			_, _ = pool.Join([]string{address(int(m.Port))}, true) // the next round tries again
		}
	}
}
