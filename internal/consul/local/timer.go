package local

import "time"

// A timer runs a function later, under Registry.mu, unless it is cleared first. A stall of the agent postpones it.
type timer struct{ pending *time.Timer }

func (t *timer) isSet() bool { return t.pending != nil }

func (t *timer) clear() {
	if t.isSet() {
		t.pending.Stop()
		t.pending = nil
	}
}

// setTimer makes t call fire after that time, in place of whatever t was set to do.
func (r *Registry) setTimer(t *timer, after time.Duration, fire func()) {
	t.clear()
	due := r.clock.Now().Add(after)
	var pending *time.Timer
	pending = time.AfterFunc(after, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if t.pending != pending {
			return
		}
		if left := due.Sub(r.clock.Now()); left > 0 {
			pending.Reset(left)
			return
		}
		t.pending = nil
		fire()
	})
	t.pending = pending
}
