package proxy

import (
	"context"
	"sync"
	"time"
)

// linger is how long something that nobody holds is kept, in case the next plan wants it.
const linger = time.Minute

// A shared keeps one value for each key, such as a watch and its connections, for as long as anybody holds it.
type shared[K comparable, V any] struct {
	mu   sync.Mutex
	held map[K]*holding[V]
}

type holding[V any] struct {
	value   V
	holders int
	end     context.CancelFunc
}

// hold returns the value for key, which lasts at least until holder ends. If there is none, open makes it, with a context that ends with the value or with alive.
func (s *shared[K, V]) hold(holder, alive context.Context, key K, open func(context.Context) V) V {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil {
		s.held = map[K]*holding[V]{}
	}
	h := s.held[key]
	if h == nil {
		ctx, end := context.WithCancel(alive)
		h = &holding[V]{value: open(ctx), end: end}
		s.held[key] = h
	}
	h.holders++
	context.AfterFunc(holder, func() { time.AfterFunc(linger, func() { s.release(key, h) }) })
	return h.value
}

func (s *shared[K, V]) release(key K, h *holding[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.holders--
	if h.holders == 0 {
		h.end()
		delete(s.held, key)
	}
}

// rereadAfter is how long a certificate's file is trusted not to have changed.
const rereadAfter = 5 * time.Second

// reread returns a function that gives what read last gave, and calls that again once rereadAfter has passed.
// A failure, as while a file is being replaced, leaves the last value in use.
func reread[T any](read func() (*T, error)) func() (*T, error) {
	var mu sync.Mutex
	var last *T
	var failure error
	var at time.Time
	return func() (*T, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(at) > rereadAfter {
			at = time.Now()
			var fresh *T
			if fresh, failure = read(); failure == nil {
				last = fresh
			}
		}
		if last == nil {
			return nil, failure
		}
		return last, nil
	}
}
