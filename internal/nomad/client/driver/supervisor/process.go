//go:build linux

package supervisor

import (
	"slices"
	"syscall"
	"time"
)

// scanEvery is how long one reading of the process table serves every task.
const scanEvery = time.Second

// A Process is one run of a task, as the agent holds it.
type Process struct {
	ID      string
	PID     int
	Started time.Time
	Run     Run // as it was first reported

	client         *Client
	launched       chan struct{}
	launchReported bool   // launched is closed
	fault          string // set before launched is closed
	done           chan struct{}
	outcome        Run // set before done is closed
}

// Launched is closed once the task has started, or Fault says why it never will.
func (p *Process) Launched() <-chan struct{} { return p.launched }

// Fault waits for Launched.
func (p *Process) Fault() string {
	<-p.launched
	return p.fault
}

// Done is closed once all the run's processes are gone and its output is written.
func (p *Process) Done() <-chan struct{} { return p.done }

// Outcome waits for Done.
func (p *Process) Outcome() Run {
	<-p.done
	return p.outcome
}

// Signal signals the run's first process, unless that has exited.
func (p *Process) Signal(signal syscall.Signal) error {
	return p.client.call(request{ID: p.ID, Signal: signal})
}

// Forget drops the record of a run that is over.
func (p *Process) Forget() error {
	err := p.client.call(request{ID: p.ID, Forget: true})
	p.client.mu.Lock()
	defer p.client.mu.Unlock()
	delete(p.client.processes, p.ID)
	return err
}

// Members returns the run's processes, as they were at a time within the last second.
func (p *Process) Members() ([]Member, time.Time) {
	c := p.client
	c.mu.Lock()
	all, at := c.table, c.scanned
	c.mu.Unlock()
	if time.Since(at) > scanEvery || at.Before(p.Started.Add(scanEvery)) {
		all = scan()
		at = time.Now()
		c.mu.Lock()
		c.table = all
		c.scanned = at
		c.mu.Unlock()
	}
	// The run's supervisor, which may be a retired one, is the parent of its first process and of its orphans.
	first := slices.IndexFunc(all, func(m Member) bool { return m.PID == p.PID && m.startTime == p.Run.Birth })
	if first < 0 {
		return nil, at
	}
	supervisor := all[first].parent
	leaders := map[int]bool{}
	for _, other := range c.All() {
		leaders[other.PID] = true
	}
	return all.trees(func(m Member) bool {
		return m.parent == supervisor && (m.session == p.PID || !leaders[m.session] && m.runID() == p.ID)
	}), at
}
