package autopilot

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	leavePath    = "/v1/muster/node/leave"
	leaveTimeout = 10 * time.Second
)

// Leave hands over leadership and has the leader take this server out of Raft.
// It reports whether there are other servers to carry on. The last voter stays
// in, so that it can start again; so does one that the quorum needs, with an error.
func (k *Keeper) Leave(ctx context.Context) (others bool, err error) {
	peers := voters(k.Server.Peers())
	if !slices.ContainsFunc(peers, func(p cluster.Peer) bool { return p.ID != k.Server.ID() }) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if k.Server.Elected() {
		if err := k.handOver(ctx, peers); err != nil { // it then removes itself, and the others hold an election
			k.Logger.Warn("could not hand over leadership", "error", err)
		}
	}
	k.repeat(ctx, retryEvery, func() bool {
		_, err = k.Link.Call(ctx, link.Call{Method: http.MethodPut, Path: leavePath}, nil)
		refusal, answered := errors.AsType[*wire.Error](err)
		return err == nil || answered && refusal.Status < http.StatusInternalServerError
	})
	return true, err
}

// letGo serves a server that asks to be removed.
func (k *Keeper) letGo(r *route.Request) (any, error) {
	for _, s := range k.roster.all() {
		if s.Name == r.AgentName() {
			return nil, k.dismiss(r.Context(), cluster.Peer{ID: s.NodeID}, "it is leaving")
		}
	}
	return nil, wire.BadRequest("Node %q is not a server", r.AgentName())
}

// handOver passes leadership to the candidate with the longest log, of those that answer.
func (k *Keeper) handOver(ctx context.Context, candidates []cluster.Peer) error {
	answers := k.poll(ctx, candidates)
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(p cluster.Peer) bool {
		_, answered := answers[p.ID]
		return !answered || p.ID == k.Server.ID()
	})
	if len(candidates) == 0 {
		return wire.Conflict("Leadership was not transferred: no other voter that could take it answers")
	}
	heir := slices.MaxFunc(candidates, func(a, b cluster.Peer) int { return cmp.Compare(answers[a.ID].LastIndex, answers[b.ID].LastIndex) })
	k.Logger.Info("handing over leadership", "id", heir.ID, "address", heir.Address)
	return k.Server.TransferLeadership(ctx, heir)
}
