package wait

import "sync"

// A Signal tells any number of goroutines that something changed. The zero value works.
type Signal struct {
	mu      sync.Mutex
	channel chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before looking at what may change.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel == nil {
		s.channel = make(chan struct{})
	}
	return s.channel
}

// Fire wakes everybody who has called Next.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel != nil {
		close(s.channel)
		s.channel = nil
	}
}

// Awaited reports whether anybody has called Next since the last Fire.
func (s *Signal) Awaited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channel != nil
}
