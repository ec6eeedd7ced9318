package federation

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/ops/member"
)

const (
	joinEvery   = 10 * time.Second
	dialTimeout = 3 * time.Second
)

// JoinLocalServers joins this datacenter's other servers on the WAN until ctx ends, so that joining one server to the WAN is enough.
func (w *WAN) JoinLocalServers(ctx context.Context, lan *cluster.Pool) {
	for {
		changed := lan.Changed()
		joined := w.Pool.Members()
		for _, m := range lan.Members() {
			address := member.ProfileOf(m).WAN
			present := func(other serf.Member) bool {
				return other.Status == serf.StatusAlive && other.Tags["id"] == m.Tags["id"]
			}
			if m.Status != serf.StatusAlive || address == "" || slices.ContainsFunc(joined, present) || w.Pool.State() != serf.SerfAlive {
				continue
			}
			// Dialling first keeps a host that is out of reach from delaying the agent's shutdown.
			if conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address); err == nil {
				_ = conn.Close()
				_, _ = w.Pool.Join([]string{address}, true) // the next round tries again
			}
		}
		select {
		case <-changed:
		case <-time.After(joinEvery):
		case <-ctx.Done():
			return
		}
	}
}
