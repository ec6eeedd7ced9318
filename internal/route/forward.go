package route

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"muster/internal/cluster"
)

const (
	// maxHeldBody is the highest MaxBody of a route whose body is kept, so that it can go to a second server.
	maxHeldBody   = 128 << 20
	uploadTimeout = time.Hour // for the others
)

// onward returns the path and query to pass on, without the token and the named parameters.
func (r *Request) onward(without ...string) string {
	query := maps.Clone(r.Query)
	for _, name := range append(without, "token") {
		delete(query, name)
	}
	return r.URL.EscapedPath() + "?" + url.Values(query).Encode()
}

// forward passes the request to a server, and its reply to the client.
func (r *Request) forward(target cluster.Target) error {
	link := r.router.config.Link
	var body io.Reader
	if r.route.MaxBody > maxHeldBody {
		// It can be sent only once, so find the leader first.
		if _, err := link.LeaderIndex(r.Context()); err != nil {
			return err
		}
		r.AllowUpload(uploadTimeout)
		body = io.NopCloser(r.Body)
	} else if held, err := r.Bytes(); err != nil {
		return err
	} else if len(held) > 0 {
		body = bytes.NewReader(held)
	}
	secret, slot := link.credentials(r.Secret())
	request, err := link.request(r.Context(), r.Method, r.onward(), body, secret, slot)
	if err != nil {
		return err
	}
	reply, err := link.send(request, target)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return r.relay(reply, reply.Body)
}

func (r *Request) relay(reply *http.Response, body io.Reader) error {
	maps.Copy(r.w.Header(), reply.Header)
	r.w.WriteHeader(reply.StatusCode)
	if _, err := io.Copy(r.w, body); err != nil {
		panic(http.ErrAbortHandler) // the client must not take a part for the whole
	}
	return nil
}

// forwardWatch passes on a blocking query. All the clients of this agent that
// wait for the same thing, with the same token, share one query upstream.
func (r *Request) forwardWatch(target cluster.Target, after uint64, deadline time.Time) error {
	link := r.router.config.Link
	if err := r.router.park(); err != nil {
		return err
	}
	defer r.router.unpark()
	for {
		secret, slot := link.credentials(r.Secret())
		path := r.onward("wait")
		f, leave := link.flights.join(flightKey{path, secret.Reveal(), slot}, deadline, func(ctx context.Context, f *flight) {
			f.fly(ctx, func(ctx context.Context, wait time.Duration) (*http.Response, error) {
				request, err := link.request(ctx, http.MethodGet, path+"&wait="+wait.String(), nil, secret, slot)
				if err != nil {
					return nil, err
				}
				return link.send(request, target)
			})
		})
		select {
		case <-f.landed:
			leave()
		case <-r.Context().Done():
			leave()
			return r.Context().Err()
		}
		if f.err != nil {
			return f.err
		}
		index, err := strconv.ParseUint(f.reply.Header.Get("X-Consul-Index"), 10, 64)
		if err != nil || index > after || !time.Now().Before(deadline) {
			return r.relay(f.reply, bytes.NewReader(f.body))
		}
	}
}

type flightKey struct{ path, secret, slot string }

// A flight is one blocking query upstream.
type flight struct {
	deadline time.Time
	riders   int // guarded by flights.mu
	cancel   context.CancelFunc

	landed chan struct{} // closed when the rest is set
	reply  *http.Response
	body   []byte
	err    error
}

// fly asks the servers to wait until the flight's deadline.
func (f *flight) fly(ctx context.Context, ask func(context.Context, time.Duration) (*http.Response, error)) {
	wait := max(time.Until(f.deadline), time.Millisecond)
	if f.reply, f.err = ask(ctx, wait); f.err == nil {
		f.body, f.err = io.ReadAll(f.reply.Body)
		_ = f.reply.Body.Close()
	}
}

type flights struct {
	mu    sync.Mutex
	byKey map[flightKey]*flight
}

// join returns a flight that ends by deadline, started with fly if there is
// none. The flight is called off when its last rider leaves.
func (fs *flights) join(key flightKey, deadline time.Time, fly func(context.Context, *flight)) (f *flight, leave func()) {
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
			fly(ctx, f)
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
