package local

import (
	"errors"
	"maps"
	"slices"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// This file keeps the checks' results over a restart. A result that cannot be saved still counts.

const (
	saveRetry = 2 * time.Second
	// After a start, a TTL check has its TTL or maxRenewalGrace, whichever is shorter, to be renewed:
	// nobody could renew it while the agent was away. That holds unless it ran out more than maxAbsence ago.
	maxRenewalGrace = time.Minute
	maxAbsence      = 10 * time.Minute
)

// backlog is what has yet to reach the disk.
type backlog struct {
	units   map[unit]bool
	failing bool          // the directory is marked as outdated
	wake    chan struct{} // asks keepSaved for a round
}

// saveLater queues a unit for keepSaved. It needs r.mu.
func (r *Registry) saveLater(u unit) {
	if r.disk.dir == "" {
		return
	}
	r.unsaved.units[u] = true
	select {
	case r.unsaved.wake <- struct{}{}:
	default:
	}
}

// save writes a unit as it now stands, or leaves it queued and returns false. It needs r.mu.
func (r *Registry) save(u unit) bool {
	err := r.disk.write(u, r.entries.record(u))
	if err == nil {
		delete(r.unsaved.units, u)
		return true
	}
	if !r.unsaved.failing {
		r.unsaved.failing = true
		r.config.Logger.Warn("cannot save the results of checks, and will keep trying", "error", errors.Join(err, r.disk.markOutdated()))
	}
	r.saveLater(u)
	return false
}

// saveBacklog stops at the first failure. It takes the lock for one unit at a time.
func (r *Registry) saveBacklog() (saved bool) {
	r.mu.Lock()
	units := slices.Collect(maps.Keys(r.unsaved.units))
	r.mu.Unlock()
	for _, u := range units {
		r.mu.Lock()
		saved = !r.unsaved.units[u] || r.save(u)
		r.mu.Unlock()
		if !saved {
			return false
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved.failing && len(r.unsaved.units) == 0 {
		r.unsaved.failing = r.disk.clearOutdated() != nil
	}
	return true
}

func (r *Registry) keepSaved() {
	for {
		select {
		case <-r.unsaved.wake:
		case <-r.running.Done():
			r.saveBacklog()
			return
		}
		if !r.saveBacklog() {
			select {
			case <-time.After(saveRetry):
			case <-r.running.Done():
			}
		}
	}
}

// restore prepares a check that was read from disk. current says that its result is the last that it had.
func (m *monitor) restore(current, outdated bool) {
	m.unsure = !current || outdated
	if m.kind() != check.TTL {
		if !current { // the last release saved no later results
			m.Result = check.Result{Status: m.Status}
		}
		return
	}
	grace := time.Now().Add(min(m.TTL, maxRenewalGrace))
	if m.Expires.Before(grace) && (outdated || time.Since(m.Expires) < maxAbsence) {
		m.Expires = grace
	}
}

// adoptResults gives each check whose last result the disk did not hold the one
// in the catalog, unless it has had a new one since the start. It needs r.mu.
func (r *Registry) adoptResults(stored []*catalog.Check) {
	for _, row := range stored {
		m := r.checks[row.CheckID]
		if m != nil && m.unsure && m.ServiceID == row.ServiceID && string(m.Type()) == row.Type {
			r.record(m, check.Result{Status: row.Status, Output: row.Output})
		}
	}
	for _, m := range r.checks {
		m.unsure = false
	}
}
