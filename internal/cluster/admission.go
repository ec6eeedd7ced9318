package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

// wanTag marks the members of the WAN pool.
const wanTag = "pool"

// An admission keeps out of the pool the agents that do not belong in it. Both
// sides of a join see both lists of members, so both refuse it and can say why.
//
// It stands in for serf's own merge delegate, which cannot tell a live member
// of the other side from a failed one.
type admission struct {
	datacenter string
	wan        bool
	settings   *memberlist.Config

	mu     sync.Mutex
	byName map[string]holding // of live members; both keys are in lower case
	byID   map[string]holding
}

// A holding is the name and node ID that the member at an address has taken.
type holding struct{ name, id, address string }

func (c holding) String() string { return fmt.Sprintf("%.128q at %s", c.name, c.address) }

func newAdmission(config GossipConfig, settings *memberlist.Config) *admission {
	self := holding{config.NodeName, strings.ToLower(config.Tags["id"]), config.Advertise.String()}
	return &admission{
		datacenter: config.Tags["dc"], wan: config.WAN, settings: settings,
		byName: map[string]holding{strings.ToLower(self.name): self}, byID: map[string]holding{self.id: self},
	}
}

// GossipAddress returns the host and port at which a member gossips.
func GossipAddress(m serf.Member) string {
	return net.JoinHostPort(m.Addr.String(), strconv.Itoa(int(m.Port)))
}

func (a *admission) observe(event serf.MemberEvent) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range event.Members {
		key := strings.ToLower(m.Name)
		if old := a.byName[key]; old.name == m.Name {
			delete(a.byName, key)
			if a.byID[old.id] == old {
				delete(a.byID, old.id)
			}
		}
		if event.Type == serf.EventMemberJoin || event.Type == serf.EventMemberUpdate && m.Status == serf.StatusAlive {
			c := holding{m.Name, strings.ToLower(m.Tags["id"]), GossipAddress(m)}
			a.byName[key], a.byID[c.id] = c, c
		}
	}
}

// NotifyMerge judges the members that a join would bring.
func (a *admission) NotifyMerge(nodes []*memberlist.Node) error {
	for _, node := range nodes {
		if node.State == memberlist.StateAlive || node.State == memberlist.StateSuspect {
			if err := a.judge(node, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// NotifyAlive judges a member that gossip tells of. Memberlist's lock is held.
func (a *admission) NotifyAlive(node *memberlist.Node) error { return a.judge(node, false) }

func (a *admission) judge(node *memberlist.Node, joining bool) error {
	tags := decodeTags(node.Meta)
	c := holding{node.Name, strings.ToLower(tags["id"]), node.Address()}
	switch {
	case tags["muster"] == "" || node.Addr.To16() == nil:
		return fmt.Errorf("member %s is not a Muster agent: Muster and Consul cannot share a cluster", c)
	case (tags[wanTag] != "") != a.wan:
		return fmt.Errorf("member %s is in the other kind of pool: retry_join takes LAN ports, and retry_join_wan WAN ports", c)
	case a.wan && (tags["role"] != "consul" || tags["dc"] == "" || !strings.HasSuffix(c.name, "."+tags["dc"])):
		return fmt.Errorf("member %s is not a server that is named for its datacenter", c)
	case !a.wan && tags["dc"] != a.datacenter:
		return fmt.Errorf("member %s is in datacenter %.64q, not %q", c, tags["dc"], a.datacenter)
	case joining && a.settings.IPAllowed(node.Addr) != nil: // memberlist checks the rest
		return fmt.Errorf("member %s is outside serf_%s_allowed_cidrs", c, cmp.Or(tags[wanTag], "lan"))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// The same name at the same address is a restart. Outside a join, a move is
	// left to memberlist, which learns sooner that the old address has failed.
	holder, held := a.byName[strings.ToLower(c.name)]
	if held && (holder.name != c.name || joining && holder.address != c.address) {
		return fmt.Errorf("members %s and %s have the same node name: give one another node_name, or wait until gossip finds that the older has failed", c, holder)
	}
	if holder, held := a.byID[c.id]; held && holder.name != c.name {
		return fmt.Errorf("members %s and %s have the same node ID: was a data_dir copied? Give one another node_id", c, holder)
	}
	return nil
}

// decodeTags reads serf's encoding: a marker and a MessagePack map. Anything else has no tags.
func decodeTags(meta []byte) (tags map[string]string) {
	encoded, marked := bytes.CutPrefix(meta, []byte{0xff})
	if !marked || len(meta) > memberlist.MetaMaxSize || codec.NewDecoderBytes(encoded, new(codec.MsgpackHandle)).Decode(&tags) != nil {
		return nil
	}
	return tags
}
