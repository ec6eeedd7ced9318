package link

import (
	"net/http"
	"sync/atomic"

	"muster/internal/api/wire"
)

// LargeReply is the most that fits in a socket's buffer, and so costs nothing however slowly it is read.
const LargeReply = 64 << 10

// Replies that an agent passes on may take this share of a budget, since a client agent is often a small machine.
const forwardedShare = 4

// A ReplyBudget counts the bytes of the large replies that clients have yet to read.
type ReplyBudget struct {
	Limit  int64
	unsent atomic.Int64
}

// Exceeded reports whether more than the limit is waiting.
func (b *ReplyBudget) Exceeded() bool { return b.unsent.Load() > b.Limit }

// Hold counts a body until release. One that several readers share counts once.
func (b *ReplyBudget) Hold(body *Body) (release func()) {
	if body.readers.Add(1) == 1 {
		b.unsent.Add(int64(len(body.Bytes)))
	}
	return func() {
		if body.readers.Add(-1) == 0 {
			b.unsent.Add(-int64(len(body.Bytes)))
		}
	}
}

// Reserve counts a server's reply until release, or refuses it if there is no room.
// One that is alone is always admitted. A nil budget admits everything.
func (b *ReplyBudget) Reserve(bytes int64) (release func(), err error) {
	if b == nil || bytes <= LargeReply {
		return func() {}, nil
	}
	release = func() { b.unsent.Add(-bytes) }
	total := b.unsent.Add(bytes)
	if total > bytes && total > b.Limit/forwardedShare {
		release()
		return nil, wire.Errorf(http.StatusServiceUnavailable, "The agent is overloaded: too many large replies wait for slow readers. Try again later.")
	}
	return release, nil
}
