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

// forgetAfter is how long a node that the leader's gossip does not know stays in the catalog. It counts as failed after member.Grace.
const forgetAfter = time.Hour

// A planner compares gossip with the catalog, for one term of leadership.
type planner struct {
	self, datacenter string
	// If most members were failed when this server became leader, it is likelier that the server itself was
	// cut off. suspectFailures holds the members that were failed then, which do not count as failed before suspectUntil.
	suspectFailures map[string]bool
	suspectUntil    time.Time
	nodes           map[nodeKey]nodeHistory // the catalog's nodes, as of the last plan
}

// A nodeKey is a node's name and ID in lower case, as the catalog compares them.
type nodeKey struct{ name, id string }

func newNodeKey(name, id string) nodeKey { return nodeKey{strings.ToLower(name), strings.ToLower(id)} }

type nodeHistory struct {
	seen         bool      // in gossip, during this term
	unknownSince time.Time // otherwise
}

// A plan is the writes that make the catalog say what gossip says.
type plan struct {
	record   []liveMember
	lose     []lostMember
	rejected map[string]error // by member name
}

var (
	errClaimed  = errors.New("another live member has its node ID or, in another letter case, its name")
	errExternal = errors.New("its name is that of a node that was registered through the catalog: rename the agent, or deregister that node")
)

func newPlanner(self, datacenter string, members []serf.Member, now time.Time) *planner {
	pl := &planner{self: self, datacenter: datacenter, suspectFailures: map[string]bool{}}
	alive := 0
	for _, m := range members {
		if m.Status == serf.StatusFailed {
			pl.suspectFailures[m.Name] = true
		} else if m.Status != serf.StatusLeft {
			alive++
		}
	}
	if len(pl.suspectFailures) > alive {
		pl.suspectUntil = now.Add(member.Grace)
	}
	return pl
}

func (pl *planner) plan(members []serf.Member, state *store.Snapshot, now time.Time) plan {
	statuses := make(map[nodeKey]serf.MemberStatus, len(members))
	var byClaim [3][]serf.Member // the live members, by their claim to a name and ID: the leader, members that the catalog has, and the rest
	for _, m := range members {
		profile := member.ProfileOf(m)
		if profile.Datacenter != pl.datacenter {
			continue
		}
		key := newNodeKey(m.Name, profile.NodeID)
		if m.Name == pl.self {
			m.Status = serf.StatusAlive // a last server that leaves keeps its node
		}
		if known, ok := statuses[key]; !ok || member.StatusRank(m.Status) > member.StatusRank(known) {
			statuses[key] = m.Status
		}
		if m.Status == serf.StatusFailed || m.Status == serf.StatusLeft {
			continue
		}
		delete(pl.suspectFailures, m.Name)
		claim := 2
		if stored := catalog.GetNode(state, m.Name); m.Name == pl.self {
			claim = 0
		} else if stored != nil && stored.Node == m.Name && strings.EqualFold(stored.ID, key.id) {
			claim = 1
		}
		byClaim[claim] = append(byClaim[claim], m)
	}
	p := plan{rejected: map[string]error{}}
	names := map[string]bool{}
	ids := map[string]bool{}
	for _, rank := range byClaim {
		for _, m := range rank {
			live, err := newLiveMember(m)
			key := newNodeKey(m.Name, live.Node.ID)
			if names[key.name] || key.id != "" && ids[key.id] {
				err = errClaimed
			} else if m.Name != pl.self && live.nameIsExternal(state) {
				err = errExternal
			}
			if err != nil {
				p.rejected[m.Name] = err
				continue
			}
			names[key.name] = true
			ids[key.id] = true
			if !live.recorded(state) {
				p.record = append(p.record, live)
			}
		}
	}
	p.lose = pl.lostMembers(statuses, names, state, now)
	return p
}

// lostMembers returns the catalog's nodes whose agents have failed or gone. It goes through the catalog, not gossip,
// so a failed or departed member affects only the node that has both its name and its ID.
func (pl *planner) lostMembers(statuses map[nodeKey]serf.MemberStatus, claimed map[string]bool, state *store.Snapshot, now time.Time) (lost []lostMember) {
	nodes := make(map[nodeKey]nodeHistory, len(statuses))
	for node := range catalog.Nodes.Scan(state, "") {
		health := catalog.GetCheck(state, node.Node, catalog.SerfCheckID)
		if health == nil { // registered by hand, and not ours to remove
			continue
		}
		key := newNodeKey(node.Node, node.ID)
		status, inGossip := statuses[key]
		t := pl.nodes[key]
		t.seen = t.seen || inGossip
		if t.unknownSince.IsZero() {
			t.unknownSince = now
		}
		nodes[key] = t
		gone := status == serf.StatusLeft
		failed := status == serf.StatusFailed && (!pl.suspectFailures[node.Node] || now.After(pl.suspectUntil))
		if !inGossip {
			unknownFor := now.Sub(t.unknownSince)
			gone = t.seen || unknownFor >= forgetAfter // a member that was seen earlier has been reaped or pruned
			failed = unknownFor >= member.Grace
		}
		if !claimed[key.name] && (gone || failed && health.Status != catalog.Critical) {
			lost = append(lost, lostMember{node.Node, node.ID, gone})
		}
	}
	for key := range statuses { // this includes members that are about to be recorded
		nodes[key] = nodeHistory{seen: true}
	}
	pl.nodes = nodes
	return lost
}
