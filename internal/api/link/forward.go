package link

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// A Forward is a client's request that the agent passes on.
type Forward struct {
	Method string
	Path   string // escaped, with its query
	Body   io.Reader
	Token  acl.Secret
	Slot   string
	Target cluster.Target
	// Sender is the agent that passed the request to this one, or nil.
	Sender *Sender
	// Privileged and WantsCaller are as in Sender.
	Privileged, WantsCaller bool
	// Polling passes on wire.PollingHeader.
	Polling bool
	// BodyKey, if set, is the key under which the link keeps the reply's body, so that the server need not send the same again.
	BodyKey string
	// Batched lets Fetch send the request together with others of its Consistency. It is for a GET of a route.Route that is Batched.
	Batched     bool
	Consistency cluster.Consistency
	// Budget must have room for a reply that is read whole.
	Budget *ReplyBudget
}

func (l *Link) forwardRequest(ctx context.Context, f Forward) (*http.Request, error) {
	request, err := l.newRequest(ctx, f.Method, f.Path, f.Body, f.Token, f.Slot)
	if err != nil {
		return nil, err
	}
	if f.WantsCaller {
		request.Header.Set(CallerHeader, "?")
	}
	if f.Polling {
		request.Header.Set(wire.PollingHeader, "1")
	}
	if f.Privileged {
		request.Header.Set(privilegedHeader, "1")
	}
	if f.Sender == nil {
		return request, nil
	}
	if f.Sender.WANHops > 0 {
		request.Header.Set(wanHopsHeader, strconv.Itoa(f.Sender.WANHops+1))
	}
	if f.Sender.ForItself { // the reply is for the agent that asked, so its level counts
		request.Header.Set(levelHeader, min(f.Sender.Level, store.MaxLevel).String())
		request.Header.Set(purposeHeader, url.QueryEscape(f.Sender.Purpose))
	}
	return request, nil
}

// Send passes a request on, and returns the reply before its body is read. The caller closes that.
func (l *Link) Send(ctx context.Context, f Forward) (*http.Response, error) {
	request, err := l.forwardRequest(ctx, f)
	if err != nil {
		return nil, err
	}
	return l.send(request, f.Target)
}

// Fetch passes a request on, and reads the whole reply.
func (l *Link) Fetch(ctx context.Context, f Forward) (Reply, error) {
	if f.BodyKey != "" {
		return l.fetchUnlessKnown(ctx, f)
	}
	return l.fetchForward(ctx, f, nil)
}

// fetchForward sends digest, unless it is nil, as DigestHeader.
func (l *Link) fetchForward(ctx context.Context, f Forward, digest *string) (Reply, error) {
	alone := func() (Reply, error) {
		request, err := l.forwardRequest(ctx, f)
		if err != nil {
			return Reply{}, err
		}
		if digest != nil {
			request.Header.Set(DigestHeader, *digest)
		}
		return l.fetch(request, f.Target, f.Budget)
	}
	if !f.Batched {
		return alone()
	}
	read := BatchedRead{Path: f.Path, Token: f.Token, Slot: f.Slot, WantsCaller: f.WantsCaller, Polling: f.Polling, Digest: digest}
	return l.fetchBatched(ctx, f.Consistency, read, alone)
}
