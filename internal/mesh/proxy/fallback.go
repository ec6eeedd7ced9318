package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/api/client"
	"muster/internal/lib/proxyconf"
	"muster/internal/lib/wait"
)

// A fallback is what the proxy decides with while its agent does not answer.
type fallback struct {
	copied    atomic.Pointer[copiedIntentions] // nil if the agent has given none
	agentDown atomic.Bool                      // the last question got no answer
	probing   atomic.Bool                      // while the agent is down, one connection at a time asks it

	mu       sync.Mutex
	refusals []proxyconf.Refusal // not yet delivered, oldest first
}

type copiedIntentions struct {
	proxyconf.Intentions
	service string
}

// followIntentions keeps a copy of the intentions of service. Consul and the last release of Muster give none.
func (p *Proxy) followIntentions(ctx context.Context, service string) {
	start(ctx, p, watch[*proxyconf.Intentions]{
		what: fmt.Sprintf("the intentions of %q", service), path: proxyconf.IntentionsPath + service,
		absent: func(err error) bool { return client.Status(err) == http.StatusNotFound },
		handle: func(intentions *proxyconf.Intentions, _ http.Header) error {
			if intentions == nil {
				p.fallback.copied.Store(nil)
				return nil
			}
			copied := &copiedIntentions{*intentions, service}
			p.fallback.copied.Store(copied)
			p.endDenied(ctx, copied)
			return nil
		},
		failed: func(err error) bool {
			if !unanswered(err) { // the copy could not be kept current
				p.fallback.copied.Store(nil)
			}
			return false
		},
	})
}

func (p *Proxy) decideFromCopy(copied *copiedIntentions, source identity) connStatus {
	allowed, intention := copied.Decide(source.trustDomain, source.service)
	if allowed {
		return connected
	}
	p.logRefusal(source.service, copied.service, "by the last copy of the intentions: "+cmp.Or(intention, "the default is deny"))
	dropped := p.fallback.queue(proxyconf.Refusal{Source: source.service, Destination: copied.service, Intention: intention, At: time.Now()})
	if dropped {
		p.log.warn("too many refusals wait for the agent, so the oldest are not recorded", "limit", proxyconf.MaxRefusals)
	}
	return denied
}

// queue keeps a refusal for the agent, and reports whether that displaced the oldest.
func (f *fallback) queue(refusal proxyconf.Refusal) (dropped bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = append(f.refusals, refusal)
	return f.trim()
}

// trim drops the oldest refusals that are over the limit. It needs f.mu.
func (f *fallback) trim() (dropped bool) {
	excess := max(len(f.refusals)-proxyconf.MaxRefusals, 0)
	f.refusals = f.refusals[excess:]
	return excess > 0
}

func (f *fallback) take() []proxyconf.Refusal {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := min(len(f.refusals), refusalsAtOnce)
	oldest := f.refusals[:n:n]
	f.refusals = f.refusals[n:]
	return oldest
}

func (f *fallback) putBack(oldest []proxyconf.Refusal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = slices.Concat(oldest, f.refusals)
	f.trim()
}

// deliverRefusals hands the queued refusals to the agent's decision log, until ctx ends.
func (p *Proxy) deliverRefusals(ctx context.Context) {
	for wait.Sleep(ctx, deliverEvery) {
		refusals := p.fallback.take()
		if len(refusals) == 0 {
			continue
		}
		report := struct{ Refusals []proxyconf.Refusal }{refusals}
		_, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPost, path: proxyconf.RefusalsPath, body: report}, nil)
		if err != nil && unanswered(err) {
			p.fallback.putBack(refusals)
		} else if err != nil {
			p.log.warn("the agent did not record refused connections", "count", len(refusals), "error", err)
		}
	}
}
