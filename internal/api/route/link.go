package route

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

// A Link is an agent's way to the servers, for the requests that it passes on
// and for its own. There is no second RPC API: both are calls of routes.
type Link struct {
	API        API
	Upstream   *cluster.Upstream
	NodeName   string // on the Nomad API, the node's ID
	NodeSecret acl.Secret
	Abroad     bool // Upstream is another datacenter's, where NodeName is a server's in WAN gossip
	// DefaultToken returns what is in the agent's default slot. The Nomad API has none.
	DefaultToken func() acl.Secret

	rights  atomic.Uint64
	flights flights
	holding sync.Once
	held    *lru.Cache[string, heldBody]
	contact contact
	cached  cachedEntries
}

// Rights returns the index of the latest change to tokens, roles or policies
// that any server's reply has told of.
func (l *Link) Rights() uint64 { return l.rights.Load() }

// credentials applies the default slot to a request that has no token.
func (l *Link) credentials(secret acl.Secret) (_ acl.Secret, slot string) {
	if secret != "" || l.API == Nomad {
		return secret, ""
	}
	if secret = l.DefaultToken(); secret != "" {
		return secret, "default"
	}
	return "", ""
}

var ownLevel = []string{store.MaxLevel.String()}

func (l *Link) request(ctx context.Context, method, path string, body io.Reader, secret acl.Secret, slot string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, path, body)
	if err != nil {
		return nil, BadRequest("The request cannot be passed on: its URL is not valid")
	}
	request.Header.Set(agentHeader, url.QueryEscape(l.NodeName))
	request.Header.Set(secretHeader, l.NodeSecret.Reveal())
	request.Header[levelHeader] = ownLevel
	if l.Abroad {
		request.Header.Set(crossingsHeader, "1")
	}
	if l.API == Nomad {
		request.Header.Set(apiHeader, "nomad")
	}
	if secret != "" {
		request.Header.Set(slotHeader, url.QueryEscape(slot))
		request.Header.Set(tokenHeader, url.QueryEscape(secret.Reveal()))
	}
	return request, nil
}

func (l *Link) send(request *http.Request, target cluster.Target) (*http.Response, error) {
	reply, err := l.Upstream.Do(request, target)
	if err != nil {
		return nil, err
	}
	index, _ := strconv.ParseUint(reply.Header.Get(rightsHeader), 10, 64)
	reply.Header.Del(rightsHeader)
	for known := l.rights.Load(); index > known && !l.rights.CompareAndSwap(known, index); {
		known = l.rights.Load()
	}
	return reply, nil
}

// A wholeReply is a server's reply, read to its end.
type wholeReply struct {
	status int
	header http.Header
	answer *answer // only its body is set; those who share it count it once as unsent
}

func (w wholeReply) body() []byte { return w.answer.body }

// failed reports whether the server could not answer, and may on another try.
func (w wholeReply) failed() bool {
	return w.status >= http.StatusInternalServerError || w.status == http.StatusTooManyRequests
}

// fetch is send for a reply that is held in memory. A read whose reply breaks off is repeated once.
// One that is for a client must fit in g. The agent's own have a nil g.
func (l *Link) fetch(request *http.Request, target cluster.Target, g *gate) (wholeReply, error) {
	for again := request.Method == http.MethodGet; ; again = false {
		reply, err := l.send(request, target)
		if err != nil {
			return wholeReply{}, err
		}
		release, err := g.reserve(reply.ContentLength)
		if err != nil {
			_ = reply.Body.Close()
			return wholeReply{}, err
		}
		body := bytes.NewBuffer(make([]byte, 0, min(max(reply.ContentLength, 0), maxHeldBytes)+bytes.MinRead))
		_, err = body.ReadFrom(reply.Body)
		release()
		if _ = reply.Body.Close(); err == nil {
			return wholeReply{reply.StatusCode, reply.Header, &answer{body: body.Bytes()}}, nil
		} else if !again {
			return wholeReply{}, fmt.Errorf("read the server's reply: %w", err)
		}
	}
}

// A Call is a request that the agent makes for itself.
type Call struct {
	Method string
	Path   string // escaped, with its query
	Body   any    // sent as JSON, unless nil
	// Token and the Slot that it came from. With no token, the default slot applies.
	Token acl.Secret
	Slot  string
	// Purpose stands for the request in the decision log: "DNS web.service.consul.".
	Purpose string
	Target  cluster.Target // set Any together with ?stale
	// Held, if not nil, is the DigestHeader of an earlier reply, or empty. If this reply's is the same, nothing is decoded.
	Held *string
}

// Onward returns c with the token that the request runs as, wherever that came from.
func (r *Request) Onward(c Call) Call {
	if c.Token = r.Secret(); r.origin != nil {
		c.Token, c.Slot = cmp.Or(r.origin.token, AnonymousSecret), r.origin.slot
	}
	return c
}

// Call makes c and decodes a 200's body into out, unless that is nil. Any other
// status is an *Error; the headers come back with it too.
func (l *Link) Call(ctx context.Context, c Call, out any) (http.Header, error) {
	var body io.Reader
	if c.Body != nil {
		encoded, err := json.Marshal(c.Body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	if c.Token == "" {
		c.Token, c.Slot = l.credentials("")
	}
	request, err := l.request(ctx, c.Method, c.Path, body, c.Token, c.Slot)
	if err != nil {
		return nil, err
	}
	request.Header.Set(purposeHeader, url.QueryEscape(c.Purpose))
	if c.Held != nil {
		request.Header.Set(DigestHeader, *c.Held)
	}
	reply, err := l.fetchCurrent(request, c.Target)
	switch {
	case err != nil:
		return nil, err
	case reply.status != http.StatusOK:
		err = &Error{Status: reply.status, Message: string(reply.body())}
	case c.Held != nil && *c.Held != "" && *c.Held == reply.header.Get(DigestHeader):
	case out != nil:
		err = json.Unmarshal(reply.body(), out)
	}
	return reply.header, err
}

// LeaderIndex returns the index of the leader's state.
func (l *Link) LeaderIndex(ctx context.Context) (index uint64, err error) {
	_, err = l.Call(ctx, Call{Method: http.MethodGet, Path: indexPath + "?consistent"}, &index)
	return index, err
}
