package cluster

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"muster/internal/lib/wait"
)

// MaxEventSize is the largest size of a user event in gossip, in bytes, including its name.
const MaxEventSize = 512

// A Pool is an agent's membership of a gossip pool.
type Pool struct {
	*serf.Serf
	logger    hclog.Logger
	settings  *memberlist.Config
	previous  PreviousMembers
	admission *admission
	changed   wait.Signal
	group     sync.WaitGroup
	joining   sync.Mutex // RetryJoin holds it during each join
	ending    sync.Mutex // memberlist panics if it is shut down in the middle of a leave
}

// OpenPool starts gossiping, as a pool of one until it joins other members.
func OpenPool(config GossipConfig) (*Pool, error) {
	network := "lan"
	if config.WAN {
		network = "wan"
		config.Tags[wanTag] = "wan"
	}
	p := &Pool{logger: config.Logger, settings: config.memberlist()}
	if p.settings.IPAllowed(config.Advertise.Addr().AsSlice()) != nil {
		return nil, fmt.Errorf("serf_%s_allowed_cidrs must include this agent's own address, %s", network, config.Advertise.Addr())
	}
	admission := newAdmission(config, p.settings)
	p.admission = admission
	p.settings.Merge = admission
	p.settings.Alive = admission

	events := make(chan serf.Event, 256)
	c := config.serf(p.settings)
	c.EventCh = events
	if config.Dir != "" {
		if err := os.MkdirAll(config.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	var err error
	if p.previous, err = readPreviousMembers(config); err != nil {
		return nil, err
	}
	if config.WAN && c.KeyringFile != "" {
		if err := seedWANKeyring(config.Dir, c.KeyringFile); err != nil {
			return nil, err
		}
	}
	if keys := config.ManagedKeys; keys != nil {
		p.settings.Keyring, err = memberlist.NewKeyring(keys, keys[0])
	} else {
		p.settings.Keyring, err = openKeyring(c.KeyringFile, config.Key, config.Logger)
	}
	if err != nil {
		return nil, err
	}
	if p.Serf, err = serf.Create(c); err != nil {
		return nil, fmt.Errorf("start gossip on %s: %w", config.Bind, err)
	}
	if config.ManagedKeys != nil {
		hideKeyring(c)
	}
	p.group.Go(func() { p.handleEvents(events, config.OnEvent) })
	return p, nil
}

// handleEvents passes serf's events on until the pool is shut down.
func (p *Pool) handleEvents(events <-chan serf.Event, onUserEvent func(serf.UserEvent)) {
	for {
		select {
		case event := <-events:
			if change, ok := event.(serf.MemberEvent); ok {
				p.admission.observe(change)
				p.changed.Fire()
			} else if user, ok := event.(serf.UserEvent); ok && onUserEvent != nil {
				onUserEvent(user)
			}
		case <-p.ShutdownCh():
			return
		}
	}
}

// PreviousMembers returns the members of the agent's last run. Serf itself tries each of them only once.
func (p *Pool) PreviousMembers() PreviousMembers { return p.previous }

// Addr returns where other members reach this one.
func (p *Pool) Addr() string { return GossipAddress(p.LocalMember()) }

// ProbeInterval returns how often the agent probes a member.
func (p *Pool) ProbeInterval() time.Duration { return p.settings.ProbeInterval }

// Changed returns a channel that is closed at the next change of membership.
func (p *Pool) Changed() <-chan struct{} { return p.changed.Next() }

// Members returns the pool's members by name. A renamed agent's old name is left
// out: it shares the live member's node ID, and would compete with it for that ID's rows. So are excluded members.
func (p *Pool) Members() []serf.Member {
	members := slices.DeleteFunc(p.Serf.Members(), func(m serf.Member) bool { return p.admission.excludes(m.Tags["id"]) })
	live := map[string]bool{}
	for _, m := range members {
		if m.Status == serf.StatusAlive {
			live[m.Tags["id"]] = true
		}
	}
	members = slices.DeleteFunc(members, func(m serf.Member) bool { return m.Status != serf.StatusAlive && live[m.Tags["id"]] })
	slices.SortFunc(members, func(a, b serf.Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// Leave tells the pool that this agent is leaving permanently.
func (p *Pool) Leave() error {
	p.ending.Lock()
	defer p.ending.Unlock()
	announced := p.State() == serf.SerfAlive && p.hasOtherMembers()
	err := p.Serf.Leave()
	if announced { // go on answering the probes of members that have not yet learnt of the leave
		time.Sleep(min(3*p.settings.GossipInterval, 3*time.Second))
	}
	return err
}

// hasOtherMembers reports whether any other member is alive.
func (p *Pool) hasOtherMembers() bool { return p.Memberlist().NumMembers() > 1 }

// Close stops gossiping without telling the others, who will see a failure.
func (p *Pool) Close() error {
	p.ending.Lock()
	defer p.ending.Unlock()
	err := p.Shutdown()
	p.group.Wait()
	return err
}

// GossipAddress returns the host and port at which a member gossips.
func GossipAddress(m serf.Member) string {
	return net.JoinHostPort(m.Addr.String(), strconv.Itoa(int(m.Port)))
}
