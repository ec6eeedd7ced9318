package route

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/stack"
)

const (
	// After maxBatchTime a batch is answered as far as it has got, so that one slow read does not hold up the others.
	maxBatchTime = 20 * time.Millisecond
	// maxBatchBytes bounds the bodies in a batch's reply. No one of them is above link.LargeReply.
	maxBatchBytes = 1 << 20
)

var errNotBatched = wire.Errorf(http.StatusMisdirectedRequest, "that request cannot be part of a batch")

// BatchRoute returns the route by which an agent asks for several reads of Batched routes at once.
func BatchRoute() Route {
	return Route{Pattern: "GET " + link.BatchPath, Doc: "Answer several reads, each with its own token", For: Nodes, Handle: answerBatch}
}

// mayBatch reports whether the request is one that a server answers at once, from its own state.
func (r *Request) mayBatch() bool {
	return r.route.Batched && !r.Query.Has("index") && r.CheckDatacenter(r.Query.Get("dc")) == nil
}

// consistencyInBatch refuses what may not be in a batch. A quorum has confirmed the leader once for all the reads of a consistent one.
func consistencyInBatch(r *Request, asked cluster.Consistency) (cluster.Consistency, error) {
	switch {
	case r.sender == nil || !r.sender.Batched:
	case !r.mayBatch():
		return asked, errNotBatched
	case asked == cluster.Consistent && r.sender.Confirmed:
		return cluster.Leased, nil
	}
	return asked, nil
}

func answerBatch(r *Request) (any, error) {
	body, err := r.Bytes()
	if err != nil {
		return nil, err
	}
	reads, err := link.DecodeBatch(body)
	if err != nil {
		return nil, wire.BadRequest("Invalid batch: %v", err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxBatchTime)
	defer cancel()
	run := &batchRun{router: r.router, sender: *r.sender, confirmed: r.Query.Has("consistent"), replies: make([]link.BatchedReply, len(reads))}
	run.request = (&http.Request{Method: http.MethodGet, Header: http.Header{}, Body: http.NoBody, Host: r.Host, RemoteAddr: r.RemoteAddr}).WithContext(r.Context())
	go func() {
		stack.Grow()
		defer cancel()
		run.answer(ctx, reads)
	}()
	<-ctx.Done()
	encoded, err := cbor.Marshal(run.replies[:run.answered.Load()])
	return Reply{ContentType: "application/cbor", Body: encoded}, err
}

// A batchRun answers the reads of one batch in turn. It may outlive the batch's request by one read.
type batchRun struct {
	router    *Router
	sender    link.Sender
	confirmed bool
	request   *http.Request // used for each read in turn

	replies  []link.BatchedReply
	answered atomic.Int64 // how many of replies are final
}

func (run *batchRun) answer(ctx context.Context, reads []link.BatchedRead) {
	defer func() {
		if cause := recover(); cause != nil { // the read is sent again alone, where the HTTP server deals with this
			run.router.config.Logger.Error("bug in a batched read", "panic", cause)
		}
	}()
	w := &batchWriter{header: http.Header{}, room: maxBatchBytes}
	for i := 0; i < len(reads) && ctx.Err() == nil; i++ {
		if target, err := url.ParseRequestURI(reads[i].Path); err == nil {
			run.replies[i] = run.answerOne(w, target, &reads[i])
		}
		run.answered.Add(1)
	}
}

func (run *batchRun) answerOne(w *batchWriter, target *url.URL, read *link.BatchedRead) link.BatchedReply {
	request := run.request
	request.URL = target
	clear(request.Header)
	if read.Digest != nil {
		request.Header[link.DigestHeader] = []string{*read.Digest}
	}
	if read.Polling {
		request.Header[wire.PollingHeader] = headerTrue
	}
	sender := read.Sender(run.sender)
	sender.Confirmed = run.confirmed
	w.reply = link.BatchedReply{}
	w.known = nil
	if read.ForItself {
		w.known = read.Digest
	}
	clear(w.header)
	run.router.routeSent(w, request, sender)
	// Alone, such a read can fail over to another server.
	if status := w.reply.Status; status == http.StatusMisdirectedRequest || status >= http.StatusInternalServerError {
		return link.BatchedReply{}
	}
	return w.reply
}

// A batchWriter keeps the reply to one read. It drops one for which there is no room.
type batchWriter struct {
	header http.Header
	reply  link.BatchedReply
	room   int
	known  *string // the digest that the read has, if its agent needs no more than to hear that it still holds

	rawQuery string // of the read before, which is mostly the same
	params   wire.Params
}

// parseParams is wire.ParseParams, except that the reads of a batch share the result. A Batched route does not modify it.
func parseParams(w http.ResponseWriter, api wire.API, raw string) (_ wire.Params, err error) {
	batch, batched := w.(*batchWriter)
	if !batched || raw == "" {
		return wire.ParseParams(api, raw)
	}
	if raw != batch.rawQuery {
		batch.rawQuery = ""
		if batch.params, err = wire.ParseParams(api, raw); err != nil {
			return wire.Params{}, err
		}
		batch.rawQuery = raw
	}
	return batch.params, nil
}

func (w *batchWriter) Header() http.Header { return w.header }

func (w *batchWriter) WriteHeader(status int) {
	w.reply.Status = status
	if digest := w.header[link.DigestHeader]; w.known != nil && len(digest) == 1 && digest[0] == *w.known {
		w.reply.Status = http.StatusNotModified
		return
	}
	w.reply.Header = link.JoinHeader(w.header)
}

func (w *batchWriter) Write(body []byte) (int, error) {
	if len(body) > w.room || len(w.reply.Body)+len(body) > link.LargeReply {
		w.reply = link.BatchedReply{}
		return len(body), nil
	}
	w.room -= len(body)
	w.reply.Body = append(w.reply.Body, body...)
	return len(body), nil
}
