package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/ops/member"
	"muster/internal/store"
)

const (
	// keyedLevel is the first level whose agents prove the gossip key on the cluster port.
	keyedLevel = store.Level2
	// awaitPreviousFor is how long after its start a server waits for the members of its last run to appear in gossip.
	awaitPreviousFor = 15 * time.Minute
	reviewEvery      = 500 * time.Millisecond
)

// PlainText decides who may use the cluster port without TLS, in a cluster that has a gossip key. It implements cluster.PlainText.
//
// A server takes plain text only while it knows an agent that cannot use TLS. Once it has
// caught up and knows no such agent, it stops permanently, and tells the other servers in gossip.
type PlainText struct {
	Server *cluster.Server // nil on a client agent
	LAN    *cluster.Pool
	WAN    *cluster.Pool // nil if the agent does not gossip there
	// Optional is set while gossip itself takes plain text, so that some agents may have no key.
	Optional bool
	// Federates is set if the configuration says that there is another datacenter.
	Federates bool
	// WANTimeout is how long gossip tries to reconnect to a failed server of another datacenter.
	WANTimeout time.Duration
	File       string // exists once plain text has ended; empty without a data directory
	// CatalogAgents names the catalog's nodes that were registered from gossip. SchedulerNodes lists the nodes that run tasks.
	CatalogAgents  func(*store.Snapshot) []string
	SchedulerNodes func(*store.Snapshot) []Agent
	Logger         hclog.Logger

	began     time.Time
	ended     atomic.Bool
	oldAgents atomic.Pointer[[]Agent]
	// oldServer is set while one of the old agents is, or may be, a server of this datacenter.
	oldServer atomic.Bool
}

// Start makes the first decision. Call it before the port admits any caller.
func (p *PlainText) Start() {
	p.began = time.Now()
	if _, err := os.Stat(p.File); err == nil {
		p.ended.Store(true)
	}
	if p.Server != nil {
		p.review()
	}
}

// Run keeps a server's decision current until plain text has ended, or ctx has.
func (p *PlainText) Run(ctx context.Context) {
	for !p.ended.Load() {
		select {
		case <-p.LAN.Changed():
		case <-time.After(reviewEvery):
		case <-ctx.Done():
			return
		}
		p.review()
	}
	tags := maps.Clone(p.LAN.LocalMember().Tags)
	tags[member.PlainTextTag] = "ended"
	if err := p.LAN.SetTags(tags); err != nil && ctx.Err() == nil {
		p.Logger.Warn("could not tell the other servers that plain text has ended", "error", err)
	}
}

func (p *PlainText) review() {
	if p.ended.Load() {
		return
	}
	// informed is computed before the state is read, so that the state is at least as current as informed says.
	informed := p.Server.Serves(cluster.Stale) && p.Server.Level() >= keyedLevel && p.joinedWAN() && !p.awaitsRemoteDC()
	oldAgents := p.findOldAgents()
	p.oldAgents.Store(&oldAgents)
	p.oldServer.Store(slices.ContainsFunc(oldAgents, p.mayBeServer()))
	endedElsewhere := slices.ContainsFunc(p.LAN.Members(), func(m serf.Member) bool { return member.ProfileOf(m).PlainTextEnded })
	if !p.Optional && (endedElsewhere || informed && oldAgents == nil) {
		p.end()
	}
}

func (p *PlainText) end() {
	p.ended.Store(true)
	p.Logger.Info("every known agent can use TLS, so the cluster port takes no more plain text")
	if p.File == "" {
		return
	}
	if err := maybe.WriteFile(p.File, nil, 0o600); err != nil {
		p.Logger.Warn("could not record that plain text has ended; the next start decides again", "error", err)
	}
}

// joinedWAN reports whether this server has joined its datacenter's live servers on the WAN, and so knows the members that they know there.
func (p *PlainText) joinedWAN() bool {
	if p.WAN == nil {
		return true
	}
	met := map[string]bool{}
	for _, m := range p.WAN.Members() {
		met[member.ProfileOf(m).NodeID] = true
	}
	return !slices.ContainsFunc(p.LAN.Members(), func(m serf.Member) bool {
		profile := member.ProfileOf(m)
		return m.Status == serf.StatusAlive && profile.WAN != "" && !met[profile.NodeID]
	})
}

// awaitsRemoteDC reports whether a datacenter may be down, and come back with servers that need plain
// text. Gossip forgets such servers at a restart. Plain text is not accepted for them until they appear again.
func (p *PlainText) awaitsRemoteDC() bool {
	if p.WAN == nil || time.Since(p.began) > p.WANTimeout {
		return false
	}
	own := member.ProfileOf(p.WAN.LocalMember()).Datacenter
	met := map[string]bool{own: true}
	for _, m := range p.WAN.Members() {
		met[member.ProfileOf(m).Datacenter] = true
	}
	return p.Federates && len(met) == 1 || slices.ContainsFunc(p.WAN.PreviousMembers().Gone, func(name string) bool {
		return !met[name[strings.LastIndexByte(name, '.')+1:]]
	})
}

// mayBeServer returns a test that rules out the agents which gossip knows as client agents, or as servers of other datacenters.
func (p *PlainText) mayBeServer() func(Agent) bool {
	others := map[string]bool{}
	for _, pool := range p.pools() {
		for _, m := range pool.Members() {
			others[m.Name] = pool == p.WAN || !member.ProfileOf(m).Server
		}
	}
	return func(a Agent) bool { return !others[a.Name] }
}

// findOldAgents returns the agents that need plain text, and the agents that may need it.
func (p *PlainText) findOldAgents() []Agent {
	byName := map[string]Agent{}
	for _, pool := range p.pools() {
		for _, a := range p.oldMembers(pool) {
			byName[a.Name] = a
		}
	}
	// Gossip forgets a failed member when the servers restart, and the catalog does not.
	state := p.Server.Store().Snapshot()
	gossiped := map[string]bool{}
	for _, m := range p.LAN.Members() {
		gossiped[strings.ToLower(m.Name)] = true
	}
	for _, name := range p.CatalogAgents(state) {
		if !gossiped[strings.ToLower(name)] {
			byName[name] = Agent{Name: name, Down: true}
		}
	}
	for _, n := range p.SchedulerNodes(state) {
		if n.Level < keyedLevel {
			byName[n.Name] = Agent{Name: n.Name, Down: n.Down}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Agent) int { return strings.Compare(a.Name, b.Name) })
}

func (p *PlainText) pools() []*cluster.Pool {
	if p.WAN == nil {
		return []*cluster.Pool{p.LAN}
	}
	return []*cluster.Pool{p.LAN, p.WAN}
}

// oldMembers returns a pool's members that need plain text. A member of the last run counts, under its address, until it appears again.
func (p *PlainText) oldMembers(pool *cluster.Pool) (old []Agent) {
	met := map[string]bool{}
	own := member.ProfileOf(pool.LocalMember()).Datacenter
	for _, m := range pool.Members() {
		met[cluster.GossipAddress(m)] = true
		profile := member.ProfileOf(m)
		if profile.Level < keyedLevel && m.Status != serf.StatusLeft && (pool == p.LAN || profile.Datacenter != own) {
			old = append(old, Agent{Name: m.Name, Down: isDown(m)})
		}
	}
	for _, address := range pool.PreviousMembers().Alive {
		if !met[address] && time.Since(p.began) < awaitPreviousFor {
			old = append(old, Agent{Name: address, Down: true})
		}
	}
	return old
}

// OldAgents returns the agents that keep a server accepting plain text. A nil PlainText has none.
func (p *PlainText) OldAgents() []Agent {
	if p == nil || p.Server == nil || p.ended.Load() {
		return nil
	}
	return *p.oldAgents.Load()
}

// ServersProveKeys reports whether every server of this datacenter proves the gossip key to its callers.
func (p *PlainText) ServersProveKeys() bool { return !p.Optional && p.Server.Level() >= keyedLevel }

// MayDial implements cluster.PlainText.
func (p *PlainText) MayDial(address string) bool {
	if p.Optional || p.ended.Load() {
		return p.Optional
	}
	isThatOldServer := func(m serf.Member) bool {
		profile := member.ProfileOf(m)
		return profile.Server && profile.Level < keyedLevel && member.ClusterAddress(m) == address
	}
	return slices.ContainsFunc(p.pools(), func(pool *cluster.Pool) bool { return slices.ContainsFunc(pool.Members(), isThatOldServer) })
}

var (
	errEnded      = fmt.Errorf("%w: upgrade the agent that sent this request", cluster.ErrPlainTextEnded)
	errNoOldAgent = errors.New("this server has a gossip key, and knows no agent that needs plain text")
	errRaftKey    = errors.New("the caller has not proved the gossip key")
)

// CheckAPI implements cluster.PlainText.
func (p *PlainText) CheckAPI() error {
	switch {
	case p.Optional:
		return nil
	case p.ended.Load():
		return errEnded
	case p.OldAgents() == nil:
		return errNoOldAgent
	}
	return nil
}

// CheckRaft implements cluster.PlainText. Raft does not wait for the last old client agent, only for the last old server.
func (p *PlainText) CheckRaft() error {
	if p.Optional || !p.ended.Load() && p.oldServer.Load() && p.Server.Level() < keyedLevel {
		return nil
	}
	return errRaftKey
}
