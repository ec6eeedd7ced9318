package cluster

import (
	"cmp"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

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
	// ReconnectTimeout is how long the pool tries to reconnect to a failed member before it forgets the member.
	ReconnectTimeout time.Duration
	Tuning           GossipTuning
	AllowedCIDRs     []netip.Prefix // if any, where members must be

	Key           []byte // encrypts the pool's traffic, unless Dir holds a keyring
	NoKeyringFile bool
	// ManagedKeys, if set, take the place of Key and of the keyring in Dir. Only Pool.SetKeys changes them.
	ManagedKeys [][]byte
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

func (config GossipConfig) memberlist() *memberlist.Config {
	m := memberlist.DefaultLANConfig()
	t := config.Tuning
	if config.WAN {
		m = memberlist.DefaultWANConfig()
	}
	m.Logger = config.Logger.StandardLogger(&hclog.StandardLoggerOptions{InferLevels: true})
	m.BindAddr = config.Bind.Addr().String()
	m.BindPort = int(config.Bind.Port())
	m.AdvertiseAddr = config.Advertise.Addr().String()
	m.AdvertisePort = int(config.Advertise.Port())
	m.GossipNodes = cmp.Or(t.GossipNodes, m.GossipNodes)
	m.GossipInterval = cmp.Or(t.GossipInterval, m.GossipInterval)
	m.ProbeInterval = cmp.Or(t.ProbeInterval, m.ProbeInterval)
	m.ProbeTimeout = cmp.Or(t.ProbeTimeout, m.ProbeTimeout)
	m.RetransmitMult = cmp.Or(t.RetransmitMult, m.RetransmitMult)
	m.SuspicionMult = cmp.Or(t.SuspicionMult, m.SuspicionMult)
	m.GossipVerifyIncoming = !config.AcceptPlain
	m.GossipVerifyOutgoing = !config.SendPlain
	m.DeadNodeReclaimTime = time.Nanosecond // a failed member's name is free at once for an agent at another address
	for _, prefix := range config.AllowedCIDRs {
		addr := prefix.Masked().Addr()
		m.CIDRsAllowed = append(m.CIDRsAllowed, net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), addr.BitLen())})
	}
	return m
}

func (config GossipConfig) serf(m *memberlist.Config) *serf.Config {
	c := serf.DefaultConfig()
	c.NodeName = config.NodeName
	c.Tags = config.Tags
	c.Logger = m.Logger
	c.MemberlistConfig = m
	c.UserEventSizeLimit = MaxEventSize
	c.EnableNameConflictResolution = false // it would silently shut down one of two members with the same name
	c.LeavePropagateDelay = 0              // Pool.Leave waits itself, and only if there are other members
	c.RejoinAfterLeave = config.RejoinAfterLeave
	c.ReconnectTimeout = cmp.Or(config.ReconnectTimeout, c.ReconnectTimeout)
	c.ReconnectInterval = 10 * m.ProbeInterval
	c.ReapInterval = min(c.ReapInterval, c.ReconnectTimeout)
	if config.Dir != "" {
		c.SnapshotPath = filepath.Join(config.Dir, poolFileName(config.WAN)+".snapshot")
		if !config.NoKeyringFile && config.ManagedKeys == nil {
			c.KeyringFile = filepath.Join(config.Dir, poolFileName(config.WAN)+".keyring")
		}
	}
	return c
}
