package proxy

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"muster/internal/mesh/access"
)

// A tracker holds what is open, so that a change of the intentions can end what it denies.
type tracker[K comparable, V any] struct {
	mu   sync.Mutex
	open map[K]V
}

func (t *tracker[K, V]) add(key K, value V) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[K]V{}
	}
	t.open[key] = value
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.open, key)
	}
}

func (t *tracker[K, V]) all() map[K]V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.open)
}

// revokeGrace is how long a request that was allowed may run before a change of the intentions can end it.
// The service has mostly acted on a short request by then, and cutting its reply would only hide that from the caller.
const revokeGrace = 250 * time.Millisecond

// An admission is a request that intentions have allowed, and that has not ended.
type admission struct {
	from   *peer
	began  time.Time
	ended  <-chan struct{}
	revoke context.CancelCauseFunc

	mu      sync.Mutex
	request access.Request
}

// afterGrace calls end, on another goroutine, if the request outlasts revokeGrace.
func (a *admission) afterGrace(end func()) {
	go func() {
		select {
		case <-a.ended:
		case <-time.After(revokeGrace - time.Since(a.began)):
			end()
		}
	}()
}

// A revokedError ends a request that the intentions no longer allow.
type revokedError struct{ decision string }

func (revokedError) Error() string { return "the intentions no longer allow the request" }

// endDenied ends the open connections and requests that a new copy of the intentions denies. For connections, the
// agent is asked once for each such source, since it may know a later change, and it records the refusal.
func (p *Proxy) endDenied(ctx context.Context, in *intentions, policy *access.Policy) {
	// The intentions of servers that have lost their data say nothing of what is open from before.
	applies := func(source identity) bool { return strings.EqualFold(source.trustDomain, policy.TrustDomain) }
	statuses := map[identity]connStatus{}
	for conn, source := range in.openConns.all() {
		if allowed, _ := policy.DecideConnection(source.trustDomain, source.service); allowed || !applies(source) {
			continue
		}
		if _, asked := statuses[source]; !asked {
			statuses[source] = p.authorize(ctx, in, conn, source)
		}
		if statuses[source] != connected {
			reset(conn)
		}
	}
	for a := range in.openRequests.all() {
		if applies(a.from.identity) {
			p.decideAgain(ctx, in, policy, a)
		}
	}
}

func (p *Proxy) decideAgain(ctx context.Context, in *intentions, policy *access.Policy, a *admission) {
	a.mu.Lock()
	defer a.mu.Unlock()
	verdict, err := policy.DecideRequest(ctx, &a.request)
	if err != nil {
		verdict.Because = err.Error()
	}
	if verdict.Allowed {
		return
	}
	request := a.request
	end := func() { a.revoke(revokedError{p.recordRefusal(ctx, in.service, &request, verdict)}) }
	if time.Since(a.began) < revokeGrace {
		a.afterGrace(end)
	} else {
		end()
	}
}
