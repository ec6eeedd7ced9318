package route

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/lib/listener"
	"muster/internal/store"
)

// maxHeldBody is the highest MaxBody of a route whose body is kept, so that it can go to a second server.
const maxHeldBody = 128 << 20

// onward returns the path and query to pass on, without the token and the named parameters.
func (r *Request) onward(without ...string) string {
	query := maps.Clone(r.Query)
	for _, name := range append(without, "token") {
		delete(query, name)
	}
	return r.URL.EscapedPath() + "?" + r.encodeQuery(query)
}

// A hop is where a request goes next, and with which token.
type hop struct {
	link      *Link
	target    cluster.Target
	secret    acl.Secret
	slot      string
	toPrimary bool
}

func (r *Request) homeHop(target cluster.Target) hop {
	h := hop{link: r.router.config.Link, target: target}
	h.secret, h.slot = h.link.credentials(r.Secret())
	return h
}

func (h hop) request(ctx context.Context, r *Request, path string, body io.Reader) (*http.Request, error) {
	request, err := h.link.request(ctx, r.Method, path, body, h.secret, h.slot)
	if err != nil {
		return nil, err
	}
	if r.askForCaller(request); r.Abroad() {
		request.Header.Set(crossingsHeader, strconv.Itoa(r.origin.crossings+1))
	}
	if r.Method != http.MethodGet && r.Privileged() {
		request.Header.Set(privilegedHeader, "1")
	}
	if r.origin != nil && r.origin.own { // the reply is for the agent that asked, so its level counts
		request.Header.Set(levelHeader, min(r.origin.level, store.MaxLevel).String())
		request.Header.Set(purposeHeader, url.QueryEscape(r.origin.purpose))
	}
	return request, nil
}

// pass sends the request on, and its reply to the client.
func (r *Request) pass(h hop, consistency cluster.Consistency) error {
	if r.wantsCached() && r.router.config.Server == nil && r.hasOnlyCachedParameters() {
		return r.serveCached(h)
	}
	if r.route.Cache == 0 && r.Query.Has("cached") {
		r.Warn("?cached has no effect: agents do not cache this route")
	}
	if r.route.Watch != nil && consistency != cluster.Verified {
		if after, _, err := r.blocking(); err != nil {
			return err
		} else if after > 0 {
			return r.forwardWatch(h, after, r.deadline)
		}
	}
	return r.forward(h)
}

func (r *Request) forward(h hop) error {
	link, target := h.link, h.target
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
	request, err := h.request(r.Context(), r, r.onward(), body)
	if err != nil {
		return err
	}
	if r.route.Shared {
		reply, err := link.fetchShared(request, target, r.heldKey(), r.router.gate)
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
	r.releaseBody()
	if r.Method == http.MethodGet { // a write's reply is never withheld
		release, err := r.router.gate.reserve(min(reply.ContentLength, maxStreamBuffer))
		if err != nil {
			return err
		}
		defer release()
	}
	r.settle(h, reply)
	return r.relay(reply.StatusCode, reply.Header, reply.Body)
}

func (r *Request) relayWhole(reply wholeReply) (err error) {
	body := reply.body()
	if len(body) > largeReply {
		defer r.router.gate.hold(reply.answer)()
	}
	listener.Gather(r.Context(), len(body), func() { err = r.relay(reply.status, reply.header, bytes.NewReader(body)) })
	return err
}

func (r *Request) relay(status int, header http.Header, body io.Reader) error {
	warnings := r.w.Header()[WarningHeader]
	if maps.Copy(r.w.Header(), header); warnings != nil {
		r.w.Header()[WarningHeader] = append(warnings, header[WarningHeader]...)
	}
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
func (r *Request) forwardWatch(h hop, after uint64, deadline time.Time) error {
	link, target := h.link, h.target
	if err := r.router.park(); err != nil {
		return err
	}
	defer r.router.unpark()
	target.Until = deadline
	key := r.heldKey()
	for {
		if !link.Abroad { // the default slot may have changed
			h = r.homeHop(target)
		}
		h, path := h, r.onward("wait")
		f, leave := link.flights.join(flightKey{path, h.secret.Reveal(), h.slot}, deadline, func(ctx context.Context) (wholeReply, error) {
			request, err := h.request(ctx, r, path, nil)
			if err != nil {
				return wholeReply{}, err
			}
			if r.route.Shared {
				return link.fetchShared(request, target, key, r.router.gate)
			}
			return link.fetch(request, target, r.router.gate)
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
