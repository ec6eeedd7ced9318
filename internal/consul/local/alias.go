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
func (r *Registry) followLocalAlias(ctx context.Context, chk *checkEntry, report func(check.Result)) {
	for ctx.Err() == nil {
		r.mu.Lock()
		changed := r.nextChangeOf(chk.AliasService)
		node := r.config.NodeName
		target := check.Target{
			Exists: r.services[chk.AliasService] != nil,
			Checks: slices.Concat(r.rows(node, ""), r.rows(node, chk.AliasService)),
		}
		r.mu.Unlock()
		report(chk.AliasResult(target))
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// nextChangeOf returns a channel that is closed when that service, its checks or the node's checks next change. It needs r.mu.
func (r *Registry) nextChangeOf(serviceID string) <-chan struct{} {
	if r.aliased[serviceID] == nil {
		r.aliased[serviceID] = new(wait.Signal)
	}
	return r.aliased[serviceID].Next()
}

// wakeAliases wakes the alias checks that follow a service. All of them follow the node, whose ID is empty. It needs r.mu.
func (r *Registry) wakeAliases(serviceID string) {
	if serviceID == "" {
		for _, signal := range r.aliased {
			signal.Fire()
		}
		clear(r.aliased)
	} else if signal := r.aliased[serviceID]; signal != nil {
		signal.Fire()
		delete(r.aliased, serviceID)
	}
}

// followCatalogAlias runs an alias check whose target is in the catalog, which it reads with the check's token.
// While the servers are out of reach, the check keeps its result.
func (r *Registry) followCatalogAlias(ctx context.Context, chk *checkEntry, report func(check.Result)) {
	var lastSeen uint64 // the index at which the target last existed
	for ctx.Err() == nil {
		// Each round ends, so that a change of the token's slot takes effect.
		round, cancel := context.WithTimeout(ctx, fullSyncInterval)
		err := r.catalog.followHealth(round, r.token(chk.Token, chk.FromFile), chk.AliasNode, chk.AliasService, func(target check.Target, index uint64) {
			if target.Exists {
				lastSeen = index
			}
			// Servers whose index has gone back have lost their state, so the target's absence proves nothing.
			r.setKeepsService(ctx, chk, index < lastSeen)
			report(chk.AliasResult(target))
		})
		if round.Err() == nil {
			_, refused := errors.AsType[*Refusal](err)
			_, rejected := errors.AsType[rejection](err)
			r.setKeepsService(ctx, chk, true)
			if refused || rejected {
				report(check.Failure("The aliased node or service could not be read: %v", err))
			}
			wait.Sleep(ctx, aliasRetry)
		}
		cancel()
	}
}

// setKeepsService says whether chk's service stays registered however long chk is critical. It takes r.mu itself.
func (r *Registry) setKeepsService(ctx context.Context, chk *checkEntry, keep bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() == nil && chk.keepsService != keep {
		chk.keepsService = keep
		r.watchCritical(chk)
	}
}
