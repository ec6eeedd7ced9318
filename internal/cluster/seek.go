package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/serf/serf"
)

const (
	maxDials    = 32 // addresses tried in one round
	seekTimeout = 3 * time.Second
	// rememberFor is how long an agent that has found a server goes on seeking the rest of its last run's members.
	rememberFor = 15 * time.Minute
)

// A RetryJoinConfig says how an agent finds its cluster.
type RetryJoinConfig struct {
	// Find returns the configured addresses as "ip:port", and perhaps an error about those that it could not find.
	Find     func(context.Context) ([]string, error)
	Interval time.Duration // between rounds, once the first quick ones are over
	Attempts int           // at that interval, before an agent that has met nobody gives up; 0 for no limit
	IsServer func(serf.Member) bool
	JoinAll  bool // go on until every address has answered
}

// RetryJoin keeps the agent in its cluster until ctx ends. It looks for the configured
// and the remembered addresses until it knows a live server other than itself,
// and again whenever it has known none for a whole interval. A server also is
// thorough, so that servers which start in any order
// end in one pool. It fails only if the first search runs out of attempts.
func (p *Pool) RetryJoin(ctx context.Context, s RetryJoinConfig) error {
	for remembered := p.remembered.Alive; ; remembered, s.Attempts = nil, 0 {
		if err := p.search(ctx, s, remembered); err != nil {
			return err
		}
		for lost := false; !lost; {
			changed := p.Changed()
			var patience <-chan time.Time
			if !p.knowsServer(s) {
				changed, patience = nil, time.After(s.Interval)
			}
			select {
			case <-changed:
			case <-patience:
				lost = !p.knowsServer(s)
			case <-ctx.Done():
				return nil
			}
		}
	}
}

// SyncMembers exchanges the whole list of members with a live one, every few
// seconds while adrift holds. A server that was cut off for a moment, and removed
// as dead, would otherwise learn of that only at gossip's own exchange in 30 s.
func (p *Pool) SyncMembers(ctx context.Context, adrift func() bool) {
	ticker := time.NewTicker(seekTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if !adrift() || p.State() != serf.SerfAlive {
			continue
		}
		live := p.liveAddresses()
		delete(live, GossipAddress(p.LocalMember()))
		for address := range live { // any one
			// Dialling first keeps a host that is still out of reach from holding up a stop.
			if conn, err := (&net.Dialer{Timeout: seekTimeout}).DialContext(ctx, "tcp", address); err == nil {
				_ = conn.Close()
				_, _ = p.Memberlist().Join([]string{address}) // the next round tries again
			}
			break
		}
	}
}

func (p *Pool) knowsServer(s RetryJoinConfig) bool {
	return slices.ContainsFunc(p.Serf.Members(), func(m serf.Member) bool {
		return m.Status == serf.StatusAlive && m.Name != p.settings.Name && s.IsServer(m)
	})
}

func (p *Pool) search(ctx context.Context, s RetryJoinConfig, remembered []string) error {
	var (
		began             = time.Now()
		configured        []string
		unfound           error
		nextFind, nextLog time.Time
		answered          = map[string]bool{}
	)
	for round := 1; ctx.Err() == nil && p.State() == serf.SerfAlive; round++ {
		elapsed, lonely := time.Since(began), !p.knowsServer(s)
		if round == 1 || (lonely || unfound != nil) && time.Now().After(nextFind) {
			configured, unfound = s.Find(ctx)
			nextFind = time.Now().Add(min(max(elapsed, time.Second), s.Interval)) // look-ups cost more than dials
			clear(answered)
		}
		if elapsed > rememberFor && !lonely {
			remembered = nil
		}
		failure := errors.Join(unfound, p.joinAny(ctx, slices.Concat(configured, remembered), answered))
		switch {
		case ctx.Err() != nil, p.knowsServer(s) && (failure == nil || !s.JoinAll):
			return nil //nolint:nilerr // the agent is stopping, or what is left does not matter to it
		case p.accompanied():
			s.Attempts = 0
		case failure != nil && len(configured) == 0 && unfound == nil: // only remembered members are missing
		case failure != nil && s.Attempts > 0 && round >= s.Attempts && int(elapsed/s.Interval) >= s.Attempts-1:
			return fmt.Errorf("retry_join gave up after %d attempts: %w", s.Attempts, failure)
		}
		if failure != nil && time.Now().After(nextLog) {
			nextLog = time.Now().Add(max(s.Interval, elapsed/4))
			p.logger.Warn("could not join every address and will retry", "error", failure)
		}
		select {
		case <-time.After(min(max(elapsed/8, 200*time.Millisecond), s.Interval)):
		case <-ctx.Done():
		}
	}
	return nil
}

func (p *Pool) liveAddresses() map[string]bool {
	live := map[string]bool{}
	for _, m := range p.Serf.Members() {
		if m.Status == serf.StatusAlive {
			live[GossipAddress(m)] = true
		}
	}
	return live
}

// joinAny joins those of addresses that are neither live members nor answered,
// and adds to answered. It returns nil if none is left.
func (p *Pool) joinAny(ctx context.Context, addresses []string, answered map[string]bool) error {
	pending, live := map[string]bool{}, p.liveAddresses()
	for _, address := range addresses {
		if !answered[address] && !live[address] {
			pending[address] = true
		}
	}
	var (
		group    sync.WaitGroup
		mu       sync.Mutex // guards answered and failures
		failures []error
		dials    int
	)
	for address := range pending { // in no fixed order, so every address gets its turn
		if dials++; dials > maxDials {
			break
		}
		group.Go(func() {
			err := p.reach(ctx, address)
			mu.Lock()
			defer mu.Unlock()
			answered[address], failures = err == nil, append(failures, err)
		})
	}
	group.Wait()
	if len(pending) > maxDials {
		failures = append(failures, fmt.Errorf("%d more addresses are yet to be tried", len(pending)-maxDials))
	}
	return errors.Join(failures...)
}

// reach dials before it joins: serf makes one join at a time, and a host that is down would hold up the rest.
func (p *Pool) reach(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: seekTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	_ = conn.Close()
	p.joining.Lock()
	defer p.joining.Unlock()
	// A join copies the whole list of members, and the one before may have brought this one.
	if ctx.Err() != nil || p.liveAddresses()[address] {
		return ctx.Err()
	}
	alone := !p.accompanied()
	if _, err := p.Join([]string{address}, true); err != nil {
		return cmp.Or(errors.Unwrap(err), err) // the one entry of a list
	}
	if alone && p.accompanied() {
		p.logger.Info("joined the cluster", "through", address)
	}
	return nil
}
