package cluster

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"muster/internal/lib/wait"
)

// MaxEventSize is the most that a user event, with its name, may weigh in gossip.
const MaxEventSize = 512

// GossipConfig describes an agent's place in a gossip pool.
type GossipConfig struct {
	NodeName  string
	Bind      netip.AddrPort // port 0 picks a free one
	Advertise netip.AddrPort
	WAN       bool              // the pool is that of all datacenters' servers
	Tags      map[string]string // "muster", "dc" and "id" decide who is admitted
	Logger    hclog.Logger
	// OnEvent receives each user event. It must not block.
	OnEvent func(serf.UserEvent)

	// Dir is where the pool remembers its members, and its keys, across restarts. It may be empty.
	Dir              string
	RejoinAfterLeave bool
	// ReconnectTimeout is how long a failed member is sought before it is forgotten.
	ReconnectTimeout time.Duration
	Tuning           GossipTuning
	AllowedCIDRs     []netip.Prefix // if any, where members must be

	Key           []byte // encrypts the pool's traffic, unless Dir holds a keyring
	NoKeyringFile bool
	// AcceptPlain and SendPlain let a running pool move to encryption in steps.
	AcceptPlain, SendPlain bool
}

// GossipTuning is the gossip_lan or gossip_wan block. A zero field leaves memberlist's default.
type GossipTuning struct {
	GossipNodes    int           `key:"gossip_nodes"`
	GossipInterval time.Duration `key:"gossip_interval"`
	ProbeInterval  time.Duration `key:"probe_interval"`
	ProbeTimeout   time.Duration `key:"probe_timeout"`
	RetransmitMult int           `key:"retransmit_mult"`
	SuspicionMult  int           `key:"suspicion_mult"`
}

// A Pool is an agent's membership of a gossip pool.
type Pool struct {
	*serf.Serf
	logger     hclog.Logger
	settings   *memberlist.Config
	remembered PreviousMembers
	changed    wait.Signal
	group      sync.WaitGroup
	joining    sync.Mutex // held by the search for each join
	ending     sync.Mutex // memberlist panics if it is shut down in the middle of a leave
}

func (config GossipConfig) memberlist() *memberlist.Config {
	m, t := memberlist.DefaultLANConfig(), config.Tuning
	if config.WAN {
		m = memberlist.DefaultWANConfig()
	}
	m.BindAddr, m.BindPort = config.Bind.Addr().String(), int(config.Bind.Port())
	m.AdvertiseAddr, m.AdvertisePort = config.Advertise.Addr().String(), int(config.Advertise.Port())
	m.GossipNodes, m.GossipInterval = cmp.Or(t.GossipNodes, m.GossipNodes), cmp.Or(t.GossipInterval, m.GossipInterval)
	m.ProbeInterval, m.ProbeTimeout = cmp.Or(t.ProbeInterval, m.ProbeInterval), cmp.Or(t.ProbeTimeout, m.ProbeTimeout)
	m.RetransmitMult, m.SuspicionMult = cmp.Or(t.RetransmitMult, m.RetransmitMult), cmp.Or(t.SuspicionMult, m.SuspicionMult)
	m.GossipVerifyIncoming, m.GossipVerifyOutgoing = !config.AcceptPlain, !config.SendPlain
	m.DeadNodeReclaimTime = time.Nanosecond // a failed member's name is free at once for an agent at another address
	for _, prefix := range config.AllowedCIDRs {
		addr := prefix.Masked().Addr()
		m.CIDRsAllowed = append(m.CIDRsAllowed, net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), addr.BitLen())})
	}
	return m
}

// OpenPool starts gossiping, as a pool of one until it finds the members that it remembers.
func OpenPool(config GossipConfig) (*Pool, error) {
	network, files := "lan", poolFiles(config.WAN)
	if config.WAN {
		network, config.Tags[wanTag] = "wan", "wan"
	}
	logger := config.Logger.StandardLogger(&hclog.StandardLoggerOptions{InferLevels: true})
	p := &Pool{logger: config.Logger, settings: config.memberlist()}
	if p.settings.IPAllowed(config.Advertise.Addr().AsSlice()) != nil {
		return nil, fmt.Errorf("serf_%s_allowed_cidrs must include this agent's own address, %s", network, config.Advertise.Addr())
	}
	door := newAdmission(config, p.settings)
	p.settings.Logger, p.settings.Merge, p.settings.Alive = logger, door, door

	events := make(chan serf.Event, 256)
	c := serf.DefaultConfig()
	c.NodeName, c.Tags, c.EventCh, c.Logger, c.MemberlistConfig = config.NodeName, config.Tags, events, logger, p.settings
	c.UserEventSizeLimit = MaxEventSize
	c.EnableNameConflictResolution = false // it would shut one of the two down without a word
	c.LeavePropagateDelay = 0              // Leave waits, if there is anybody to wait for
	c.RejoinAfterLeave = config.RejoinAfterLeave
	c.ReconnectTimeout, c.ReconnectInterval = cmp.Or(config.ReconnectTimeout, c.ReconnectTimeout), 10*p.settings.ProbeInterval
	c.ReapInterval = min(c.ReapInterval, c.ReconnectTimeout)
	var err error
	if config.Dir != "" {
		c.SnapshotPath = filepath.Join(config.Dir, files+".snapshot")
		if err := os.MkdirAll(config.Dir, 0o700); err != nil {
			return nil, err
		}
		if p.remembered, err = readRemembered(config); err != nil {
			return nil, err
		}
		if !config.NoKeyringFile {
			c.KeyringFile = filepath.Join(config.Dir, files+".keyring")
		}
	}
	if _, absent := os.Stat(c.KeyringFile); config.WAN && c.KeyringFile != "" && absent != nil {
		// A server that is new to the WAN starts from the LAN's keys, which may have been rotated since `encrypt`.
		if keys, err := os.ReadFile(filepath.Join(config.Dir, "local.keyring")); err == nil {
			if err := maybe.WriteFile(c.KeyringFile, keys, 0o600); err != nil {
				return nil, err
			}
		}
	}
	if p.settings.Keyring, err = openKeyring(c.KeyringFile, config.Key, config.Logger); err != nil {
		return nil, err
	}
	if p.Serf, err = serf.Create(c); err != nil {
		return nil, fmt.Errorf("start gossip on %s: %w", config.Bind, err)
	}
	p.group.Go(func() {
		for {
			select {
			case event := <-events:
				if change, ok := event.(serf.MemberEvent); ok {
					door.observe(change)
					p.changed.Fire()
				} else if user, ok := event.(serf.UserEvent); ok && config.OnEvent != nil {
					config.OnEvent(user)
				}
			case <-p.ShutdownCh():
				return
			}
		}
	})
	return p, nil
}

// PreviousMembers returns the members of the agent's last run. Serf itself tries each of them only once.
func (p *Pool) PreviousMembers() PreviousMembers { return p.remembered }

// Addr returns where other members reach this one.
func (p *Pool) Addr() string { return GossipAddress(p.LocalMember()) }

// ProbeInterval returns how often the agent probes a member.
func (p *Pool) ProbeInterval() time.Duration { return p.settings.ProbeInterval }

// Changed returns a channel that is closed at the next change of membership.
func (p *Pool) Changed() <-chan struct{} { return p.changed.Next() }

// Members returns the pool's members by name. A renamed agent's old name is left
// out: it shares the live member's node ID, and would vie with it for that ID's rows.
func (p *Pool) Members() []serf.Member {
	members, live := p.Serf.Members(), map[string]bool{}
	for _, m := range members {
		if m.Status == serf.StatusAlive {
			live[m.Tags["id"]] = true
		}
	}
	members = slices.DeleteFunc(members, func(m serf.Member) bool { return m.Status != serf.StatusAlive && live[m.Tags["id"]] })
	slices.SortFunc(members, func(a, b serf.Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// Leave tells the pool that this agent is going for good.
func (p *Pool) Leave() error {
	p.ending.Lock()
	defer p.ending.Unlock()
	heard := p.State() == serf.SerfAlive && p.accompanied()
	err := p.Serf.Leave()
	if heard { // go on answering the probes of members that the news has yet to reach
		time.Sleep(min(3*p.settings.GossipInterval, 3*time.Second))
	}
	return err
}

// accompanied reports whether any other member is alive.
func (p *Pool) accompanied() bool { return p.Memberlist().NumMembers() > 1 }

// Close stops gossiping without telling the others, who will see a failure.
func (p *Pool) Close() error {
	p.ending.Lock()
	defer p.ending.Unlock()
	err := p.Shutdown()
	p.group.Wait()
	return err
}
