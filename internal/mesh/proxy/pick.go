package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"muster/internal/mesh/chain"
)

const (
	maxAttempts = 16 // instances tried for one connection or request
	// gatewayAttempts is how often one mesh gateway is tried, since it may pick another instance each time.
	gatewayAttempts = 3
	// failurePenalty is how long an instance that could not be reached is tried only after the others.
	failurePenalty = 10 * time.Second
)

// A resolver is a target, followed by those that it fails over to.
type resolver struct {
	targets        []*target
	balancer       *chain.LoadBalancer // nil for round robin
	requestTimeout time.Duration
}

// A search is the state of the attempts for one connection or request.
type search struct {
	maxAge   time.Duration // of a prepared query's result
	prepared int           // how many of the targets have been prepared
	hash     uint64        // 0 if nothing was hashed
	// unreachable are the instances that took nothing, and failure says why the last did not.
	unreachable []*instance
	failure     error
	// avoid has answered badly, and is tried again only if its target has no other.
	avoid *instance
}

func (s *search) excludes(i *instance) bool {
	tries := 0
	for _, other := range s.unreachable {
		if other == i {
			tries++
		}
	}
	return tries >= gatewayAttempts || tries > 0 && i.target.listing != meshGateways
}

// missed notes that an instance took nothing.
func (s *search) missed(i *instance, err error) {
	i.target.markUnreachable(i)
	s.unreachable = append(s.unreachable, i)
	s.failure = fmt.Errorf("%s: %w", i.address, err)
	if i.target.listing == fixedAddress {
		s.failure = err
	}
}

// pick returns the next instance to try: one of the first target that has any. Instances that have lately failed come after all others.
func (r *resolver) pick(ctx context.Context, s *search) (*instance, error) {
	if len(s.unreachable) == maxAttempts {
		return nil, s.failure
	}
	for _, includeFailed := range []bool{false, true} {
		for n, t := range r.targets {
			if n == s.prepared {
				t.prepare(ctx, s.maxAge)
				s.prepared++
			}
			if i := t.pick(r.balancer, s, includeFailed); i != nil {
				return i, nil
			}
		}
	}
	if s.failure != nil {
		return nil, s.failure
	}
	primary := r.targets[0]
	primary.mu.Lock()
	defer primary.mu.Unlock()
	return nil, &dialError{stepNoInstance, cmp.Or(primary.whyEmpty, errors.New("its instances have just changed"))}
}

func (t *target) pick(balancer *chain.LoadBalancer, s *search, includeFailed bool) *instance {
	t.mu.Lock()
	defer t.mu.Unlock()
	usable := func(i *instance) bool { return !s.excludes(i) && (includeFailed || !i.health.passedOver()) }
	if i := t.balance(balancer, s.hash, func(i *instance) bool { return i != s.avoid && usable(i) }); i != nil || s.avoid == nil {
		return i
	}
	return t.balance(balancer, s.hash, usable)
}

// balance returns one of the usable instances, or nil. A prepared query's are taken in its order. It needs t.mu.
func (t *target) balance(balancer *chain.LoadBalancer, hash uint64, usable func(*instance) bool) *instance {
	switch {
	case len(t.instances) == 0:
		return nil
	case t.listing == preparedQuery:
		return t.firstFrom(0, usable)
	case balancer == nil || balancer.Policy == "" || balancer.Policy == chain.RoundRobin:
		return t.firstFrom(t.next, usable)
	case hash != 0:
		return t.highestScore(hash, usable)
	}
	choices := 1
	if balancer.Policy == chain.LeastRequest {
		choices = int(cmp.Or(cmp.Or(balancer.LeastRequestConfig, new(chain.LeastRequestConfig)).ChoiceCount, 2))
	}
	best := t.firstFrom(rand.N(len(t.instances)), usable)
	for range min(choices, len(t.instances)) - 1 {
		from := rand.N(len(t.instances))
		if choices >= len(t.instances) {
			from = t.next
		}
		if other := t.firstFrom(from, usable); best != nil && other != nil && other.active.Load() < best.active.Load() {
			best = other
		}
	}
	return best
}

func (t *target) firstFrom(start int, usable func(*instance) bool) *instance {
	for step := range t.instances {
		at := (start + step) % len(t.instances)
		if usable(t.instances[at]) {
			t.next = at + 1
			return t.instances[at]
		}
	}
	return nil
}

// highestScore is rendezvous hashing: when an instance comes or goes, only its own share of the hashes moves.
func (t *target) highestScore(hash uint64, usable func(*instance) bool) (best *instance) {
	var highest uint64
	for _, i := range t.instances {
		if score := rand.NewPCG(hash, i.seed).Uint64(); score >= highest && usable(i) {
			highest = score
			best = i
		}
	}
	return best
}

// hashOf adds text to a hash.
func hashOf(hash uint64, text string) uint64 {
	digest := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, hash), text...))
	return binary.BigEndian.Uint64(digest[:])
}
