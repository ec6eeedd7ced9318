package route

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
)

// UnlimitedBody is the MaxBody of a route that answers with a Tunnel.
const UnlimitedBody = math.MaxInt64

// A body is read in chunks. One that fits in the first needs no room among the uploads.
const chunkSize = 64 << 10

// What a body is taken to cost while its handler runs, in bytes of memory.
const (
	byteCost   = 4
	objectCost = 2 << 10
	tokenCost  = 320 // a JSON value, or a token of HCL within a string
	maxTokens  = 1 << 19

	// maxParseMemory bounds the cost of all requests together. One that costs more runs alone.
	maxParseMemory = 256 << 20
	// freeParseMemory is what a request may cost without waiting its turn.
	freeParseMemory = 1 << 20
)

// parseMemory is shared by all routers, as the process's memory is.
var parseMemory = semaphore.NewWeighted(maxParseMemory)

// How long a request waits for memory. An unread body on the cluster port would hold up the sender's other requests.
const (
	maxMemoryWait          = time.Minute
	maxForwardedMemoryWait = time.Second
)

// A requestBody is read once, and kept in case the request must be passed on.
type requestBody struct {
	read     bool
	bytes    []byte
	err      error // in place of bytes, so that a part is never taken for the whole
	upload   *upload
	reserved int64 // of parseMemory
}

// A cappedBody is one of unknown length, limited to the route's MaxBody.
type cappedBody struct {
	io.ReadCloser
	whole io.ReadCloser
}

// limitBody applies the route's MaxBody, and drops the body of a read.
func limitBody(r *Request) error {
	if r.ContentLength > r.route.MaxBody {
		return tooLarge(r.route)
	}
	if r.ContentLength != 0 && r.route.path != link.BatchPath && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		// Left unread during a blocking query, it would hold up the other requests on its connection.
		_ = r.Body.Close()
		r.Body = http.NoBody
		r.ContentLength = 0
		r.Warn("the body of a " + r.Method + " request has no effect")
	}
	if r.ContentLength < 0 {
		r.Body = cappedBody{http.MaxBytesReader(nil, r.Body, r.route.MaxBody), r.Body}
	}
	return nil
}

func tooLarge(route *entry) error {
	return wire.Errorf(http.StatusRequestEntityTooLarge, "Request body too large, max size: %d bytes", route.MaxBody)
}

// Bytes returns the whole body, for a handler that does not parse it.
func (r *Request) Bytes() ([]byte, error) {
	if !r.body.read {
		r.body.read = true
		r.body.bytes, r.body.err = readBody(r)
	}
	return r.body.bytes, r.body.err
}

// Document returns the whole body, for a handler that parses it as HCL or JSON, once there is memory for that.
func (r *Request) Document() ([]byte, error) {
	text, err := r.Bytes()
	if err != nil {
		return nil, err
	}
	return text, reserveParseMemory(r, text, 0)
}

// Decode reads a JSON body into v, as wire.API.Decode says, once there is memory for that.
func (r *Request) Decode(v any) error {
	text, err := r.Bytes()
	if err != nil {
		return err
	}
	if r.fromKnownNode() {
		return wire.DecodeTrusted(text, v)
	}
	return r.API().Decode(text, v, func(text []byte, objects int) error { return reserveParseMemory(r, text, objects) })
}

// DecodeOptional is Decode, except that an empty body leaves v as it is.
func (r *Request) DecodeOptional(v any) error {
	if text, err := r.Bytes(); len(text) == 0 {
		return err
	}
	return r.Decode(v)
}

const uploadTimeout = time.Hour

// AllowUpload gives the client uploadTimeout to send a large body, in place of the server's usual limit.
func (r *Request) AllowUpload() {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(uploadTimeout))
}

// readBody reads a small body at once, and so a node's, which must wait behind no user's.
func readBody(r *Request) ([]byte, error) {
	if r.Body == http.NoBody {
		return []byte{}, nil
	}
	if r.ContentLength >= 0 && r.ContentLength < chunkSize || r.fromKnownNode() {
		return readAll(r.Body, r.route)
	}
	first, err := readAll(io.LimitReader(r.Body, chunkSize), r.route)
	if err != nil || len(first) < chunkSize {
		return first, err
	}
	if r.route.takesToken() {
		if err := r.RequireSomeRight(); err != nil {
			return nil, err
		}
	}
	return readUpload(r, first)
}

func readAll(from io.Reader, route *entry) ([]byte, error) {
	text, err := io.ReadAll(from)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(route)
	}
	if err != nil {
		return nil, wire.BadRequest("Request body could not be read: %v", err)
	}
	return text, nil
}

// readUpload reads the rest of a large body, each chunk once there is room for it.
func readUpload(r *Request, first []byte) ([]byte, error) {
	timeout := maxMemoryWait
	if r.sender != nil {
		timeout = maxForwardedMemoryWait
	}
	control := http.NewResponseController(r.w)
	u := uploads.begin(func() { _ = control.SetReadDeadline(time.Now()) })
	r.body.upload = u
	chunks := [][]byte{first}
	for {
		if err := awaitMemory(r.Context(), timeout, func(ctx context.Context) error { return u.beginRead(ctx, chunkSize) }); err != nil {
			return nil, err
		}
		chunk, err := readAll(io.LimitReader(r.Body, chunkSize), r.route)
		if err = cmp.Or(u.endRead(), err); err != nil {
			return nil, err
		}
		chunks = append(chunks, chunk)
		if len(chunk) < chunkSize {
			return bytes.Join(chunks, nil), nil
		}
	}
}

func awaitMemory(ctx context.Context, timeout time.Duration, acquire func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := acquire(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return overloaded("too many large requests are under way")
	}
	return err
}

// reserveParseMemory waits for the memory that it takes to parse text, which holds that many objects.
func reserveParseMemory(r *Request, text []byte, objects int) error {
	if r.body.reserved > 0 || r.fromKnownNode() {
		return nil
	}
	tokens := min(hcltree.EstimateTokens(text), maxTokens)
	cost := min(r.route.Memory+int64(byteCost*len(text)+objectCost*objects+tokenCost*tokens), maxParseMemory)
	if cost <= freeParseMemory {
		return nil
	}
	err := awaitMemory(r.Context(), maxMemoryWait, func(ctx context.Context) error { return parseMemory.Acquire(ctx, cost) })
	if err == nil {
		r.body.reserved = cost
	}
	return err
}

// releaseParseMemory is called once the handler has returned.
func (b *requestBody) releaseParseMemory() {
	if b.reserved > 0 {
		parseMemory.Release(b.reserved)
		b.reserved = 0
	}
}

var errBodyReleased = errors.New("bug: the body was read after its handler had returned")

// release gives back all the body's memory. It comes before the reply, which the client may be slow to read.
func (b *requestBody) release() {
	b.releaseParseMemory()
	if b.upload != nil {
		b.upload.end()
		*b = requestBody{read: true, err: errBodyReleased}
	}
}
