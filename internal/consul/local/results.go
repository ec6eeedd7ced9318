package local

import (
	"errors"
	"maps"
	"slices"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/lib/wait"
)

// This file keeps the checks' results over a restart. A result that cannot be saved still counts.

const (
	saveRetry = 2 * time.Second
	// After a start, a TTL check has its TTL or maxRenewalGrace, whichever is shorter, to be renewed:
	// nobody could renew it while the agent was away. That holds unless it ran out more than maxAbsence ago.
	maxRenewalGrace = time.Minute
	maxAbsence      = 10 * time.Minute
)

// A saveQueue holds the files that have yet to be written.
type saveQueue struct {
	files   map[fileKey]bool
	failing bool          // the directory is marked as outdated
	wake    chan struct{} // asks keepSaved for a round
}

// saveLater queues a file for keepSaved. It needs r.mu.
func (r *Registry) saveLater(key fileKey) {
	if r.disk.dir == "" {
		return
	}
	r.unsaved.files[key] = true
	select {
	case r.unsaved.wake <- struct{}{}:
	default:
	}
}

// save writes a file as its entries stand. If that fails, it leaves the file queued and returns false. It needs r.mu.
func (r *Registry) save(key fileKey) bool {
	err := r.disk.write(key, r.record(key))
	if err == nil {
		delete(r.unsaved.files, key)
		return true
	}
	if !r.unsaved.failing {
		r.unsaved.failing = true
		markErr := r.disk.markOutdated()
		r.config.Logger.Warn("cannot save the results of checks, and will keep trying", "error", errors.Join(err, markErr))
	}
	r.saveLater(key)
	return false
}

// saveQueued writes the queued files, and stops at the first failure. It takes r.mu for one file at a time.
func (r *Registry) saveQueued() (saved bool) {
	r.mu.Lock()
	files := slices.Collect(maps.Keys(r.unsaved.files))
	r.mu.Unlock()
	for _, key := range files {
		if !r.saveIfQueued(key) {
			return false
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved.failing && len(r.unsaved.files) == 0 {
		err := r.disk.clearOutdated()
		r.unsaved.failing = err != nil
	}
	return true
}

func (r *Registry) saveIfQueued(key fileKey) (saved bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unsaved.files[key] {
		return true
	}
	return r.save(key)
}

func (r *Registry) keepSaved() {
	for {
		select {
		case <-r.unsaved.wake:
		case <-r.running.Done():
			r.saveQueued()
			return
		}
		if saved := r.saveQueued(); !saved {
			wait.Sleep(r.running, saveRetry)
		}
	}
}

// restore prepares a check that was read from disk. current is its file's record.Current,
// and outdated says that the agent failed to save some results before it stopped.
func (chk *checkEntry) restore(current, outdated bool) {
	chk.mayBeStale = !current || outdated
	if chk.kind() != check.TTL {
		if !current { // the last release saved no later results
			chk.Result = check.Result{Status: chk.Status}
		}
		return
	}
	grace := time.Now().Add(min(chk.TTL, maxRenewalGrace))
	if chk.Expires.Before(grace) && (outdated || time.Since(chk.Expires) < maxAbsence) {
		chk.Expires = grace
	}
}

// adoptResults gives the catalog's result to each check whose saved result may be stale,
// unless the check has had a new result since the agent started. It needs r.mu.
func (r *Registry) adoptResults(stored []*catalog.Check) {
	for _, row := range stored {
		chk := r.checks[row.CheckID]
		if chk != nil && chk.mayBeStale && chk.ServiceID == row.ServiceID && string(chk.Type()) == row.Type {
			r.setResult(chk, check.Result{Status: row.Status, Output: row.Output})
		}
	}
	for _, chk := range r.checks {
		chk.mayBeStale = false
	}
}
