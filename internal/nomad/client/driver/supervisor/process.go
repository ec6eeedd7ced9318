//go:build linux

package supervisor

import (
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
	tree := c.tree
	c.mu.Unlock()
	if tree == nil || time.Since(tree.at) > scanEvery || tree.at.Before(p.Started.Add(scanEvery)) {
		tree = newProcessTree(scan(), c.All())
		c.mu.Lock()
		c.tree = tree
		c.mu.Unlock()
	}
	return tree.membersOf(p), tree.at
}
