package autopilot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"muster/internal/cluster"
)

// Found carries out bootstrap_expect. It returns once this server is part of a cluster, or ctx ends.
//
// One server alone writes the first configuration: the one with the lowest ID,
// once every live server has told it that it has no Raft state, sees the same
// servers, and is not founding a cluster itself. Two founders would have to
// share a server, which would have told the later one about the earlier.
func (k *Keeper) Found(ctx context.Context) {
	if k.Expect < 2 {
		return
	}
	said := reminder{}
	k.repeat(ctx, retryEvery, func() bool {
		if len(k.Server.Peers()) > 0 {
			return true
		}
		err := k.tryToFound(ctx)
		if err != nil && ctx.Err() == nil && said.due(err.Error()) {
			k.Logger.Info("waiting to form a cluster", "bootstrap_expect", k.Expect, "reason", err)
		}
		return err == nil
	})
}

func (k *Keeper) tryToFound(ctx context.Context) error {
	if first, _ := founders(k.roster.alive(), k.Expect); len(first) > 0 && first[0].ID == k.Server.ID() {
		k.founding.Store(true)
		defer k.founding.Store(false)
	}
	alive := k.roster.alive() // read again, to include whoever asked before the flag was up
	voters, unready := founders(alive, k.Expect)
	for _, s := range alive {
		if s.NodeID == k.Server.ID() {
			continue
		}
		switch answer, err := k.ask(ctx, s.NodeID, s.Address); {
		case err != nil:
			unready = cmp.Or(unready, fmt.Errorf("server %q does not answer: %w", s.Name, err))
		case answer.hasState():
			return fmt.Errorf("server %q is already part of a cluster, whose leader will add this one", s.Name)
		case unready != nil:
		case answer.Founding:
			unready = fmt.Errorf("server %q is forming it", s.Name)
		case !slices.Equal(answer.Sees, ids(alive)):
			unready = fmt.Errorf("server %q does not yet see the same servers", s.Name)
		}
	}
	if unready != nil {
		return unready
	}
	if voters[0].ID != k.Server.ID() || !k.founding.Load() {
		return fmt.Errorf("server %q is to form it", k.roster.find(voters[0].ID).Name)
	}
	k.Logger.Info("found the expected servers; forming a cluster", "servers", len(voters))
	return k.Server.Bootstrap(voters)
}

// founders returns the voters of a new cluster in order of ID, or why there can be none yet.
func founders(alive []server, expect int) ([]cluster.Peer, error) {
	var voters []cluster.Peer
	var names []string
	for i, s := range alive {
		switch {
		case i > 0 && alive[i-1].NodeID == s.NodeID:
			return nil, fmt.Errorf("servers %q and %q have the same node ID", alive[i-1].Name, s.Name)
		case s.Expect == expect:
			voters, names = append(voters, cluster.Peer{ID: s.NodeID, Address: s.Address, Voter: true}), append(names, s.Name)
		case s.Expect != 0:
			return nil, fmt.Errorf("server %q has bootstrap_expect = %d: give all servers the same number", s.Name, s.Expect)
		}
	}
	if len(voters) < expect {
		return nil, fmt.Errorf("%d of %d servers have joined: %v", len(voters), expect, names)
	}
	return voters, nil
}
