package route

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"muster/internal/cluster"
	"muster/internal/listener"
)

// maxHeldBody is the highest MaxBody of a route whose body is kept, so that it can go to a second server.
const maxHeldBody = 128 << 20

// onward returns the path and query to pass on, without the token and the named parameters.
func (r *Request) onward(without ...string) string {
	query := maps.Clone(r.Query)
	for _, name := range append(without, "token") {
		delete(query, name)
	}
	return r.URL.EscapedPath() + "?" + query.Encode()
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
		r.AllowUpload()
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
	if r.askForCaller(request); r.route.Shared {
		reply, err := link.fetchShared(request, target, r.cacheKey())
		if err != nil {
			return err
		}
		return r.relayWhole(reply)
	}
	reply, err := link.send(request, target)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return r.relay(reply.StatusCode, reply.Header, reply.Body)
}

func (r *Request) relayWhole(reply wholeReply) (err error) {
	listener.Gather(r.Context(), len(reply.body), func() { err = r.relay(reply.status, reply.header, bytes.NewReader(reply.body)) })
	return err
}

func (r *Request) relay(status int, header http.Header, body io.Reader) error {
	maps.Copy(r.w.Header(), header)
	if r.trail != nil {
		r.trail.hearCaller()
	}
	r.w.WriteHeader(status)
	to := io.Writer(r.w)
	if length, err := strconv.Atoi(header.Get("Content-Length")); err == nil {
		r.limitSending(length)
	} else { // a stream
		to = Flushing(r.w)
		_, _ = to.Write(nil)
	}
	if _, err := io.Copy(to, body); err != nil {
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
	target.Until = deadline
	key := r.cacheKey()
	for {
		secret, slot := link.credentials(r.Secret())
		path := r.onward("wait")
		f, leave := link.flights.join(flightKey{path, secret.Reveal(), slot}, deadline, func(ctx context.Context) (wholeReply, error) {
			request, err := link.request(ctx, http.MethodGet, path, nil, secret, slot)
			if err != nil {
				return wholeReply{}, err
			}
			if r.askForCaller(request); r.route.Shared {
				return link.fetchShared(request, target, key)
			}
			return link.fetch(request, target)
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
		index, err := strconv.ParseUint(f.reply.header.Get(r.dialect().index), 10, 64)
		if err != nil || index > after || !time.Now().Before(deadline) {
			return r.relayWhole(f.reply)
		}
	}
}
