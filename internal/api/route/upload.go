package route

import (
	"context"
	"sync"
	"time"
)

const (
	// maxUploadBytes bounds the large bodies in memory. One more body may go past it, so that some request always ends.
	maxUploadBytes = 64 << 20
	// A sender that has kept us waiting for slowUpload loses its room when another needs it.
	slowUpload = 2 * time.Second
	// roomCheck is how often a request that waits for room looks for such a sender.
	roomCheck = 100 * time.Millisecond
)

// uploads is shared by all routers, as the process's memory is.
var uploads = newUploadPool(maxUploadBytes)

// An uploadPool counts the bytes that have arrived, not those announced, so a stalled sender holds only what it has sent.
type uploadPool struct {
	mu          sync.Mutex // guards the rest, and the fields of each upload
	limit, used int64
	open        map[*upload]bool
	over        *upload       // the one that may go past the limit
	freed       chan struct{} // closed and replaced when an upload ends
}

// An upload is one body's share of the pool.
type upload struct {
	pool      *uploadPool
	interrupt func() // ends the read that is under way
	bytes     int64
	waited    time.Duration // for the sender, in earlier reads
	reading   time.Time     // since when; zero between reads
	cutOff    bool
}

func newUploadPool(limit int64) *uploadPool {
	return &uploadPool{limit: limit, open: map[*upload]bool{}, freed: make(chan struct{})}
}

func (p *uploadPool) begin(interrupt func()) *upload {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := &upload{pool: p, interrupt: interrupt}
	p.open[u] = true
	return u
}

// beginRead waits until there is room for n more bytes, or ctx ends.
func (u *upload) beginRead(ctx context.Context, n int64) error {
	for {
		freed := u.take(n)
		if freed == nil {
			return nil
		}
		select {
		case <-freed:
		case <-time.After(roomCheck):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// take returns nil if it has taken n bytes, and otherwise what to wait for.
func (u *upload) take(n int64) <-chan struct{} {
	p := u.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.used+n > p.limit && p.over == nil {
		p.over = u
	}
	if p.used+n > p.limit && p.over != u {
		p.cutOffSlowest()
		return p.freed
	}
	p.used += n
	u.bytes += n
	u.reading = time.Now()
	return nil
}

// cutOffSlowest needs p.mu.
func (p *uploadPool) cutOffSlowest() {
	var slowest *upload
	longest := slowUpload
	for u := range p.open {
		if waited := u.waited + time.Since(u.reading); !u.reading.IsZero() && !u.cutOff && waited > longest {
			slowest, longest = u, waited
		}
	}
	if slowest != nil {
		slowest.cutOff = true
		slowest.interrupt()
	}
}

// endRead returns an error if the upload was cut off.
func (u *upload) endRead() error {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	u.waited += time.Since(u.reading)
	u.reading = time.Time{}
	if u.cutOff {
		return overloaded("this body arrived slowly, and others needed its room")
	}
	return nil
}

func (u *upload) end() {
	p := u.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= u.bytes
	delete(p.open, u)
	if p.over == u {
		p.over = nil
	}
	close(p.freed)
	p.freed = make(chan struct{})
}
