// Package link is how an agent calls the servers, for the requests that it passes on and for its own.
// There is no second RPC API: both are HTTP requests for routes, sent to a server's cluster port.
package link

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

// A Link calls one datacenter's servers on one API. It is safe for concurrent use.
type Link struct {
	API        wire.API
	Upstream   *cluster.Upstream
	NodeName   string // on the Nomad API, the node's ID
	NodeSecret acl.Secret
	OverWAN    bool // Upstream is another datacenter's, where NodeName is a server's in WAN gossip
	// DefaultToken returns what is in the agent's default slot, if the API has one.
	DefaultToken func() acl.Secret

	rightsIndex atomic.Uint64
	leader      leaderState
	queries     sharedQueries
	cache       replyCache
	batchers    [len(batchQueries)]batcher // by cluster.Consistency
	bodiesOnce  sync.Once
	bodies      *lru.Cache[string, knownBody]
}

// RightsIndex returns the index of the latest change to tokens, roles or policies
// that any server's reply has told of.
func (l *Link) RightsIndex() uint64 { return l.rightsIndex.Load() }

// TokenFor returns the token that a request with secret runs as, and the slot that it came from, if any.
func (l *Link) TokenFor(secret acl.Secret) (token acl.Secret, slot string) {
	if secret != "" || !l.API.Dialect().HasDefaultToken {
		return secret, ""
	}
	if token := l.DefaultToken(); token != "" {
		return token, "default"
	}
	return "", ""
}

var ownLevel = []string{store.MaxLevel.String()}

// newRequest returns a request with the headers that SenderOf reads.
func (l *Link) newRequest(ctx context.Context, method, path string, body io.Reader, token acl.Secret, slot string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, path, body)
	if err != nil {
		return nil, wire.BadRequest("The request cannot be passed on: its URL is not valid")
	}
	request.Header.Set(agentHeader, url.QueryEscape(l.NodeName))
	request.Header.Set(secretHeader, l.NodeSecret.Reveal())
	request.Header[levelHeader] = ownLevel
	if l.OverWAN {
		request.Header.Set(wanHopsHeader, "1")
	}
	if name := l.API.Dialect().ClusterPortName; name != "" {
		request.Header.Set(apiHeader, name)
	}
	if token != "" {
		request.Header.Set(slotHeader, url.QueryEscape(slot))
		request.Header.Set(tokenHeader, url.QueryEscape(token.Reveal()))
	}
	return request, nil
}

func (l *Link) send(request *http.Request, target cluster.Target) (*http.Response, error) {
	reply, err := l.Upstream.Do(request, target)
	if err != nil {
		return nil, err
	}
	index, _ := strconv.ParseUint(reply.Header.Get(RightsHeader), 10, 64)
	reply.Header.Del(RightsHeader)
	l.raiseRightsIndex(index)
	return reply, nil
}

func (l *Link) raiseRightsIndex(index uint64) {
	for {
		known := l.rightsIndex.Load()
		if index <= known || l.rightsIndex.CompareAndSwap(known, index) {
			return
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
	// KnownDigest, if not nil, is the DigestHeader of an earlier reply, or empty. A successful call sets it to
	// this reply's. If that is the same, nothing is decoded, and the headers may be nil.
	KnownDigest *string
	// Batched is as in Forward, for a call without ?consistent, to any server or to the leader.
	Batched bool
}

// Call makes c and decodes a 200's body into out, unless that is nil. Any other
// status is a *wire.Error; the headers come back with it too.
func (l *Link) Call(ctx context.Context, c Call, out any) (http.Header, error) {
	if c.Token == "" {
		c.Token, c.Slot = l.TokenFor("")
	}
	reply, err := l.fetchCall(ctx, c)
	if err != nil {
		return nil, err
	}
	if reply.Status == http.StatusNotModified {
		return nil, nil
	}
	if reply.Status != http.StatusOK {
		return reply.Header, wire.ReplyError(reply.Status, reply.Header, string(reply.Body.Bytes))
	}
	if c.KnownDigest != nil {
		known := *c.KnownDigest
		*c.KnownDigest = reply.Header.Get(DigestHeader)
		if known != "" && known == *c.KnownDigest {
			return reply.Header, nil
		}
	}
	if out == nil {
		return reply.Header, nil
	}
	return reply.Header, json.Unmarshal(reply.Body.Bytes, out)
}

func (l *Link) fetchCall(ctx context.Context, c Call) (Reply, error) {
	alone := func() (Reply, error) { return l.fetchCallAlone(ctx, c) }
	if !c.Batched {
		return alone()
	}
	consistency := cluster.Leased
	if c.Target.Any {
		consistency = cluster.Stale
	}
	read := BatchedRead{Path: c.Path, Token: c.Token, Slot: c.Slot, ForItself: true, Purpose: c.Purpose}
	if c.KnownDigest != nil {
		read.Digest = new(*c.KnownDigest) // a copy, since the batch may outlive the call
	}
	return l.fetchBatched(ctx, consistency, read, alone)
}

func (l *Link) fetchCallAlone(ctx context.Context, c Call) (Reply, error) {
	var body io.Reader
	if c.Body != nil {
		encoded, err := json.Marshal(c.Body)
		if err != nil {
			return Reply{}, err
		}
		body = bytes.NewReader(encoded)
	}
	request, err := l.newRequest(ctx, c.Method, c.Path, body, c.Token, c.Slot)
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set(purposeHeader, url.QueryEscape(c.Purpose))
	if c.KnownDigest != nil {
		request.Header.Set(DigestHeader, *c.KnownDigest)
	}
	return l.fetchInEpoch(request, c.Target)
}

// IndexPath is the route that LeaderIndex calls. Every router has it.
const IndexPath = "/v1/muster/node/index"

// LeaderIndex returns the index of the leader's state.
func (l *Link) LeaderIndex(ctx context.Context) (index uint64, err error) {
	_, err = l.Call(ctx, Call{Method: http.MethodGet, Path: IndexPath + "?consistent"}, &index)
	return index, err
}
