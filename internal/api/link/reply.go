package link

import (
	"bytes"
	"fmt"
	"net/http"
	"sync/atomic"

	"muster/internal/cluster"
)

// A Reply is a server's reply, read to its end. Several readers may share it, so none may change it.
type Reply struct {
	Status int
	Header http.Header
	Body   *Body
}

// A Body is the body of a reply that several clients may be sent at once.
type Body struct {
	Bytes   []byte
	readers atomic.Int32 // counted by ReplyBudget.Hold

	translated, compressed derived
}

// failed reports whether the server could not answer, and may on another try.
func (r Reply) failed() bool {
	return r.Status >= http.StatusInternalServerError || r.Status == http.StatusTooManyRequests
}

// fetch is send for a reply that is held in memory. A read whose reply breaks off is repeated once.
// A reply for a client must fit in budget. The agent's own calls have a nil budget.
func (l *Link) fetch(request *http.Request, target cluster.Target, budget *ReplyBudget) (Reply, error) {
	for mayRepeat := request.Method == http.MethodGet; ; mayRepeat = false {
		reply, err := l.send(request, target)
		if err != nil {
			return Reply{}, err
		}
		release, err := budget.Reserve(reply.ContentLength)
		if err != nil {
			_ = reply.Body.Close()
			return Reply{}, err
		}
		expected := min(max(reply.ContentLength, 0), maxKnownBytes)
		body := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
		_, err = body.ReadFrom(reply.Body)
		release()
		_ = reply.Body.Close()
		if err == nil {
			return Reply{reply.StatusCode, reply.Header, &Body{Bytes: body.Bytes()}}, nil
		}
		if !mayRepeat {
			return Reply{}, fmt.Errorf("read the server's reply: %w", err)
		}
	}
}
