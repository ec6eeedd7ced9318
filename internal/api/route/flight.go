package route

import (
	"context"
	"sync"
	"time"
)

type flightKey struct{ path, secret, slot string }

// A flight is one blocking query upstream.
type flight struct {
	deadline time.Time
	riders   int // guarded by flights.mu
	cancel   context.CancelFunc

	landed chan struct{} // closed when the rest is set
	reply  wholeReply
	err    error
}

type flights struct {
	mu    sync.Mutex
	byKey map[flightKey]*flight
}

// join returns a flight that ends by deadline, started with fly if there is
// none. The flight is called off when its last rider leaves.
func (fs *flights) join(key flightKey, deadline time.Time, fly func(context.Context) (wholeReply, error)) (f *flight, leave func()) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byKey == nil {
		fs.byKey = map[flightKey]*flight{}
	}
	forget := func() {
		if fs.byKey[key] == f {
			delete(fs.byKey, key)
		}
	}
	if f = fs.byKey[key]; f == nil || f.deadline.After(deadline) {
		ctx, cancel := context.WithCancel(context.Background())
		f = &flight{deadline: deadline, cancel: cancel, landed: make(chan struct{})}
		fs.byKey[key] = f
		go func() {
			f.reply, f.err = fly(ctx)
			fs.mu.Lock()
			defer fs.mu.Unlock()
			forget()
			close(f.landed)
		}()
	}
	f.riders++
	return f, func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if f.riders--; f.riders == 0 {
			forget()
			f.cancel()
		}
	}
}
