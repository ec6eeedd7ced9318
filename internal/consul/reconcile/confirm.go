package reconcile

import (
	"net"
	"time"

	"github.com/hashicorp/serf/serf"
	"golang.org/x/sync/errgroup"

	"muster/internal/cluster"
	"muster/internal/lib/stall"
	"muster/internal/lib/wait"
)

// refuteWithin is how long a member that gossip has declared failed, but that still answers pings, has to refute that.
const refuteWithin = 15 * time.Second

// A confirmer pings a failed member before its node turns critical. An agent that
// wakes from a stall finds its probes expired, and may declare healthy members dead.
type confirmer struct {
	pool  *cluster.Pool
	clock *stall.Clock
	since map[string]time.Time // when each postponed failure was first seen, by member name
}

// confirm returns the lost members to act on now, and whether it has postponed any.
func (c *confirmer) confirm(lost []lostMember, members []serf.Member) (confirmed []lostMember, postponed bool) {
	failed := map[string]serf.Member{}
	for _, m := range members {
		if m.Status == serf.StatusFailed {
			failed[m.Name] = m
		}
	}
	since := map[string]time.Time{}
	answers := make([]bool, len(lost))
	var pings errgroup.Group
	pings.SetLimit(parallelWrites)
	for i, l := range lost {
		m, known := failed[l.Name]
		if l.Gone || !known {
			continue
		}
		since[l.Name] = wait.Sooner(c.since[l.Name], c.clock.Now())
		if c.clock.Now().Sub(since[l.Name]) >= refuteWithin {
			continue
		}
		pings.Go(func() error {
			_, err := c.pool.Memberlist().Ping(m.Name, &net.UDPAddr{IP: m.Addr, Port: int(m.Port)})
			answers[i] = err == nil
			return nil
		})
	}
	_ = pings.Wait() // none returns an error
	c.since = since
	recovering := c.clock.Recovering()
	for i, l := range lost {
		if l.Gone || !answers[i] && !recovering {
			confirmed = append(confirmed, l)
		}
	}
	return confirmed, len(confirmed) < len(lost)
}
