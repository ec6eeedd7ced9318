package route

import (
	"context"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	maxQueuedLists = 16_384
	maxQueueTime   = 10 * time.Second
	// A reply up to largeReply fits in the socket's buffer, so it costs nothing however slowly it is read.
	largeReply     = 64 << 10
	maxUnsentBytes = 1 << 30
	// Replies that an agent passes on may take this share of maxUnsentBytes. A client agent is often a small machine.
	passedShare = 4
	// maxStreamBuffer is how much of a reply HTTP/2 takes in ahead of its reader.
	maxStreamBuffer = 4 << 20
	// A client has sendGrace, and a second for each sendRate bytes, to take a large reply.
	sendGrace = time.Minute
	sendRate  = 64 << 10
)

// A gate lets only a few lists be built at once. Go shares the processors equally
// among goroutines, so a thousand busy handlers would starve Raft of its heartbeats.
type gate struct {
	slots          chan struct{}
	queued, unsent atomic.Int64
	maxUnsent      int64
}

func newGate() *gate {
	return &gate{slots: make(chan struct{}, max(2, runtime.GOMAXPROCS(0))), maxUnsent: maxUnsentBytes}
}

func overloaded(why string) error {
	return Errorf(http.StatusServiceUnavailable, "The server is overloaded: %s. Try again later.", why)
}

func (g *gate) enter(ctx context.Context) error {
	if g.unsent.Load() > g.maxUnsent {
		return overloaded("too many large replies wait for slow readers")
	}
	select {
	case g.slots <- struct{}{}:
		return nil
	default:
	}
	defer g.queued.Add(-1)
	if g.queued.Add(1) > maxQueuedLists {
		return overloaded("too many lists wait to be built")
	}
	select {
	case g.slots <- struct{}{}:
		return nil
	case <-time.After(maxQueueTime):
		return overloaded("this list waited too long to be built")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// evaluateList is evaluate for a handler whose work grows with the state. Such a handler waits for nothing.
func (r *Request) evaluateList() (*answer, error) {
	g := r.router.gate
	if err := g.enter(r.Context()); err != nil {
		return nil, err
	}
	defer func() { <-g.slots }()
	return r.evaluate()
}

// hold counts a large answer as unsent until release, once however many readers share it.
func (g *gate) hold(a *answer) (release func()) {
	if a.readers.Add(1) == 1 {
		g.unsent.Add(int64(len(a.body)))
	}
	return func() {
		if a.readers.Add(-1) == 0 {
			g.unsent.Add(-int64(len(a.body)))
		}
	}
}

// reserve counts a server's reply as unsent until release, or refuses it if there is no room.
// One that is alone is always admitted. A nil gate admits everything.
func (g *gate) reserve(bytes int64) (release func(), err error) {
	if g == nil || bytes <= largeReply {
		return func() {}, nil
	}
	release = func() { g.unsent.Add(-bytes) }
	if total := g.unsent.Add(bytes); total > bytes && total > g.maxUnsent/passedShare {
		release()
		return nil, Errorf(http.StatusServiceUnavailable, "The agent is overloaded: too many large replies wait for slow readers. Try again later.")
	}
	return release, nil
}

// limitSending gives up on a client that does not take a large reply.
func (r *Request) limitSending(bytes int) {
	if bytes > largeReply {
		_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(sendGrace + time.Duration(bytes/sendRate)*time.Second))
	}
}
