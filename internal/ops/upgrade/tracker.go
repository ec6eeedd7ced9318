package upgrade

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/ops/member"
	"muster/internal/store"
)

// A Tracker is one server's knowledge of the other agents' levels, from gossip and from the scheduler's nodes.
type Tracker struct {
	Server              *cluster.Server
	LAN                 *cluster.Pool
	WAN                 *cluster.Pool // nil if the server does not gossip there
	Datacenter, Primary string
	// SchedulerNodes lists the nodes that run tasks, as agents with the Role Client.
	SchedulerNodes func(*store.Snapshot) []Agent
	Logger         hclog.Logger
}

// Status returns the agents in order of datacenter and name.
func (t *Tracker) Status() Status {
	state := t.Server.Store().Snapshot()
	agents := slices.Concat(t.local(state), t.remote())
	slices.SortStableFunc(agents, func(a, b Agent) int {
		return cmp.Or(cmp.Compare(a.Datacenter, b.Datacenter), cmp.Compare(a.Name, b.Name))
	})
	return Status{state.Level, agents}
}

// CheckFeatures is for cluster.Server.SetFeatureCheck.
func (t *Tracker) CheckFeatures(features []store.Feature) error {
	level := t.Server.Level()
	inDoubt := func(f store.Feature) bool { return f.Level > level || f.Readers != 0 }
	if !slices.ContainsFunc(features, inDoubt) {
		return nil
	}
	return t.Status().Check(features)
}

// local returns this datacenter's agents.
func (t *Tracker) local(state *store.Snapshot) (agents []Agent) {
	unseen := map[string]cluster.Peer{}
	for _, peer := range t.Server.Peers() {
		unseen[peer.ID] = peer
	}
	gossiped := map[string]store.Level{}
	for _, m := range t.LAN.Members() {
		profile := member.ProfileOf(m)
		a := Agent{Name: m.Name, Role: Client, Version: profile.Version, Level: profile.Level, Down: isDown(m)}
		if _, isPeer := unseen[profile.NodeID]; isPeer {
			a.Role = Peer
			delete(unseen, profile.NodeID)
		} else if m.Status == serf.StatusLeft {
			continue
		} else if profile.Server {
			a.Role = NonPeer
		}
		agents = append(agents, a)
		gossiped[m.Name] = profile.Level
	}
	for _, peer := range unseen {
		agents = append(agents, Agent{Name: peer.Address, Role: Peer, Level: state.Level, Down: true})
	}
	for _, n := range t.SchedulerNodes(state) {
		if gossiped[n.Name] != n.Level { // otherwise gossip has listed the same agent already
			agents = append(agents, n)
		}
	}
	return agents
}

func isDown(m serf.Member) bool { return m.Status == serf.StatusFailed || m.Status == serf.StatusLeft }

// remote returns, in the primary datacenter, the others' servers and the oldest client agent of each.
func (t *Tracker) remote() (agents []Agent) {
	if t.WAN == nil || t.Datacenter != t.Primary {
		return nil
	}
	for _, m := range t.WAN.Members() {
		profile := member.ProfileOf(m)
		if profile.Datacenter == t.Datacenter || m.Status == serf.StatusLeft {
			continue
		}
		name := strings.TrimSuffix(m.Name, "."+profile.Datacenter)
		agents = append(agents, Agent{name, Secondary, profile.Datacenter, profile.Version, profile.Level, isDown(m)})
		client := Agent{Name: m.Tags[oldestClientTag], Role: Client, Datacenter: profile.Datacenter, Level: store.ParseLevel(m.Tags[clientLevelTag])}
		if client.Name != "" && !slices.Contains(agents, client) {
			agents = append(agents, client)
		}
	}
	return agents
}

// A secondary's servers have these tags on the WAN while one of their client agents is older than they are.
const (
	oldestClientTag = "oldest_client"
	clientLevelTag  = "client_level"
)

const advertiseEvery = time.Second

// Advertise tells the primary datacenter of a secondary's oldest client agent, until ctx ends.
func (t *Tracker) Advertise(ctx context.Context) {
	if t.WAN == nil || t.Datacenter == t.Primary {
		return
	}
	ticker := time.NewTicker(advertiseEvery)
	defer ticker.Stop()
	for {
		t.setTags(t.oldestClientTags())
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) oldestClientTags() map[string]string {
	const maxName = 64 // a member's tags may take 512 bytes in all
	old := t.Status().Below(store.MaxLevel, Client)
	if old == nil {
		return map[string]string{oldestClientTag: "", clientLevelTag: ""}
	}
	oldest := slices.MinFunc(old, func(a, b Agent) int { return cmp.Compare(a.Level, b.Level) })
	name := strings.ToValidUTF8(oldest.Name[:min(len(oldest.Name), maxName)], "")
	return map[string]string{oldestClientTag: name, clientLevelTag: oldest.Level.String()}
}

// setTags gives this server those tags on the WAN, and removes the ones that are empty.
func (t *Tracker) setTags(changes map[string]string) {
	current := t.WAN.LocalMember().Tags
	tags := maps.Clone(current)
	for name, value := range changes {
		tags[name] = value
		if value == "" {
			delete(tags, name)
		}
	}
	if maps.Equal(tags, current) || t.WAN.State() != serf.SerfAlive {
		return
	}
	if err := t.WAN.SetTags(tags); err != nil {
		t.Logger.Warn("could not tell the primary datacenter of the oldest client agent", "error", err)
	}
}
