package node

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A node that has allocations takes assignments only from its own cluster: one whose state holds
// its ID and secret. Any other cluster refuses to register it until an operator adopts it.

const (
	// WaitingPath lists the nodes that wait to be adopted.
	WaitingPath = "/v1/muster/nodes/waiting"
	// A refused node tries to register again every few seconds. The leader forgets it after waitingFor, and holds maxWaitingBytes of descriptions.
	waitingFor      = 30 * time.Second
	maxWaitingBytes = 64 << 20
)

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

// Waiting returns the nodes that this server has lately refused as another cluster's, by name.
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
