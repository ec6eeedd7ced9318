package ca

import (
	"context"
	"math"
	"net/http"
	"sync"

	"golang.org/x/time/rate"

	"muster/internal/api/wire"
)

// A signingLimiter limits signing to a rate that may change. The zero value works.
type signingLimiter struct {
	mu      sync.Mutex
	limiter *rate.Limiter
}

func (p *signingLimiter) wait(ctx context.Context, perSecond float64) error {
	if perSecond == 0 {
		return nil
	}
	p.mu.Lock()
	if p.limiter == nil || p.limiter.Limit() != rate.Limit(perSecond) {
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(math.Ceil(perSecond), math.MaxInt32)))
	}
	limiter := p.limiter
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, maxSigningWait)
	defer cancel()
	if limiter.Wait(ctx) != nil {
		return wire.Errorf(http.StatusTooManyRequests, "The CA is at its limit of %g certificates a second (CSRMaxPerSecond): try again", perSecond)
	}
	return nil
}
