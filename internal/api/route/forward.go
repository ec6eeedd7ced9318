package route

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/listener"
)

const (
	// maxKeptBody is the highest MaxBody of a route whose body is kept, so that it can go to a second server.
	maxKeptBody = 128 << 20
	// maxStreamBuffer is how much of a reply HTTP/2 takes in ahead of its reader.
	maxStreamBuffer = 4 << 20
	// maxCompressedRelay is the longest reply that is read whole only so that it can be compressed.
	maxCompressedRelay = 32 << 20
)

// A forwarder passes one request on to a server, and the reply to the client.
type forwarder struct {
	*Request
	servers *link.Link
	target  cluster.Target
	// token and slot are those for another datacenter. In this one the default slot is read for each attempt, since it may change.
	token     acl.Secret
	slot      string
	toPrimary bool
}

// forwardToServer passes the request to a server of this datacenter that can answer it.
func forwardToServer(r *Request, consistency cluster.Consistency) error {
	anyServer := r.route.Runs == OnAnyServer
	if consistency == cluster.Stale && !anyServer && r.router.config.Server != nil {
		// This server is catching up, and must not seem to have lost rows by asking one that lags.
		r.Query.Del("stale")
		r.Query.Del("max_stale")
		r.Query.Del("cached")
		consistency = cluster.Leased
	}
	target := cluster.Target{Any: consistency == cluster.Stale || anyServer}
	return forwarder{Request: r, servers: r.router.config.Link, target: target}.forward(consistency)
}

func (f forwarder) forward(consistency cluster.Consistency) error {
	if wantsCached(f.Request) && f.router.config.Server == nil && f.hasOnlyCachedParameters() {
		return f.serveCached()
	}
	if f.route.Cache == 0 && f.Query.Has("cached") {
		f.Warn("?cached has no effect: agents do not cache this route")
	}
	if f.route.Watch == nil || consistency == cluster.Consistent {
		return f.forwardOnce(consistency)
	}
	after, _, err := startBlocking(f.Request)
	if err != nil {
		return err
	}
	if after == 0 {
		return f.forwardOnce(consistency)
	}
	return f.forwardBlocking(after)
}

// path returns the path and query to pass on, without the token and the named parameters.
func (f forwarder) path(without ...string) string {
	return f.URL.EscapedPath() + "?" + f.EncodeQuery(append(without, "token")...)
}

// bodyKey tells apart the requests whose replies may differ.
func (f forwarder) bodyKey() string { return f.Query.Get("dc") + cacheKey(f.URL) }

// outgoing returns the request to send, without a body.
func (f forwarder) outgoing(path string) link.Forward {
	out := link.Forward{
		Method: f.Method, Path: path, Token: f.token, Slot: f.slot, Target: f.target, Sender: f.sender,
		Privileged: f.Method != http.MethodGet && f.Privileged(), WantsCaller: f.audit != nil, Budget: f.router.unsent,
		Polling: f.isPolling(),
	}
	if !f.servers.OverWAN {
		out.Token, out.Slot = f.servers.TokenFor(f.Secret())
	}
	if f.route.Shared {
		out.BodyKey = f.bodyKey()
	}
	return out
}

func (f forwarder) outgoingBody() (io.Reader, error) {
	if f.route.MaxBody > maxKeptBody {
		// It can be sent only once, so find the leader first.
		if _, err := f.servers.LeaderIndex(f.Context()); err != nil {
			return nil, err
		}
		f.AllowUpload()
		return io.NopCloser(f.Body), nil
	}
	kept, err := f.Bytes()
	if len(kept) == 0 {
		return nil, err
	}
	return bytes.NewReader(kept), nil
}

func (f forwarder) forwardOnce(consistency cluster.Consistency) (err error) {
	if err := f.checkServersKnowCAS(); err != nil {
		return err
	}
	out := f.outgoing(f.path())
	if out.Body, err = f.outgoingBody(); err != nil {
		return err
	}
	out.Batched = f.sender == nil && out.Body == nil && f.mayBatch()
	out.Consistency = consistency
	if out.Batched || f.route.Shared || f.translates(http.StatusOK) {
		reply, err := f.servers.Fetch(f.Context(), out)
		if err != nil {
			return err
		}
		f.reusable = out.Batched
		return f.relayWhole(reply)
	}
	reply, err := f.servers.Send(f.Context(), out)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	f.body.release()
	if f.mayCompress(reply.StatusCode, int(reply.ContentLength)) && isText(reply.Header) {
		if release, ok := f.reserveToCompress(reply.ContentLength); ok {
			return f.relayCompressed(reply, release)
		}
		reply.Header.Add("Vary", "Accept-Encoding")
	}
	if f.Method == http.MethodGet { // a write's reply is never withheld
		release, err := f.router.unsent.Reserve(min(reply.ContentLength, maxStreamBuffer))
		if err != nil {
			return err
		}
		defer release()
	}
	f.awaitReplication(reply)
	f.copyHeader(reply.Header)
	f.relay(reply.StatusCode, reply.Body)
	return nil
}

// isText reports whether a reply is JSON or plain text, and no download such as a snapshot.
func isText(header http.Header) bool {
	kind := header.Get("Content-Type")
	return kind == jsonType || strings.HasPrefix(kind, "text/plain")
}

// reserveToCompress reports whether a reply is to be read whole: the client wants it compressed, and there is room for it until release.
func (f forwarder) reserveToCompress(length int64) (release func(), ok bool) {
	if length > maxCompressedRelay || !wantsGzip(f.Request.Request) {
		return nil, false
	}
	release, err := f.router.unsent.Reserve(length)
	return release, err == nil
}

// relayCompressed reads a reply whole, so that it can be compressed.
func (f forwarder) relayCompressed(reply *http.Response, release func()) error {
	body := make([]byte, reply.ContentLength)
	_, err := io.ReadFull(reply.Body, body)
	release()
	if err != nil {
		return fmt.Errorf("read the server's reply: %w", err)
	}
	f.awaitReplication(reply)
	return f.relayWhole(link.Reply{Status: reply.StatusCode, Header: reply.Header, Body: &link.Body{Bytes: body}})
}

// forwardBlocking asks until the index passes after, or the deadline has come. A query
// that it shares with other clients may end before that.
func (f forwarder) forwardBlocking(after uint64) error {
	done, err := f.CountBlocked()
	if err != nil {
		return err
	}
	defer done()
	f.target.Until = f.deadline
	for {
		reply, err := f.servers.FetchBlocking(f.Context(), f.outgoing(f.path("wait")))
		if err != nil {
			return err
		}
		index, err := strconv.ParseUint(reply.Header.Get(f.router.dialect.IndexHeader), 10, 64)
		failed := err != nil // only an error's reply has no index
		if failed || index > after || !time.Now().Before(f.deadline) {
			return f.relayWhole(reply)
		}
	}
}

func (f forwarder) hasOnlyCachedParameters() bool {
	for name := range f.Query {
		if !slices.Contains(f.router.dialect.CachedParameters, name) {
			return false
		}
	}
	return true
}

// serveCached answers ?cached on a client agent.
func (f forwarder) serveCached() error {
	control, err := link.ParseCacheControl(f.Header)
	if err != nil {
		return err
	}
	if f.route.Cache != CacheSimple && control != link.AnyAge {
		f.Warn("Cache-Control has no effect: the agent keeps this reply current, and Age says how long it has been unable to")
		control = link.AnyAge
	}
	read := link.CachedRead{Authorize: f.authorizeCached, CountBlocked: f.CountBlocked, Control: control, Watched: f.route.Watch != nil}
	if read.Watched {
		if read.After, _, err = startBlocking(f.Request); err != nil {
			return err
		}
		read.Deadline = f.deadline
	}
	reply, err := f.servers.ReadCached(f.Context(), read)
	if err != nil {
		return err
	}
	return f.relayWhole(reply)
}

// authorizeCached is for link.CachedRead. The request that it returns outlives this one, so it holds nothing of it but the URL and token.
func (f forwarder) authorizeCached() (link.Forward, guard.Caller, error) {
	out := link.Forward{
		Method: http.MethodGet, Path: f.path("index", "wait", "cached", "stale") + "&stale",
		Target: cluster.Target{Any: true}, BodyKey: f.bodyKey(), Budget: f.router.unsent,
	}
	if !f.route.takesToken() {
		return out, guard.Caller{}, nil
	}
	out.Token, out.Slot = f.servers.TokenFor(f.Secret())
	err := f.Identify()
	return out, f.Caller, err
}

func (f forwarder) relayWhole(reply link.Reply) (err error) {
	body := reply.Body
	if len(body.Bytes) > link.LargeReply {
		defer f.router.unsent.Hold(body)()
	}
	if f.translates(reply.Status) {
		if body, err = f.translated(body); err != nil {
			return err
		}
	}
	f.copyHeader(reply.Header)
	if f.mayCompress(reply.Status, len(body.Bytes)) {
		body = f.compressed(body)
	}
	if body != reply.Body {
		f.w.Header().Set("Content-Length", strconv.Itoa(len(body.Bytes)))
	}
	listener.CoalesceWrites(f.Context(), len(body.Bytes), func() { f.relay(reply.Status, bytes.NewReader(body.Bytes)) })
	return nil
}

// copyHeader gives the client's reply the headers of a server's, with this agent's warnings added.
func (f forwarder) copyHeader(header http.Header) {
	warnings := f.w.Header()[wire.WarningHeader]
	maps.Copy(f.w.Header(), header)
	if warnings != nil {
		f.w.Header()[wire.WarningHeader] = append(warnings, header[wire.WarningHeader]...)
	}
	if f.audit != nil {
		f.audit.takeCallerHeader()
	}
}

// relay sends a server's reply to the client, after copyHeader.
func (f forwarder) relay(status int, body io.Reader) {
	f.w.WriteHeader(status)
	to := io.Writer(f.w)
	if length, err := strconv.Atoi(f.w.Header().Get("Content-Length")); err == nil {
		responder{f.Request}.limitSendTime(length)
	} else { // a stream
		to = Flushing(f.w)
		_, _ = to.Write(nil)
	}
	if _, err := io.Copy(to, body); err != nil {
		panic(http.ErrAbortHandler) // the client must not take a part for the whole
	}
}
