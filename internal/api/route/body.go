package route

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"muster/internal/acl"
	"muster/internal/lib/hcltree"
)

// A body is read in chunks. One that fits in the first needs no room among the uploads.
const chunkSize = 64 << 10

// What a body is taken to cost while its handler runs, in bytes of memory.
const (
	byteCost   = 4
	objectCost = 2 << 10
	tokenCost  = 320 // a JSON value, or a token of HCL within a string
	maxTokens  = 1 << 19

	// maxWork bounds the cost of all requests together. One that costs more runs alone.
	maxWork = 256 << 20
	// smallWork is what a request may cost without waiting its turn.
	smallWork = 1 << 20
)

// work is shared by all routers, as the process's memory is.
var work = semaphore.NewWeighted(maxWork)

// How long a request waits for memory. An unread body on the cluster port would hold up the sender's other requests.
const (
	maxRoomWait          = time.Minute
	maxForwardedRoomWait = time.Second
)

// A requestBody is read once, and kept in case the request must be passed on.
type requestBody struct {
	read   bool
	bytes  []byte
	err    error // in place of bytes, so that a part is never taken for the whole
	upload *upload
	work   int64 // taken from the budget
}

// Bytes returns the whole body, for a handler that does not parse it.
func (r *Request) Bytes() ([]byte, error) {
	if !r.body.read {
		r.body.read = true
		r.body.bytes, r.body.err = r.readBody()
	}
	return r.body.bytes, r.body.err
}

// Document returns the whole body, for a handler that parses it as HCL or JSON, once there is memory for that.
func (r *Request) Document() ([]byte, error) {
	text, err := r.Bytes()
	if err != nil {
		return nil, err
	}
	return text, r.reserve(text, 0)
}

// discardBody drops the body of a read. Left unread during a blocking query, it would hold up the other requests on its connection.
func (r *Request) discardBody() {
	_ = r.Body.Close() // nothing of it is needed
	r.Body, r.ContentLength = http.NoBody, 0
	r.Warn("the body of a " + r.Method + " request has no effect")
}

// fromNode reports whether a known node sent the request for itself. Those wait behind no user's.
func (r *Request) fromNode() bool { return r.route.Node && !r.route.Enrols }

func (r *Request) readBody() ([]byte, error) {
	if r.ContentLength >= 0 && r.ContentLength < chunkSize || r.fromNode() {
		return r.readChunk(r.Body)
	}
	first, err := r.readChunk(io.LimitReader(r.Body, chunkSize))
	if err != nil || len(first) < chunkSize {
		return first, err
	}
	if err := r.requireSomeRight(); err != nil {
		return nil, err
	}
	return r.readRest(first)
}

func (r *Request) readChunk(from io.Reader) ([]byte, error) {
	chunk, err := io.ReadAll(from)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, r.tooLarge()
	} else if err != nil {
		return nil, BadRequest("Request body could not be read: %v", err)
	}
	return chunk, nil
}

func (r *Request) readRest(first []byte) ([]byte, error) {
	patience := maxRoomWait
	if r.origin != nil {
		patience = maxForwardedRoomWait
	}
	control := http.NewResponseController(r.w)
	u := uploads.begin(func() { _ = control.SetReadDeadline(time.Now()) })
	r.body.upload = u
	for chunks := [][]byte{first}; ; {
		if err := r.awaitMemory(patience, func(ctx context.Context) error { return u.beginRead(ctx, chunkSize) }); err != nil {
			return nil, err
		}
		chunk, err := r.readChunk(io.LimitReader(r.Body, chunkSize))
		if cutOff := u.endRead(); cutOff != nil {
			return nil, cutOff
		} else if err != nil {
			return nil, err
		}
		chunks = append(chunks, chunk)
		if len(chunk) < chunkSize {
			return bytes.Join(chunks, nil), nil
		}
	}
}

func (r *Request) awaitMemory(patience time.Duration, acquire func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	err := acquire(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return overloaded("too many large requests are under way")
	}
	return err
}

// requireSomeRight refuses a caller whom no body could help, on a route whose needs depend on the body.
func (r *Request) requireSomeRight() error {
	rt := r.route
	if r.Caller.Authorizer == nil || r.view.checked || rt.unguarded() || len(rt.Filters)+len(rt.Widens) > 0 {
		return nil
	}
	var needs []acl.Need
	for _, permission := range rt.declared {
		needs = append(needs, permission.Anywhere())
	}
	if len(needs) == 0 || slices.ContainsFunc(needs, r.Allows) {
		return nil
	}
	return r.refuse(needs[:1])
}

// reserve waits for the memory that it takes to parse text, which holds that many objects.
func (r *Request) reserve(text []byte, objects int) error {
	if r.body.work > 0 || r.fromNode() {
		return nil
	}
	tokens := min(hcltree.MostTokens(text), maxTokens)
	cost := min(r.route.Work+int64(byteCost*len(text)+objectCost*objects+tokenCost*tokens), maxWork)
	if cost <= smallWork {
		return nil
	}
	err := r.awaitMemory(maxRoomWait, func(ctx context.Context) error { return work.Acquire(ctx, cost) })
	if err == nil {
		r.body.work = cost
	}
	return err
}

// releaseWork gives back what reserve took, once the handler has returned.
func (r *Request) releaseWork() {
	if r.body.work > 0 {
		work.Release(r.body.work)
		r.body.work = 0
	}
}

// releaseBody gives back all the body's memory. It comes before the reply, which the client may be slow to read.
func (r *Request) releaseBody() {
	r.releaseWork()
	if r.body.upload != nil {
		r.body.upload.end()
		r.body = requestBody{read: true, err: errBodyReleased}
	}
}

var errBodyReleased = errors.New("bug: the body was read after its handler had returned")

const uploadTimeout = time.Hour

// AllowUpload gives the client uploadTimeout to send a large body, in place of the server's usual limit.
func (r *Request) AllowUpload() {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(uploadTimeout))
}

func (r *Request) tooLarge() error {
	return Errorf(http.StatusRequestEntityTooLarge, "Request body too large, max size: %d bytes", r.route.MaxBody)
}
