package node

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A node that has allocations takes orders only from its own cluster: one whose state holds
// its ID and secret. Any other refuses to register it until an operator adopts it.

const (
	// WaitingPath lists the nodes that wait to be adopted.
	WaitingPath = "/v1/muster/nodes/waiting"
	// A node asks every few seconds. The leader forgets it after waitingFor, and holds maxWaitingBytes of descriptions.
	waitingFor      = 30 * time.Second
	maxWaitingBytes = 64 << 20
)

// A formerNode keeps the secret of a node that was purged or collected, so that it can come back by itself.
type formerNode struct {
	ID, SecretDigest string
	Index            uint64
	Pool             string
	Purged           bool // by an operator, so that it needs an introduction as a new node does
}

var (
	formerNodes      = store.NewTable("departed-nodes", func(d *formerNode) string { return d.ID }).Since(store.Level2)
	formerNodesByAge = store.NewIndex(formerNodes, func(d *formerNode) []string { return []string{fmt.Sprintf("%020d", d.Index)} })
)

func init() {
	state.Nodes.OnChangeSince(store.Level2, "30-departures", func(tx *store.Tx, before, after *state.Node) {
		if before == nil {
			formerNodes.Delete(tx, after.ID)
		} else if after == nil {
			formerNodes.Put(tx, &formerNode{ID: before.ID, SecretDigest: before.SecretDigest, Index: tx.Index, Pool: before.NodePool})
			forgetOldestFormerNode(tx)
		}
	})
}

// Purge forgets a node on an operator's order.
func Purge(tx *store.Tx, id string) {
	state.Nodes.Delete(tx, id)
	if d := formerNodes.Get(tx.Snapshot, id); d != nil {
		purged := *d
		purged.Purged = true
		formerNodes.Put(tx, &purged)
	}
}

// forgetOldestFormerNode keeps the table to maxNodes rows.
func forgetOldestFormerNode(tx *store.Tx) {
	if formerNodes.Len(tx.Snapshot) <= maxNodes {
		return
	}
	var oldest *formerNode
	for oldest = range formerNodesByAge.Scan(tx.Snapshot, "") {
		break
	}
	formerNodes.Delete(tx, oldest.ID)
}

// isOwnNode reports whether the state holds n's ID and secret, or did until n was purged or collected.
func isOwnNode(s *store.Snapshot, n *state.Node) bool {
	if stored := state.Nodes.Get(s, n.ID); stored != nil {
		return stored.SecretDigest == n.SecretDigest
	}
	d := formerNodes.Get(s, n.ID)
	return d != nil && d.SecretDigest == n.SecretDigest
}

type waitingNode struct {
	state.Node
	seenAt time.Time
}

// refuseForeignNode remembers a node of another cluster, whose description took that many bytes, and returns its refusal.
func (h *Heartbeats) refuseForeignNode(n state.Node, bytes int) error {
	if known, _ := h.waiting.Get(n.ID); time.Since(known.seenAt) > waitingFor {
		h.logger.Warn("a node with allocations is not in this cluster's state, and waits: restore a snapshot that has it, or adopt it", "id", n.ID, "name", n.Name)
	}
	h.waiting.Put(n.ID, waitingNode{n, time.Now()}, bytes)
	return wire.Errorf(http.StatusGone, "These servers are not this node's cluster: their state does not hold its ID and secret. It keeps its tasks, and takes no orders.\n"+
		"If the servers lost their data, restore a snapshot. To move the node here, which stops its tasks and keeps their data, run: muster node adopt %s", n.ID)
}

// A Waiting is a node that waits to be adopted.
type Waiting struct{ ID, Name, Datacenter string }

// Waiting returns the nodes that this server has lately turned away, by name.
func (h *Heartbeats) Waiting(s *store.Snapshot) []Waiting {
	all := []Waiting{}
	for _, id := range h.waiting.Keys() {
		if n, ok := h.waitingNode(s, id); ok {
			all = append(all, Waiting{n.ID, n.Name, n.Datacenter})
		}
	}
	slices.SortFunc(all, func(a, b Waiting) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return all
}

func (h *Heartbeats) waitingNode(s *store.Snapshot, id string) (state.Node, bool) {
	n, ok := h.waiting.Get(id)
	return n.Node, ok && time.Since(n.seenAt) <= waitingFor && state.Nodes.Get(s, id) == nil
}

func (h *Heartbeats) adoptionRoutes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + WaitingPath, Doc: "List the nodes that have another cluster's allocations, and wait", Needs: []acl.Need{acl.NomadNodeRead.Need()},
		Handle: func(r *route.Request) (any, error) {
			if !h.server.Leading() {
				return nil, wire.BadRequest("Only the leader knows the waiting nodes: leave out ?stale")
			}
			return h.Waiting(r.State), nil
		},
	}, {
		Pattern: "PUT " + WaitingPath + "/{id}/adopt", Doc: "Register such a node; it stops its tasks, and keeps their data", Needs: []acl.Need{acl.NomadNodeWrite.Need()},
		Handle: func(r *route.Request) (any, error) {
			n, ok := h.waitingNode(r.State, r.PathValue("id"))
			if !ok {
				return nil, wire.NotFound("No node with that ID waits to be adopted. Its agent must be running.")
			}
			if _, err := register.Run(r.Context(), r, n); err != nil {
				return nil, err
			}
			h.renew(n.ID)
			return Waiting{n.ID, n.Name, n.Datacenter}, nil
		},
	}}
}
