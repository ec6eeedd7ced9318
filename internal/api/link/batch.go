package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/acl"
	"muster/internal/cluster"
)

// BatchPath is the route that answers several reads in one round trip. Its body is a list of BatchedRead, and
// its reply a list of BatchedReply, both in CBOR. The server authorises and answers each read as if it had come alone.
// It is a GET, so that it is repeated on another server after any failure.
const BatchPath = "/v1/muster/node/reads"

const (
	// MaxBatch is how many reads a batch may hold, and maxBatchedBytes how long one of them may be.
	MaxBatch        = 128
	maxBatchedBytes = 4 << 10
	// batchDelay is the longest that a read waits for the round trip before it to end.
	batchDelay = 4 * time.Millisecond
	// After a batch of minReadsToAwait reads or more, the next waits for those readers to return, for at most twice the time of the round trip.
	// Busy readers would otherwise settle into two groups that take turns, and need twice the round trips.
	minReadsToAwait = 16
	// batchRetry is how long reads go alone after a server of the last release, which lacks the route.
	batchRetry = 10 * time.Second
)

// A BatchedRead is a GET, with what Sender has of it.
type BatchedRead struct {
	_           struct{} `cbor:",toarray"`
	Path        string   // escaped, with its query
	Token       acl.Secret
	Slot        string
	ForItself   bool
	Purpose     string
	WantsCaller bool
	Polling     bool
	Digest      *string // as DigestHeader
}

// Sender returns the Sender of the read, given that of its batch.
func (b *BatchedRead) Sender(batch Sender) *Sender {
	return &Sender{
		API: batch.API, Agent: batch.Agent, NodeSecret: batch.NodeSecret, Level: batch.Level, Batched: true,
		Token: b.Token, Slot: b.Slot, ForItself: b.ForItself, Purpose: b.Purpose, WantsCaller: b.WantsCaller,
	}
}

// A BatchedReply answers the read at its place in the list. A read whose Status is 0, or that has no reply, must be sent again alone.
// A read that is ForItself gets nothing but 304 if the reply has its Digest.
type BatchedReply struct {
	_      struct{} `cbor:",toarray"`
	Status int
	Header string // from JoinHeader
	Body   []byte
}

// batchDecoding takes any bytes as a string, as HTTP does in a path or a header. It refuses a longer list before it builds any of it.
var batchDecoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: MaxBatch}.DecMode() // these options are valid

// DecodeBatch reads the body of a request for BatchPath.
func DecodeBatch(body []byte) (reads []BatchedRead, err error) {
	err = batchDecoding.Unmarshal(body, &reads)
	return reads, err
}

// JoinHeader returns a header's names and values in turn, each on a line. One string is much cheaper to decode than many.
// As in HTTP, a line break in a value becomes a space.
func JoinHeader(header http.Header) string {
	joined := make([]byte, 0, 512)
	for name, values := range header {
		for _, value := range values {
			joined = append(append(joined, name...), '\n')
			joined = append(append(joined, strings.ReplaceAll(value, "\n", " ")...), '\n')
		}
	}
	return string(joined)
}

func (b *BatchedReply) reply() Reply {
	if b.Status == http.StatusNotModified {
		return Reply{Status: b.Status}
	}
	values := make([]string, strings.Count(b.Header, "\n")/2)
	header := make(http.Header, len(values))
	rest := b.Header
	for i := range values {
		var name string
		name, rest, _ = strings.Cut(rest, "\n")
		values[i], rest, _ = strings.Cut(rest, "\n")
		if earlier, repeated := header[name]; repeated {
			header[name] = append(earlier, values[i])
		} else {
			header[name] = values[i : i+1 : i+1]
		}
	}
	return Reply{b.Status, header, &Body{Bytes: b.Body}}
}

// A batcher collects the reads of one consistency that arrive while another is under way.
// A batch is sent only after all its reads have arrived, so none gets an older answer than it would alone.
type batcher struct {
	mu       sync.Mutex
	inFlight int
	open     *batch    // that a new read joins, or nil
	after    time.Time // until which reads go alone
}

type batch struct {
	reads    []BatchedRead
	deadline time.Time // the latest of its readers'; zero if one has none
	timer    *time.Timer
	due      time.Time // when timer sends it
	awaited  int       // if not 0, it is sent as soon as it has so many reads
	readers  int       // that still wait; batcher.mu guards it

	abandoned context.Context // ends when no reader is left
	abandon   context.CancelFunc

	done    chan struct{} // closed when replies and err are set
	replies []BatchedReply
	err     error
}

// fetchBatched answers a read, in a batch if others are under way. alone sends it by itself.
func (l *Link) fetchBatched(ctx context.Context, consistency cluster.Consistency, read BatchedRead, alone func() (Reply, error)) (Reply, error) {
	if l.OverWAN || len(read.Path)+len(read.Token)+len(read.Purpose) > maxBatchedBytes {
		return alone()
	}
	b, place := l.join(ctx, consistency, read)
	if b == nil {
		defer l.endRoundTrip(consistency, 1, 0)
		return alone()
	}
	select {
	case <-b.done:
	case <-ctx.Done():
		l.leave(consistency, b, ctx.Err())
		return Reply{}, ctx.Err()
	}
	switch {
	case b.err != nil:
		return Reply{}, b.err
	case place >= len(b.replies) || b.replies[place].Status == 0:
		return alone()
	}
	return b.replies[place].reply(), nil
}

// join adds a read to the open batch. It returns nil if the caller is to send the read itself, and then call endRoundTrip.
func (l *Link) join(ctx context.Context, consistency cluster.Consistency, read BatchedRead) (b *batch, place int) {
	q := &l.batchers[consistency]
	deadline, _ := ctx.Deadline()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.inFlight == 0 && q.open == nil || !q.after.IsZero() && time.Now().Before(q.after) {
		q.inFlight++
		return nil, 0
	}
	if q.open == nil {
		q.open = l.newBatch(consistency)
	}
	b = q.open
	if len(b.reads) == 0 || deadline.IsZero() || !b.deadline.IsZero() && deadline.After(b.deadline) {
		b.deadline = deadline
	}
	b.reads = append(b.reads, read)
	b.readers++
	if len(b.reads) == MaxBatch || len(b.reads) == b.awaited {
		l.sendOpen(consistency)
	}
	return b, len(b.reads) - 1
}

func (l *Link) newBatch(consistency cluster.Consistency) *batch {
	q := &l.batchers[consistency]
	b := &batch{reads: make([]BatchedRead, 0, MaxBatch/4), due: time.Now().Add(batchDelay), done: make(chan struct{})}
	b.abandoned, b.abandon = context.WithCancel(context.Background())
	b.timer = time.AfterFunc(batchDelay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.open == b {
			l.sendOpen(consistency)
		}
	})
	return b
}

// leave ends a batch that has no reader left. One that is about to meet its deadline goes on, since its server then counts as failed.
func (l *Link) leave(consistency cluster.Consistency, b *batch, cause error) {
	q := &l.batchers[consistency]
	q.mu.Lock()
	defer q.mu.Unlock()
	b.readers--
	if b.readers > 0 || errors.Is(cause, context.DeadlineExceeded) && !b.deadline.IsZero() {
		return
	}
	if q.open == b {
		q.open = nil
	}
	b.abandon()
}

// endRoundTrip sends the open batch, or has it wait for the readers that were just answered.
func (l *Link) endRoundTrip(consistency cluster.Consistency, answered int, took time.Duration) {
	q := &l.batchers[consistency]
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	if answered < minReadsToAwait {
		if q.open != nil {
			l.sendOpen(consistency)
		}
		return
	}
	if q.open == nil {
		q.open = l.newBatch(consistency)
	}
	q.open.awaited = len(q.open.reads) + answered
	q.open.timer.Reset(min(time.Until(q.open.due), 2*took))
}

// sendOpen closes the open batch and sends it. The caller holds the batcher's lock.
func (l *Link) sendOpen(consistency cluster.Consistency) {
	q := &l.batchers[consistency]
	b := q.open
	q.open = nil
	b.timer.Stop()
	if len(b.reads) == 0 {
		b.abandon()
		return
	}
	q.inFlight++
	go func() {
		defer b.abandon()
		began := time.Now()
		b.replies, b.err = l.sendBatch(consistency, b)
		l.endRoundTrip(consistency, len(b.replies), time.Since(began))
		close(b.done)
	}()
}

var batchQueries = [...]string{cluster.Leased: "", cluster.Stale: "?stale", cluster.Consistent: "?consistent"}

// sendBatch returns an error only if no server could be reached.
func (l *Link) sendBatch(consistency cluster.Consistency, b *batch) (replies []BatchedReply, err error) {
	ctx := b.abandoned
	if !b.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, b.deadline)
		defer cancel()
	}
	body, err := cbor.Marshal(b.reads)
	if err != nil {
		return nil, err
	}
	request, err := l.newRequest(ctx, http.MethodGet, BatchPath+batchQueries[consistency], bytes.NewReader(body), "", "")
	if err != nil {
		return nil, err
	}
	reply, err := l.fetch(request, cluster.Target{Any: consistency == cluster.Stale}, nil)
	if err != nil {
		return nil, err
	}
	if reply.Status == http.StatusNotFound {
		q := &l.batchers[consistency]
		q.mu.Lock()
		defer q.mu.Unlock()
		q.after = time.Now().Add(batchRetry)
	}
	if reply.Status != http.StatusOK {
		return nil, nil // each read then gets the refusal that is its own
	}
	if err := batchDecoding.Unmarshal(reply.Body.Bytes, &replies); err != nil {
		return nil, fmt.Errorf("read the server's reply: %w", err)
	}
	return replies, nil
}
