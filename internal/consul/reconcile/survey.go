package reconcile

import (
	"errors"
	"strings"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/consul/catalog"
	"muster/internal/ops/member"
	"muster/internal/store"
)

// forgetAfter is when a node that the leader's gossip does not know is removed. It has counted as failed since member.Grace.
const forgetAfter = time.Hour

// A survey compares gossip with the catalog, for one term of leadership.
type survey struct {
	self, datacenter string
	// doubted are the failures that the leader brought into office if it saw most
	// members as failed. It is then likelier to have been cut off itself.
	doubted    map[string]bool
	doubtUntil time.Time
	nodes      map[identity]trace // the catalog's, at the last look
}

// An identity is a node's name and ID in lower case, as the catalog compares them.
type identity struct{ name, id string }

func identify(name, id string) identity { return identity{strings.ToLower(name), strings.ToLower(id)} }

type trace struct {
	seen         bool      // in gossip, during this term
	unknownSince time.Time // otherwise
}

// A plan is the writes that make the catalog say what gossip says.
type plan struct {
	record []sighting
	lose   []loss
	unfit  map[string]error // by member name
}

var (
	errClaimed  = errors.New("another live member has its node ID or, in another letter case, its name")
	errExternal = errors.New("its name is that of a node that was registered through the catalog: rename the agent, or deregister that node")
)

func newSurvey(self, datacenter string, members []serf.Member, now time.Time) *survey {
	sv := &survey{self: self, datacenter: datacenter, doubted: map[string]bool{}}
	alive := 0
	for _, m := range members {
		if m.Status == serf.StatusFailed {
			sv.doubted[m.Name] = true
		} else if m.Status != serf.StatusLeft {
			alive++
		}
	}
	if len(sv.doubted) > alive {
		sv.doubtUntil = now.Add(member.Grace)
	}
	return sv
}

func (sv *survey) plan(members []serf.Member, state *store.Snapshot, now time.Time) plan {
	statuses := make(map[identity]serf.MemberStatus, len(members))
	var live [3][]serf.Member // in order of their claim to a name and ID
	for _, m := range members {
		profile := member.ProfileOf(m)
		if profile.Datacenter != sv.datacenter {
			continue
		}
		who := identify(m.Name, profile.NodeID)
		if m.Name == sv.self {
			m.Status = serf.StatusAlive // a last server that leaves keeps its node
		}
		if known, ok := statuses[who]; !ok || member.Liveliness(m.Status) > member.Liveliness(known) {
			statuses[who] = m.Status
		}
		if m.Status == serf.StatusFailed || m.Status == serf.StatusLeft {
			continue
		}
		delete(sv.doubted, m.Name)
		claim := 2
		if stored := catalog.GetNode(state, m.Name); m.Name == sv.self {
			claim = 0
		} else if stored != nil && stored.Node == m.Name && strings.EqualFold(stored.ID, who.id) {
			claim = 1
		}
		live[claim] = append(live[claim], m)
	}
	p := plan{unfit: map[string]error{}}
	names, ids := map[string]bool{}, map[string]bool{}
	for _, rank := range live {
		for _, m := range rank {
			s, err := sight(m)
			who := identify(m.Name, s.Node.ID)
			if names[who.name] || who.id != "" && ids[who.id] {
				err = errClaimed
			} else if m.Name != sv.self && s.usurps(state) {
				err = errExternal
			}
			if err != nil {
				p.unfit[m.Name] = err
				continue
			}
			if names[who.name], ids[who.id] = true, true; !s.recorded(state) {
				p.record = append(p.record, s)
			}
		}
	}
	p.lose = sv.losses(statuses, names, state, now)
	return p
}

// losses goes by the catalog's nodes, so gossip's entry for a failed or departed
// member touches only the node that has both its name and its ID.
func (sv *survey) losses(statuses map[identity]serf.MemberStatus, claimed map[string]bool, state *store.Snapshot, now time.Time) (losses []loss) {
	nodes := make(map[identity]trace, len(statuses))
	for node := range catalog.Nodes.Scan(state, "") {
		health := catalog.GetCheck(state, node.Node, catalog.SerfCheckID)
		if health == nil { // registered by hand, and not ours to remove
			continue
		}
		who := identify(node.Node, node.ID)
		status, inGossip := statuses[who]
		t := sv.nodes[who]
		if t.seen = t.seen || inGossip; t.unknownSince.IsZero() {
			t.unknownSince = now
		}
		nodes[who] = t
		gone, failed := status == serf.StatusLeft, status == serf.StatusFailed && (!sv.doubted[node.Node] || now.After(sv.doubtUntil))
		if unknownFor := now.Sub(t.unknownSince); !inGossip {
			gone, failed = t.seen || unknownFor >= forgetAfter, unknownFor >= member.Grace // one that was seen has been reaped or pruned
		}
		if !claimed[who.name] && (gone || failed && health.Status != catalog.Critical) {
			losses = append(losses, loss{node.Node, node.ID, gone})
		}
	}
	for who := range statuses { // those about to be recorded
		nodes[who] = trace{seen: true}
	}
	sv.nodes = nodes
	return losses
}
