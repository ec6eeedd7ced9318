package local

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/consul/check"
	"muster/internal/lib/wait"
)

// aliasRetry is the pause after an alias check failed to read the catalog.
const aliasRetry = 5 * time.Second

// followLocalAlias runs an alias check whose target is a service of this agent. It takes r.mu itself.
func (r *Registry) followLocalAlias(ctx context.Context, m *checkEntry, report func(check.Result)) {
	for ctx.Err() == nil {
		r.mu.Lock()
		changed := r.changed.Next()
		node := r.config.NodeName
		target := check.Target{
			Exists: r.services[m.AliasService] != nil,
			Checks: slices.Concat(r.rows(node, ""), r.rows(node, m.AliasService)),
		}
		r.mu.Unlock()
		report(m.AliasResult(target))
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// followCatalogAlias runs an alias check whose target is in the catalog, which it reads with the check's token.
// While the servers are out of reach, the check keeps its result.
func (r *Registry) followCatalogAlias(ctx context.Context, m *checkEntry, report func(check.Result)) {
	var lastSeen uint64 // the index at which the target last existed
	for ctx.Err() == nil {
		// Each round ends, so that a change of the token's slot takes effect.
		round, cancel := context.WithTimeout(ctx, fullSyncInterval)
		err := r.catalog.followHealth(round, r.token(m.Token, m.FromFile), m.AliasNode, m.AliasService, func(target check.Target, index uint64) {
			if target.Exists {
				lastSeen = index
			}
			// Servers whose index has gone back have lost their state, so the target's absence proves nothing.
			r.setKeepsService(ctx, m, index < lastSeen)
			report(m.AliasResult(target))
		})
		if round.Err() == nil {
			_, refused := errors.AsType[*Refusal](err)
			_, rejected := errors.AsType[rejection](err)
			r.setKeepsService(ctx, m, true)
			if refused || rejected {
				report(check.Failure("The aliased node or service could not be read: %v", err))
			}
			wait.Sleep(ctx, aliasRetry)
		}
		cancel()
	}
}

// setKeepsService says whether m's service stays registered however long m is critical. It takes r.mu itself.
func (r *Registry) setKeepsService(ctx context.Context, m *checkEntry, keep bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() == nil && m.keepsService != keep {
		m.keepsService = keep
		r.watchCritical(m)
	}
}
