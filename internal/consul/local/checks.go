package local

import (
	"cmp"
	"context"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// start runs a check until stopRunning. Like the other methods in this file, it needs r.mu.
func (r *Registry) start(chk *checkEntry) {
	ctx, cancel := context.WithCancel(r.running)
	chk.stop = cancel
	report := func(result check.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ctx.Err() == nil {
			chk.mayBeStale = chk.mayBeStale && chk.Type() == check.Alias // the results of an alias's target may be stale too
			r.setResult(chk, result)
		}
	}
	kind := chk.Type()
	refusal := r.config.Scripts.refusal()
	switch {
	case kind == check.Maintenance:
	case kind == check.TTL:
		r.awaitHeartbeat(chk)
	case kind == check.Alias && chk.AliasNode == "":
		r.group.Go(func() { r.followLocalAlias(ctx, chk, report) })
	case kind == check.Alias:
		r.group.Go(func() { r.followCatalogAlias(ctx, chk, report) })
	case chk.RunsProgram() && !chk.FromFile && refusal != "": // it was saved while such scripts were allowed
		chk.Result = check.Failure("%s", refusal)
		chk.mayBeStale = false
	default:
		// A check that has had no result yet has no output.
		failing := chk.Result.Status == catalog.Critical && chk.Result.Output != ""
		polling := check.Polling{OutputSize: r.outputSize(chk), Clock: &r.clock, Failing: failing}
		if _, ok := chk.ExposedPath(); ok {
			polling.ExposedAt = func() string {
				r.mu.Lock()
				defer r.mu.Unlock()
				return r.exposedAddress(chk)
			}
		}
		r.group.Go(func() { chk.WithTLS(r.config.CheckTLS).Poll(ctx, polling, report) })
	}
	r.watchCritical(chk)
}

func (chk *checkEntry) stopRunning() {
	if chk.stop != nil {
		chk.stop()
	}
	chk.expiry.clear()
	chk.deregistration.clear()
	chk.outputDelay.clear()
}

func (r *Registry) outputSize(chk *checkEntry) int {
	limit := cmp.Or(r.settings.OutputMaxSize, check.DefaultOutputSize)
	return min(limit, cmp.Or(chk.OutputMaxSize, limit))
}

func (r *Registry) clip(chk *checkEntry, result check.Result) check.Result {
	if r.settings.DiscardOutput {
		return result.Clip(0)
	}
	return result.Clip(r.outputSize(chk))
}

// setResult takes a check's new result. A new status goes to the catalog at once. New
// output alone waits for check_update_interval, unless it is the check's first output.
func (r *Registry) setResult(chk *checkEntry, result check.Result) {
	before := chk.Result
	chk.Result = r.clip(chk, result)
	switch {
	case chk.Result.Status != before.Status:
		r.config.Logger.Info("check changed status", "check", chk.ID, "status", chk.Result.Status)
		chk.sync.settled = false
		r.saveLater(fileKeyOf(chk))
		r.watchCritical(chk)
		r.changed.Fire()
		r.wakeAliases(chk.ServiceID)
		r.syncCheck(chk)
	case chk.Result == before || chk.outputDelay.isSet():
	case before.Output == "" || r.settings.UpdateInterval == 0:
		r.syncCheck(chk)
	default:
		r.setTimer(&chk.outputDelay, r.settings.UpdateInterval, func() { r.syncCheck(chk) })
	}
}

// heartbeat records and saves the result that a client reports for a TTL check.
func (r *Registry) heartbeat(chk *checkEntry, result check.Result) {
	chk.Expires = time.Now().Add(chk.TTL)
	chk.mayBeStale = false
	r.setResult(chk, result)
	r.awaitHeartbeat(chk)
	r.save(fileKeyOf(chk))
}

func (r *Registry) awaitHeartbeat(chk *checkEntry) {
	expire := func() {
		chk.mayBeStale = false
		r.setResult(chk, chk.Result.Expired())
	}
	if left := time.Until(chk.Expires); left > 0 {
		r.setTimer(&chk.expiry, min(left, chk.TTL), expire)
	} else {
		expire()
	}
}

// watchCritical deregisters chk's service once chk has been critical for long enough.
func (r *Registry) watchCritical(chk *checkEntry) {
	if chk.Result.Status != catalog.Critical || chk.DeregisterCriticalServiceAfter == 0 || chk.ServiceID == "" || chk.keepsService {
		chk.deregistration.clear()
		return
	}
	r.setTimer(&chk.deregistration, chk.DeregisterCriticalServiceAfter, func() {
		next := r.clone()
		next.dropService(chk.ServiceID)
		if err := r.commit(next); err != nil {
			r.config.Logger.Error("could not deregister a critical service", "service", chk.ServiceID, "error", err)
			r.watchCritical(chk)
			return
		}
		r.config.Logger.Info("deregistered a service that was critical for too long", "service", chk.ServiceID, "check", chk.ID)
	})
}
