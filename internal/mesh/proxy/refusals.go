package proxy

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"muster/internal/lib/lru"
	"muster/internal/lib/wait"
	"muster/internal/mesh/access"
)

const (
	deliverEvery = time.Second
	// refusalsAtOnce keeps a report with the longest names and paths under the agent's limit for a body.
	refusalsAtOnce = 64
	maxRefusedText = 1024 // bytes of a path or a reason
	// recordsPerSecond is how many refused requests a proxy has its agent record one by one. Others share the record of one like them.
	recordsPerSecond = 100
)

// refusals brings what the proxy has refused to the agent's decision log.
type refusals struct {
	rate *rate.Limiter
	last *lru.Cache[refusalKind, string] // the latest decision of each kind

	mu     sync.Mutex
	queued []access.Refusal // not yet delivered, oldest first
}

type refusalKind struct{ source, destination, because string }

func (r *refusals) open() {
	r.rate = rate.NewLimiter(recordsPerSecond, recordsPerSecond)
	r.last = lru.New[refusalKind, string](access.MaxRefusals)
}

func clip(text string) string { return text[:min(len(text), maxRefusedText)] }

// recordRefusal returns the ID of the decision that explains a refused request. That is empty if the agent is away, and gets the record later.
func (p *Proxy) recordRefusal(ctx context.Context, service string, r *access.Request, verdict access.Verdict) string {
	refusal := access.Refusal{
		Source: r.Source, Destination: service, Intention: verdict.Intention, At: time.Now(),
		Request: clip(r.Method + " " + r.Path), Reading: clip(verdict.Reading), Because: clip(verdict.Because), Cause: verdict.Cause,
	}
	kind := refusalKind{r.Source, service, refusal.Because}
	p.log.warn("an intention refused a request", "source", r.Source, "destination", service, "intention", verdict.Intention, "reason", refusal.Because)
	last, known := p.refusals.last.Get(kind)
	if !p.refusals.rate.Allow() && known {
		return last
	}
	ctx, cancel := context.WithTimeout(ctx, authorizeTimeout)
	defer cancel()
	decisions, err := p.deliver(ctx, []access.Refusal{refusal})
	if err != nil || len(decisions) != 1 {
		p.queueRefusal(refusal)
		return last
	}
	p.refusals.last.Put(kind, decisions[0], 1)
	return decisions[0]
}

func (p *Proxy) deliver(ctx context.Context, some []access.Refusal) (decisions []string, _ error) {
	if err := p.authorizing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer p.authorizing.Release(1)
	var receipt access.Receipt
	_, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPost, path: access.RefusalsPath, body: access.Report{Refusals: some}}, &receipt)
	return receipt.Decisions, err
}

// queueRefusal keeps a refusal for the agent.
func (p *Proxy) queueRefusal(refusal access.Refusal) {
	r := &p.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queued = append(r.queued, refusal)
	if r.trim() {
		p.log.warn("too many refusals wait for the agent, so the oldest are not recorded", "limit", access.MaxRefusals)
	}
}

// trim drops the oldest refusals that are over the limit. It needs r.mu.
func (r *refusals) trim() (dropped bool) {
	excess := max(len(r.queued)-access.MaxRefusals, 0)
	r.queued = r.queued[excess:]
	return excess > 0
}

func (r *refusals) take() []access.Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(len(r.queued), refusalsAtOnce)
	oldest := r.queued[:n:n]
	r.queued = r.queued[n:]
	return oldest
}

func (r *refusals) putBack(oldest []access.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queued = slices.Concat(oldest, r.queued)
	r.trim()
}

// deliverRefusals hands the queued refusals to the agent, until ctx ends.
func (p *Proxy) deliverRefusals(ctx context.Context) {
	for wait.Sleep(ctx, deliverEvery) {
		for some := p.refusals.take(); len(some) > 0; some = p.refusals.take() {
			_, err := p.deliver(ctx, some)
			if err != nil && unanswered(err) {
				p.refusals.putBack(some)
				break
			}
			if err != nil {
				p.log.warn("the agent did not record refused connections", "count", len(some), "error", err)
			}
		}
	}
}
