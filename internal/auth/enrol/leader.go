package enrol

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	// stepWait is how long a step of a rotation waits for a live agent. One that is later is out of gossip until it has caught up.
	stepWait    = 10 * time.Second
	confirmPoll = 50 * time.Millisecond
	tidyEvery   = time.Hour
)

// LeaderTasks returns the leader's work, which needs the cluster at its feature level.
func (s *Service) LeaderTasks() []cluster.LeaderTask {
	if !s.Managed {
		return nil
	}
	return []cluster.LeaderTask{
		{Name: "rotate the cluster's keys", Prepare: s.prepare, Run: s.finishRotations},
		{Name: "tidy the cluster's machines", Run: s.tidy},
	}
}

func (s *Service) prepare(ctx context.Context) error {
	s.mu.Lock()
	clear(s.confirmed)
	s.mu.Unlock()
	if !s.Own.IsFirstServer() {
		_, err := s.trustIn(s.state())
		return err
	}
	_, err := found.Run(ctx, s.Server, s.Own.founding())
	return err
}

func (s *Service) finishRotations(ctx context.Context) error {
	for ctx.Err() == nil {
		state := s.state()
		t := TrustIn(state)
		if t.GossipKeyExposed || t.CAExposed {
			if err := s.rotate(ctx, RotationRequest{}); err != nil {
				return err
			}
			continue
		}
		if t.StepsLeft == 0 {
			_ = s.Server.Store().Wait(ctx, state, trusts.Topic()) // it fails only with ctx
			continue
		}
		if late := s.awaitAgents(ctx, t.Version); late != nil && ctx.Err() == nil {
			s.Logger.Warn("a rotation goes on without some agents, which will get the new keys when they ask", "agents", len(late), "first", late[0])
		}
		if _, err := advanceRotation.Run(ctx, s.Server, t.Version); err != nil {
			return err
		}
	}
	return nil
}

// awaitAgents waits, for up to stepWait, until each live agent has that version of the keys. It returns the names of those that do not.
func (s *Service) awaitAgents(ctx context.Context, version uint64) []string {
	ctx, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()
	for {
		state := s.state()
		var late []string
		for _, gossiping := range s.Pool.Members() {
			m := named(state, gossiping.Name)
			if gossiping.Status == serf.StatusAlive && m != nil && !s.hasConfirmed(m.Key, version) {
				late = append(late, m.Name)
			}
		}
		// A later change, such as another eviction, starts the wait anew.
		if late == nil || TrustIn(state).Version != version {
			return nil
		}
		if !wait.Sleep(ctx, confirmPoll) {
			return late
		}
	}
}

// tidy replaces a CA that nears its end, and deletes the rows that have no more use.
func (s *Service) tidy(ctx context.Context) error {
	for {
		state := s.state()
		now := time.Now()
		root, err := x509.ParseCertificate(TrustIn(state).CA.Root)
		if err == nil && root.NotAfter.Sub(now) < rootNotice {
			err = s.rotate(ctx, RotationRequest{CA: true})
		}
		oldMachine := slices.ContainsFunc(slices.Collect(Machines.Scan(state, "")), func(m *Machine) bool { return m.forgettable(now) })
		oldInvitation := slices.ContainsFunc(slices.Collect(invitations.Scan(state, "")), func(i *Invitation) bool { return !i.usable(now) })
		if err == nil && (oldMachine || oldInvitation) {
			_, err = forget.Run(ctx, s.Server, struct{}{})
		}
		if err != nil || !wait.Sleep(ctx, tidyEvery) {
			return err
		}
	}
}
