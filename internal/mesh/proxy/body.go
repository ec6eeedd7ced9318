package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// maxKept is how much of a body is kept, so that it can be sent again. One that is known to be no longer is read whole before any of it is sent.
	maxKept = 64 << 10
	// wholeTimeout is how long that may take.
	wholeTimeout = 30 * time.Second
	// stallTimeout is how long the caller of a longer body, or the reader of a response, may make no progress. A gRPC stream may pause for good.
	stallTimeout = time.Minute
)

var errNotKept = errors.New("too much of the body has been sent to send it again")

// A body is a request's body, which each attempt reads from its start.
type body struct {
	x       *exchange
	whole   bool
	reading sync.Mutex // held while the caller's stream is read

	mu        sync.Mutex
	kept      []byte
	dropped   int   // how many bytes came before kept
	err       error // how the caller's stream has ended
	attempt   int
	committed bool // no attempt follows this one
	finished  bool // the handler has returned, so x may not be used
}

// takeBody readies the request's body. If it returns false, it has answered the request.
func (x *exchange) takeBody() bool {
	if x.r.ContentLength == 0 {
		return true
	}
	x.body = &body{x: x}
	control := http.NewResponseController(x.w)
	if x.r.ContentLength < 0 || x.r.ContentLength > maxKept {
		_ = control.EnableFullDuplex()
		return true
	}
	_ = control.SetReadDeadline(time.Now().Add(wholeTimeout))
	whole, err := io.ReadAll(x.r.Body)
	if err != nil {
		x.rejectBody(err)
		return false
	}
	_ = control.SetReadDeadline(time.Time{})
	x.body = &body{whole: true, kept: whole, err: io.EOF}
	return true
}

// open returns the body from its start, and cuts off the last attempt's reader.
func (b *body) open() (io.ReadCloser, error) {
	if b.whole { // net/http knows this type, and sends it in one piece with the headers
		return io.NopCloser(bytes.NewReader(b.kept)), nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropped > 0 {
		return nil, errNotKept
	}
	b.attempt++
	return &bodyReader{body: b, own: b.attempt}, nil
}

// rewind reports whether the body, which may be nil, can be sent again. If so, the last attempt can no longer read it.
func (b *body) rewind() bool {
	if b == nil {
		return true
	}
	_, err := b.open()
	return err == nil
}

func (b *body) with(f func()) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		f()
	}
}

func (b *body) complete() (done bool) {
	b.with(func() { done = errors.Is(b.err, io.EOF) })
	return done
}

// failure returns why the caller's stream broke, or nil.
func (b *body) failure() (err error) {
	b.with(func() { err = b.err })
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (b *body) commit() { b.with(func() { b.committed = true }) }

// finish ends any read that is under way.
func (b *body) finish() {
	b.with(func() {
		if b.err == nil && b.x.r.ProtoMajor == 1 {
			_ = b.x.conn.SetReadDeadline(time.Now())
		}
		b.finished = true
	})
}

type bodyReader struct {
	*body
	own, offset int
	closed      bool
}

// Close leaves the caller's stream open for the next attempt.
func (r *bodyReader) Close() error {
	r.with(func() { r.closed = true })
	return nil
}

func (r *bodyReader) Read(buffer []byte) (int, error) {
	for {
		if n, err := r.readKept(buffer); n > 0 || err != nil || len(buffer) == 0 {
			return n, err
		}
		r.readMore(buffer)
	}
}

func (r *bodyReader) readKept(buffer []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.own != r.attempt || r.finished || r.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	n := copy(buffer, r.kept[r.offset-r.dropped:])
	r.offset += n
	if r.offset < r.dropped+len(r.kept) {
		return n, nil
	}
	if r.committed || len(r.kept) > maxKept {
		r.dropped = r.offset
		r.kept = r.kept[:0]
	}
	return n, r.err
}

// readMore adds to what is kept, unless an earlier attempt's reader has done so meanwhile.
func (r *bodyReader) readMore(buffer []byte) {
	r.reading.Lock()
	defer r.reading.Unlock()
	needed := false
	r.with(func() {
		needed = r.offset == r.dropped+len(r.kept) && r.err == nil && !r.finished
		if needed {
			r.setDeadline(time.Now().Add(stallTimeout))
		}
	})
	if !needed {
		return
	}
	n, err := r.x.r.Body.Read(buffer)
	r.with(func() {
		r.kept = append(r.kept, buffer[:n]...)
		r.err = err
		if !r.finished && (err == nil || errors.Is(err, io.EOF)) {
			r.setDeadline(time.Time{})
			r.x.touch()
		}
	})
}

// setDeadline needs b.mu.
func (b *body) setDeadline(at time.Time) {
	if !b.x.grpc {
		_ = http.NewResponseController(b.x.w).SetReadDeadline(at)
	}
}
