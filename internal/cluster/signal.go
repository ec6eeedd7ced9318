package cluster

import "sync"

// A signal tells any number of goroutines that something changed. The zero value works.
type signal struct {
	mu      sync.Mutex
	channel chan struct{}
}

// next returns a channel that the next fire closes. Take it before looking at what may change.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel == nil {
		s.channel = make(chan struct{})
	}
	return s.channel
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel != nil {
		close(s.channel)
		s.channel = nil
	}
}
