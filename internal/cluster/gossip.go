package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

// MaxEventSize is the most that a user event, with its name, may weigh in gossip.
const MaxEventSize = 512

// GossipConfig describes an agent's place in a gossip pool.
type GossipConfig struct {
	NodeName  string
	Bind      netip.AddrPort // port 0 picks a free one
	Advertise netip.AddrPort
	Tags      map[string]string
	Key       []byte // encrypts the pool's traffic, if set
	Logger    hclog.Logger
	// OnEvent receives each user event. It must not block.
	OnEvent func(serf.UserEvent)
}

// A Pool is an agent's membership of a gossip pool.
type Pool struct {
	*serf.Serf
	logger  hclog.Logger
	changed signal
	group   sync.WaitGroup
}

// OpenPool starts gossiping, as a pool of one.
func OpenPool(config GossipConfig) (*Pool, error) {
	logger := config.Logger.StandardLogger(&hclog.StandardLoggerOptions{InferLevels: true})
	events := make(chan serf.Event, 256)
	c := serf.DefaultConfig()
	c.NodeName, c.Tags, c.EventCh, c.Logger = config.NodeName, config.Tags, events, logger
	c.UserEventSizeLimit = MaxEventSize
	c.EnableNameConflictResolution = false // it would shut one of the two down without a word
	c.LeavePropagateDelay = 0
	c.MemberlistConfig = memberlist.DefaultLANConfig()
	m := c.MemberlistConfig
	m.Logger, m.SecretKey = logger, config.Key
	m.BindAddr, m.BindPort = config.Bind.Addr().String(), int(config.Bind.Port())
	m.AdvertiseAddr, m.AdvertisePort = config.Advertise.Addr().String(), int(config.Advertise.Port())

	gossip, err := serf.Create(c)
	if err != nil {
		return nil, fmt.Errorf("start gossip on %s: %w", config.Bind, err)
	}
	p := &Pool{Serf: gossip, logger: config.Logger}
	p.group.Go(func() {
		for {
			select {
			case event := <-events:
				if user, ok := event.(serf.UserEvent); !ok {
					p.changed.fire()
				} else if config.OnEvent != nil {
					config.OnEvent(user)
				}
			case <-gossip.ShutdownCh():
				return
			}
		}
	})
	return p, nil
}

// Changed returns a channel that is closed at the next change of membership.
func (p *Pool) Changed() <-chan struct{} { return p.changed.next() }

// Members returns the pool's members by name.
func (p *Pool) Members() []serf.Member {
	members := p.Serf.Members()
	slices.SortFunc(members, func(a, b serf.Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// RetryJoin tries addresses every interval until one answers or ctx ends. It
// gives up with an error after that many attempts, unless attempts is 0.
func (p *Pool) RetryJoin(ctx context.Context, addresses []string, interval time.Duration, attempts int) error {
	for attempt := 1; len(addresses) > 0; attempt++ {
		n, err := p.Join(addresses, true)
		if n > 0 {
			p.logger.Info("joined the cluster", "agents", n)
			return nil
		}
		if attempt == attempts {
			return fmt.Errorf("retry_join gave up after %d attempts: %w", attempts, err)
		}
		p.logger.Warn("could not join the cluster and will retry", "interval", interval, "error", err)
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// Close stops gossiping without telling the others, who will see a failure.
func (p *Pool) Close() error {
	err := p.Shutdown()
	p.group.Wait()
	return err
}
