package wait

import (
	"context"
	"sync"
)

// Locks are one mutex for each key. They take memory only while they are held. The zero value works.
type Locks[K comparable] struct {
	mu   sync.Mutex
	held map[K]chan struct{} // closed when the key is unlocked
}

// Lock waits for a key, and returns the function that unlocks it. It fails only if ctx ends first.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	for {
		l.mu.Lock()
		freed, taken := l.held[key]
		if !taken {
			defer l.mu.Unlock()
			return l.take(key), nil
		}
		l.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Locks[K]) take(key K) (unlock func()) {
	if l.held == nil {
		l.held = map[K]chan struct{}{}
	}
	freed := make(chan struct{})
	l.held[key] = freed
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		close(freed)
	}
}
