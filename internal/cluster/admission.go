package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

// wanTag marks the members of the WAN pool.
const wanTag = "pool"

// An admission is the memberlist delegate that refuses agents which do not belong in the pool. Both
// sides of a join see both lists of members, so both refuse the join and can say why.
//
// It takes the place of serf's merge delegate, which cannot tell a live member of the other side from
// a failed one. So it relies on details of serf that admission_test.go checks: serf leaves memberlist's
// Merge and Alive delegates alone if it has no merge delegate itself, and it encodes tags as decodeTags expects.
type admission struct {
	datacenter string
	wan        bool
	settings   *memberlist.Config
	excluded   atomic.Pointer[map[string]bool] // node IDs; the map is replaced, never changed

	mu     sync.Mutex
	byName map[string]memberIdentity // the live members; the keys of both maps are in lower case
	byID   map[string]memberIdentity
}

// A memberIdentity is the name and node ID of the member at an address.
type memberIdentity struct{ name, id, address string }

func (c memberIdentity) String() string { return fmt.Sprintf("%.128q at %s", c.name, c.address) }

func newAdmission(config GossipConfig, settings *memberlist.Config) *admission {
	self := memberIdentity{config.NodeName, strings.ToLower(config.Tags["id"]), config.Advertise.String()}
	return &admission{
		datacenter: config.Tags["dc"], wan: config.WAN, settings: settings,
		byName: map[string]memberIdentity{strings.ToLower(self.name): self}, byID: map[string]memberIdentity{self.id: self},
	}
}

// exclude replaces the excluded node IDs, and reports whether they differ.
func (a *admission) exclude(nodeIDs []string) (changed bool) {
	set := map[string]bool{}
	for _, id := range nodeIDs {
		set[id] = true
	}
	previous := a.excluded.Swap(&set)
	return previous == nil || !maps.Equal(*previous, set)
}

func (a *admission) excludes(nodeID string) bool {
	set := a.excluded.Load()
	return set != nil && (*set)[strings.ToLower(nodeID)]
}

// observe keeps byName and byID current.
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
			c := memberIdentity{m.Name, strings.ToLower(m.Tags["id"]), GossipAddress(m)}
			a.byName[key] = c
			a.byID[c.id] = c
		}
	}
}

// NotifyMerge implements memberlist.MergeDelegate. It checks the live members that a join would bring.
func (a *admission) NotifyMerge(nodes []*memberlist.Node) error {
	for _, node := range nodes {
		// The other side may still list an excluded member. NotifyAlive keeps that one out, and the join goes on.
		if a.excludes(decodeTags(node.Meta)["id"]) {
			continue
		}
		if node.State == memberlist.StateAlive || node.State == memberlist.StateSuspect {
			if err := a.check(node, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// NotifyAlive implements memberlist.AliveDelegate. It checks a member that gossip announces. Memberlist's lock is held.
func (a *admission) NotifyAlive(node *memberlist.Node) error { return a.check(node, false) }

func (a *admission) check(node *memberlist.Node, joining bool) error {
	tags := decodeTags(node.Meta)
	c := memberIdentity{node.Name, strings.ToLower(tags["id"]), node.Address()}
	switch {
	case tags["muster"] == "" || node.Addr.To16() == nil:
		return fmt.Errorf("member %s is not a Muster agent: Muster and Consul cannot share a cluster", c)
	case a.excludes(c.id) && c.name != a.settings.Name: // memberlist must see a predecessor with this agent's name, in order to refute it
		return fmt.Errorf("member %s was evicted", c)
	case (tags[wanTag] != "") != a.wan:
		return fmt.Errorf("member %s is in the other kind of pool: retry_join takes LAN ports, and retry_join_wan WAN ports", c)
	case a.wan && (tags["role"] != "consul" || tags["dc"] == "" || !strings.HasSuffix(c.name, "."+tags["dc"])):
		return fmt.Errorf("member %s is not a server that is named for its datacenter", c)
	case !a.wan && tags["dc"] != a.datacenter:
		return fmt.Errorf("member %s is in datacenter %.64q, not %q", c, tags["dc"], a.datacenter)
	case joining && a.settings.IPAllowed(node.Addr) != nil: // outside a join, memberlist checks this itself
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

// serfTagsMarker is the first byte of a member's meta when the rest is its tags, as a MessagePack map.
const serfTagsMarker = 0xff

// decodeTags returns the tags that serf has encoded in a member's meta, or nil if meta holds anything else.
func decodeTags(meta []byte) map[string]string {
	encoded, marked := bytes.CutPrefix(meta, []byte{serfTagsMarker})
	if !marked || len(meta) > memberlist.MetaMaxSize {
		return nil
	}
	var tags map[string]string
	if err := codec.NewDecoderBytes(encoded, new(codec.MsgpackHandle)).Decode(&tags); err != nil {
		return nil
	}
	return tags
}
