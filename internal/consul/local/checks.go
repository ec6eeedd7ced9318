package local

import (
	"cmp"
	"context"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// start runs a check until stopRunning. Like the other methods in this file, it needs r.mu.
func (r *Registry) start(m *checkEntry) {
	ctx, cancel := context.WithCancel(r.running)
	m.stop = cancel
	report := func(result check.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ctx.Err() == nil {
			m.mayBeStale = m.mayBeStale && m.Type() == check.Alias // the results of an alias's target may be stale too
			r.setResult(m, result)
		}
	}
	kind := m.Type()
	refusal := r.config.Scripts.refusal()
	switch {
	case kind == check.Maintenance:
	case kind == check.TTL:
		r.awaitHeartbeat(m)
	case kind == check.Alias && m.AliasNode == "":
		r.group.Go(func() { r.followLocalAlias(ctx, m, report) })
	case kind == check.Alias:
		r.group.Go(func() { r.followCatalogAlias(ctx, m, report) })
	case kind == check.Script && !m.FromFile && refusal != "": // it was saved while such scripts were allowed
		m.Result = check.Failure("%s", refusal)
		m.mayBeStale = false
	default:
		// A check that has had no result yet has no output.
		failing := m.Result.Status == catalog.Critical && m.Result.Output != ""
		polling := check.Polling{OutputSize: r.outputSize(m), Clock: &r.clock, Failing: failing}
		r.group.Go(func() { m.WithTLS(r.config.CheckTLS).Poll(ctx, polling, report) })
	}
	r.watchCritical(m)
}

func (m *checkEntry) stopRunning() {
	if m.stop != nil {
		m.stop()
	}
	m.expiry.clear()
	m.deregistration.clear()
	m.outputDelay.clear()
}

func (r *Registry) outputSize(m *checkEntry) int {
	limit := cmp.Or(r.settings.OutputMaxSize, check.DefaultOutputSize)
	return min(limit, cmp.Or(m.OutputMaxSize, limit))
}

func (r *Registry) clip(m *checkEntry, result check.Result) check.Result {
	if r.settings.DiscardOutput {
		return result.Clip(0)
	}
	return result.Clip(r.outputSize(m))
}

// setResult takes a check's new result. A new status goes to the catalog at once. New
// output alone waits for check_update_interval, unless it is the check's first output.
func (r *Registry) setResult(m *checkEntry, result check.Result) {
	before := m.Result
	m.Result = r.clip(m, result)
	switch {
	case m.Result.Status != before.Status:
		r.config.Logger.Info("check changed status", "check", m.ID, "status", m.Result.Status)
		m.sync.settled = false
		r.saveLater(fileKeyOf(m))
		r.watchCritical(m)
		r.changed.Fire()
		r.requestSync()
	case m.Result == before || m.outputDelay.isSet():
	case before.Output == "" || r.settings.UpdateInterval == 0:
		r.requestSync()
	default:
		r.setTimer(&m.outputDelay, r.settings.UpdateInterval, r.requestSync)
	}
}

// heartbeat records and saves the result that a client reports for a TTL check.
func (r *Registry) heartbeat(m *checkEntry, result check.Result) {
	m.Expires = time.Now().Add(m.TTL)
	m.mayBeStale = false
	r.setResult(m, result)
	r.awaitHeartbeat(m)
	r.save(fileKeyOf(m))
}

func (r *Registry) awaitHeartbeat(m *checkEntry) {
	expire := func() {
		m.mayBeStale = false
		r.setResult(m, m.Result.Expired())
	}
	if left := time.Until(m.Expires); left > 0 {
		r.setTimer(&m.expiry, min(left, m.TTL), expire)
	} else {
		expire()
	}
}

// watchCritical deregisters m's service once m has been critical for long enough.
func (r *Registry) watchCritical(m *checkEntry) {
	if m.Result.Status != catalog.Critical || m.DeregisterCriticalServiceAfter == 0 || m.ServiceID == "" || m.keepsService {
		m.deregistration.clear()
		return
	}
	r.setTimer(&m.deregistration, m.DeregisterCriticalServiceAfter, func() {
		next := r.clone()
		next.dropService(m.ServiceID)
		if err := r.commit(next); err != nil {
			r.config.Logger.Error("could not deregister a critical service", "service", m.ServiceID, "error", err)
			r.watchCritical(m)
			return
		}
		r.config.Logger.Info("deregistered a service that was critical for too long", "service", m.ServiceID, "check", m.ID)
	})
}
