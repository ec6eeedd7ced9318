//go:build linux

package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// greetingTime is how long the first agent is kept waiting for a retired supervisor that has not greeted.
	greetingTime = 3 * time.Second
	// redialTime is the pause before a retired supervisor that hung up is dialled again, to see whether it has exited.
	redialTime = 10 * time.Millisecond
	// maxSignals is how many signals may wait for a retired supervisor that does not read.
	maxSignals = 4096
)

// A retiredSupervisor is an earlier supervisor that still has tasks. The current one is its agent.
type retiredSupervisor struct {
	socket  string
	dropped atomic.Bool // this supervisor has been replaced too, and leaves it to the next

	// Only the goroutine of loop touches these.
	live     map[string]bool // its runs that are not over; nil while it has not greeted
	requests chan request    // nil unless connected
}

// hangUp ends the connection after the requests that wait. The supervisor then exits, if it has no task.
func (r *retiredSupervisor) hangUp() {
	if r.requests != nil {
		close(r.requests)
		r.requests = nil
	}
}

// followRetired connects to every retired supervisor.
func (s *server) followRetired() {
	sockets, _ := filepath.Glob(retiredPrefix + "*")
	for _, socket := range sockets {
		r := &retiredSupervisor{socket: socket}
		s.retired = append(s.retired, r)
		go s.follow(r)
	}
}

// follow has no deadline: only a socket on which nobody listens proves that a supervisor has gone.
func (s *server) follow(r *retiredSupervisor) {
	for ; !r.dropped.Load(); time.Sleep(redialTime) {
		conn, err := dial(".", r.socket, time.Time{})
		if nobodyListens(err) {
			s.events <- func() { s.retiredExited(r) }
			return
		} else if err == nil {
			s.relay(r, conn)
		}
	}
}

// relay passes requests and responses on until the connection ends.
func (s *server) relay(r *retiredSupervisor, conn *connection) {
	defer conn.Close()
	requests := make(chan request, maxSignals)
	go func() {
		for next := range requests {
			_ = conn.out.Encode(next) // the reader notices a broken connection
		}
		_ = conn.CloseWrite()
	}()
	s.events <- func() {
		r.live = map[string]bool{}
		r.requests = requests
		s.retiredReported(r, conn.Runs...)
		s.endOrphans()
	}
	for {
		var n response
		if conn.in.Decode(&n) != nil {
			break
		}
		if n.Run != nil {
			s.events <- func() { s.retiredReported(r, *n.Run) }
		}
	}
	s.events <- func() {
		r.hangUp()
		r.live = nil
	}
}

func (s *server) retiredReported(r *retiredSupervisor, runs ...Run) {
	if r.dropped.Load() {
		r.hangUp()
		return
	}
	for _, run := range runs {
		if run.over() {
			delete(r.live, run.ID)
		} else {
			r.live[run.ID] = true
		}
		s.updateRelayed(run)
	}
	if len(r.live) == 0 {
		r.hangUp()
	}
}

// updateRelayed records what a retired supervisor says of a run. A retired supervisor is never told
// to forget, so it also lists runs that have been forgotten, and whose ID may be in use again.
func (s *server) updateRelayed(run Run) {
	c := s.runs[run.ID]
	if c == nil && !run.over() { // somebody removed its file
		c = s.addInherited(run)
	}
	if c == nil || !c.relayed || !c.Started.Equal(run.Started) {
		return
	}
	c.Run = run
	if run.over() {
		s.finish(c)
		return
	}
	s.send(response{Run: &c.Run})
	signals := c.signals
	c.signals = nil
	for _, signal := range signals {
		_ = s.forward(c, signal) // the agent has had its answer
	}
}

func (s *server) retiredExited(r *retiredSupervisor) {
	if r.dropped.Load() {
		return
	}
	s.retired = slices.DeleteFunc(s.retired, func(other *retiredSupervisor) bool { return other == r })
	_ = os.Remove(r.socket)
	s.restoreSocket()
	s.endOrphans()
}

// restoreSocket keeps trying, as the disk may be full.
func (s *server) restoreSocket() {
	if s.listener.restore() != nil {
		time.AfterFunc(time.Second, func() { s.events <- s.restoreSocket })
	}
}

// ownerOf returns the retired supervisor that says it has the run, or nil.
func (s *server) ownerOf(c *child) *retiredSupervisor {
	for _, r := range s.retired {
		if r.live[c.ID] {
			return r
		}
	}
	return nil
}

// awaitsGreeting reports whether any retired supervisor has yet to say which runs it has.
func (s *server) awaitsGreeting() bool {
	return slices.ContainsFunc(s.retired, func(r *retiredSupervisor) bool { return r.live == nil })
}

// forward sends a signal to a run's retired supervisor, or keeps it until that has greeted. It does not wait for an answer.
func (s *server) forward(c *child, signal syscall.Signal) error {
	r := s.ownerOf(c)
	if r == nil {
		if !slices.Contains(c.signals, signal) {
			c.signals = append(c.signals, signal)
		}
		return nil
	}
	select {
	case r.requests <- request{ID: c.ID, Signal: signal}:
		return nil
	default:
		return errors.New("the task's supervisor, which an earlier version started, does not answer")
	}
}

// retireIfReplaced gives up the runs of other supervisors once a later one has replaced this one.
// The later one connects to each of them itself, so no chain forms.
func (s *server) retireIfReplaced() {
	if !s.listener.replaced() {
		return
	}
	for _, r := range s.retired {
		r.dropped.Store(true)
		r.hangUp()
	}
	s.retired = nil
	for id, c := range s.runs {
		if c.relayed {
			delete(s.runs, id)
			s.live--
		}
	}
}
