package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/lib/proxyconf"
)

const (
	// authorizeTimeout is how long a connection waits for the agent if the proxy has a copy of the intentions.
	authorizeTimeout = time.Second
	deliverEvery     = time.Second
	// refusalsAtOnce keeps a report with the longest names under the agent's limit for a body.
	refusalsAtOnce = 256
)

// A fallback is what the proxy decides with while its agent is away.
type fallback struct {
	copied    atomic.Pointer[copiedIntentions] // nil if the agent has given none
	agentDown atomic.Bool                      // the last question got no answer
	probing   atomic.Bool                      // while away, one connection at a time asks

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

// unanswered reports whether err says that the agent could not judge a request, rather than that it refuses it.
func unanswered(err error) bool {
	code := client.Status(err)
	if code == http.StatusForbidden { // as from an agent that has restarted and has no servers yet
		return strings.Contains(err.Error(), proxyconf.TokenNotYetSeen)
	}
	return code == 0 || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// authorize decides whether source, the verified peer of conn, may reach target. It asks the agent,
// and without an answer goes by its last copy of the intentions. With neither, it refuses.
func (p *Proxy) authorize(ctx context.Context, target string, conn *tls.Conn, source identity) connStatus {
	copied := p.fallback.copied.Load()
	hasCopy := copied != nil && copied.service == target
	if hasCopy && p.fallback.agentDown.Load() {
		if !p.fallback.probing.CompareAndSwap(false, true) {
			return p.decideFromCopy(copied, source)
		}
		defer p.fallback.probing.Store(false)
	}
	if hasCopy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, authorizeTimeout)
		defer cancel()
	}
	answer, err := p.askAgent(ctx, target, conn.ConnectionState().PeerCertificates[0])
	away := err != nil && unanswered(err)
	p.fallback.agentDown.Store(away)
	switch {
	case away && hasCopy:
		p.log.warn("the agent does not answer, so the last copy of the intentions decides", "error", err)
		return p.decideFromCopy(copied, source)
	case err != nil:
		p.log.warn("refused a connection: the agent did not say whether intentions allow it", "source", source.service, "error", err)
		return undecided
	case !answer.Authorized:
		p.logRefusal(source.service, target, answer.Reason)
		return denied
	}
	return connected
}

func (p *Proxy) askAgent(ctx context.Context, target string, cert *x509.Certificate) (answer api.AgentAuthorize, err error) {
	if err := p.authorizing.Acquire(ctx, 1); err != nil {
		return answer, err
	}
	defer p.authorizing.Release(1)
	_, err = p.agent.call(ctx, request{method: http.MethodPost, path: "/v1/agent/connect/authorize", body: api.AgentAuthorizeParams{
		Target: target, ClientCertURI: cert.URIs[0].String(),
		ClientCertSerial: strings.ReplaceAll(fmt.Sprintf("% x", cert.SerialNumber.Bytes()), " ", ":"),
	}}, &answer)
	return answer, err
}

func (p *Proxy) logRefusal(source, target, reason string) {
	p.log.warn("an intention refused a connection", "source", source, "destination", target, "reason", reason, "fix", intentionFix(source, target))
}

func (p *Proxy) decideFromCopy(copied *copiedIntentions, source identity) connStatus {
	allowed, intention := copied.Decide(source.trustDomain, source.service)
	if allowed {
		return connected
	}
	p.logRefusal(source.service, copied.service, "by the last copy of the intentions: "+cmp.Or(intention, "the default is deny"))
	if dropped := p.fallback.queue(proxyconf.Refusal{Source: source.service, Destination: copied.service, Intention: intention, At: time.Now()}); dropped {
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

// trim needs f.mu.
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
	for ; ctx.Err() == nil; sleep(ctx, deliverEvery) {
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
