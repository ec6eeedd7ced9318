package local

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// aliasRetry is the pause after an alias check failed to read the catalog.
const aliasRetry = 5 * time.Second

// An alarm runs a function later, under Registry.mu, unless it is cleared first. A stall of the agent postpones it.
type alarm struct{ timer *time.Timer }

func (a *alarm) isSet() bool { return a.timer != nil }

func (a *alarm) clear() {
	if a.isSet() {
		a.timer.Stop()
		a.timer = nil
	}
}

func (r *Registry) setAlarm(a *alarm, after time.Duration, ring func()) {
	a.clear()
	due := r.clock.Now().Add(after)
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if a.timer != timer {
			return
		}
		if left := due.Sub(r.clock.Now()); left > 0 {
			timer.Reset(left)
			return
		}
		a.timer = nil
		ring()
	})
	a.timer = timer
}

// start sets m running. Like the other methods here, it is called under the lock.
func (r *Registry) start(m *monitor) {
	ctx, cancel := context.WithCancel(r.running)
	m.stop = cancel
	report := func(result check.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ctx.Err() == nil {
			m.unsure = m.unsure && m.Type() == check.Alias // whose target may be unsure itself
			r.record(m, result)
		}
	}
	switch kind, objection := m.Type(), r.config.Scripts.objection(); {
	case kind == check.Maintenance:
	case kind == check.TTL:
		r.awaitHeartbeat(m)
	case kind == check.Alias && m.AliasNode == "":
		r.group.Go(func() { r.mirrorLocal(ctx, m, report) })
	case kind == check.Alias:
		r.group.Go(func() { r.mirrorCatalog(ctx, m, report) })
	case kind == check.Script && !m.FromFile && objection != "": // saved while the policy was laxer
		m.Result, m.unsure = check.Failure("%s", objection), false
	default:
		// A check that has had no result yet has no output.
		failing := m.Result.Status == catalog.Critical && m.Result.Output != ""
		polling := check.Polling{OutputSize: r.outputSize(m), Clock: &r.clock, Failing: failing}
		r.group.Go(func() { m.WithTLS(r.config.CheckTLS).Poll(ctx, polling, report) })
	}
	r.watchCritical(m)
}

func (m *monitor) halt() {
	if m.stop != nil {
		m.stop()
	}
	m.expiry.clear()
	m.reaper.clear()
	m.hold.clear()
}

func (r *Registry) outputSize(m *monitor) int {
	limit := cmp.Or(r.settings.OutputMaxSize, check.DefaultOutputSize)
	return min(limit, cmp.Or(m.OutputMaxSize, limit))
}

func (r *Registry) clip(m *monitor, result check.Result) check.Result {
	if r.settings.DiscardOutput {
		return result.Clip(0)
	}
	return result.Clip(r.outputSize(m))
}

// record takes a new result. A new status goes to the catalog at once; new
// output alone waits for check_update_interval, unless it is the first.
func (r *Registry) record(m *monitor, result check.Result) {
	before := m.Result
	switch m.Result = r.clip(m, result); {
	case m.Result.Status != before.Status:
		r.config.Logger.Info("check changed status", "check", m.ID, "status", m.Result.Status)
		m.sync.settled = false
		r.saveLater(unitOf(m))
		r.watchCritical(m)
		r.changed.Fire()
		r.requestSync()
	case m.Result == before || m.hold.isSet():
	case before.Output == "" || r.settings.UpdateInterval == 0:
		r.requestSync()
	default:
		r.setAlarm(&m.hold, r.settings.UpdateInterval, r.requestSync)
	}
}

// heartbeat records and saves the result that a client reports for a TTL check.
func (r *Registry) heartbeat(m *monitor, result check.Result) {
	m.Expires, m.unsure = time.Now().Add(m.TTL), false
	r.record(m, result)
	r.awaitHeartbeat(m)
	r.save(unitOf(m))
}

func (r *Registry) awaitHeartbeat(m *monitor) {
	expire := func() {
		m.unsure = false
		r.record(m, m.Result.Expired())
	}
	if left := time.Until(m.Expires); left > 0 {
		r.setAlarm(&m.expiry, min(left, m.TTL), expire)
	} else {
		expire()
	}
}

// watchCritical deregisters m's service once m has been critical for long enough.
func (r *Registry) watchCritical(m *monitor) {
	if m.Result.Status != catalog.Critical || m.DeregisterCriticalServiceAfter == 0 || m.ServiceID == "" || m.spared {
		m.reaper.clear()
		return
	}
	r.setAlarm(&m.reaper, m.DeregisterCriticalServiceAfter, func() {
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

// mirrorLocal follows a service of this agent. It takes the lock itself.
func (r *Registry) mirrorLocal(ctx context.Context, m *monitor, report func(check.Result)) {
	for ctx.Err() == nil {
		r.mu.Lock()
		node, changed := r.config.NodeName, r.changed.Next()
		target := check.Target{Exists: r.services[m.AliasService] != nil, Checks: slices.Concat(r.rows(node, ""), r.rows(node, m.AliasService))}
		r.mu.Unlock()
		report(m.Mirror(target))
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// mirrorCatalog follows a node or an instance in the catalog, with the check's token.
// While the servers are away, the check keeps its result.
func (r *Registry) mirrorCatalog(ctx context.Context, m *monitor, report func(check.Result)) {
	var lastSeen uint64 // the index at which the target last existed
	for ctx.Err() == nil {
		// Each round ends, so that a change of the token's slot takes effect.
		round, cancel := context.WithTimeout(ctx, fullSyncInterval)
		err := r.upstream.follow(round, r.token(m.Token, m.FromFile), m.AliasNode, m.AliasService, func(target check.Target, index uint64) {
			if target.Exists {
				lastSeen = index
			}
			// Servers whose index has gone back have lost their state, so the target's absence proves nothing.
			r.spare(ctx, m, index < lastSeen)
			report(m.Mirror(target))
		})
		if round.Err() == nil {
			_, refused := errors.AsType[*Refusal](err)
			_, rejected := errors.AsType[rejection](err)
			r.spare(ctx, m, true)
			if refused || rejected {
				report(check.Failure("The aliased node or service could not be read: %v", err))
			}
			select {
			case <-time.After(aliasRetry):
			case <-ctx.Done():
			}
		}
		cancel()
	}
}

// spare decides whether m may deregister its service. It takes the lock itself.
func (r *Registry) spare(ctx context.Context, m *monitor, spared bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() == nil && m.spared != spared {
		m.spared = spared
		r.watchCritical(m)
	}
}
