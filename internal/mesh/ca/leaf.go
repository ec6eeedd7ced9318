package ca

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/lru"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	maxLeaves = 16384 // that an agent remembers
	// renewalTimeout is how long a caller whose certificate still works waits for a newer one.
	renewalTimeout = 2 * time.Second
)

// Leaves hands out an agent's service certificates. It renews one only when
// asked, or while a query waits, so it never holds on to a token.
type Leaves struct {
	link       *link.Link
	roots      *Follower
	datacenter string
	logger     hclog.Logger
	spread     time.Duration

	mu      sync.Mutex // makes finding or adding an entry one step, and guards index
	entries *lru.Cache[leafKey, *leafEntry]
	index   uint64
}

// A leafKey gives each token its own private key for a service, so that no two holders share one. The accessor
// tells apart the tokens of the agent's default slot; the digest works even if only the servers have ACLs on.
type leafKey struct {
	accessor, service string
	secretDigest      [sha256.Size]byte
}

// A leafEntry is one token's certificate for one service.
type leafEntry struct {
	renewed wait.Signal
	lock    chan struct{} // guards the fields below; a channel, so that a request can give up waiting for it

	current *credential
	uri     string
	index   uint64
	retries *wait.Backoff
	retryAt time.Time
}

// A leaf is the reply of the leaf route. Its key is a plain string, because it is meant to be sent.
type leaf struct {
	SerialNumber, CertPEM, PrivateKeyPEM string
	Service, ServiceURI                  string
	ValidAfter, ValidBefore              time.Time
	store.Stamp
}

// NewLeaves returns an empty cache.
func NewLeaves(servers *link.Link, roots *Follower, datacenter string, logger hclog.Logger) *Leaves {
	return &Leaves{link: servers, roots: roots, datacenter: datacenter, logger: logger, spread: RotationSpread, entries: lru.New[leafKey, *leafEntry](maxLeaves)}
}

// Route returns the route that serves leaf certificates. It runs on the agent, so its reply is never cached or shared.
func (l *Leaves) Route() route.Route {
	return route.Route{
		Pattern: "GET /v1/agent/connect/ca/leaf/{service...}", Doc: "Get a service's certificate and key (blocks)",
		Needs: []acl.Need{acl.ServiceWrite.Over(acl.AnyCase, "{service...}")}, Runs: route.OnAgent, Handle: l.serve,
	}
}

func (l *Leaves) serve(r *route.Request) (any, error) {
	service := r.PathValue("service")
	after, badIndex := r.Index()
	timeout, badWait := r.Wait()
	if err := errors.Join(CheckServiceName(service), badIndex, badWait, r.CheckDatacenter(r.Query.Get("dc"))); err != nil {
		return nil, err
	}
	done, err := r.CountBlocked()
	if err != nil {
		return nil, err
	}
	defer done()
	for deadline := time.Now().Add(timeout); ; {
		entry := l.entry(leafKey{r.Caller.Accessor, service, sha256.Sum256([]byte(r.Secret()))})
		rotated := l.roots.changed.Next()
		renewed := entry.renewed.Next()
		reply, again, err := l.current(r, entry, service)
		if err != nil {
			return nil, err
		}
		ready := reply.ModifyIndex != after || !time.Now().Before(deadline)
		if !ready {
			sleepOrWake(r.Context(), time.Until(wait.Sooner(again, deadline)), rotated, renewed)
		}
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		if err := r.Reauthorize(); err != nil {
			return nil, err
		}
		if ready {
			r.SetQueryHeaders(reply.ModifyIndex)
			r.ReplyHeader().Set("Cache-Control", "no-store")
			return reply, nil
		}
	}
}

func (l *Leaves) entry(key leafKey) *leafEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, ok := l.entries.Get(key)
	if !ok {
		entry = &leafEntry{lock: make(chan struct{}, 1), retries: newRenewalBackoff()}
		key.service = strings.Clone(key.service) // or the cache would keep the whole request in memory
		l.entries.Put(key, entry, 1)
	}
	return entry
}

// nextIndex returns the index of a new leaf, which follows the clock. Signing writes nothing to Raft, and
// a query that outlives a restart of the agent must not mistake a new leaf for the one that it has.
func (l *Leaves) nextIndex() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index = max(l.index+1, uint64(time.Now().UnixMilli()))
	return l.index
}

// current returns the entry's leaf, renewed first if that is due, and when its next renewal is due.
func (l *Leaves) current(r *route.Request, entry *leafEntry, service string) (_ leaf, again time.Time, err error) {
	roots, err := l.roots.get(r.Context())
	if err != nil {
		return leaf{}, again, err
	}
	select {
	case entry.lock <- struct{}{}:
		defer func() { <-entry.lock }()
	case <-r.Context().Done():
		return leaf{}, again, r.Context().Err()
	}
	if now := time.Now(); !entry.current.valid(now) || !now.Before(entry.renewalTime(roots, l.spread)) {
		if err := l.renew(r, entry, Identity{TrustDomain: roots.TrustDomain, Datacenter: l.datacenter, Service: service}); err != nil {
			return leaf{}, again, err
		}
	}
	return leaf{
		SerialNumber: entry.current.SerialNumber, CertPEM: entry.current.CertPEM, PrivateKeyPEM: entry.current.key.Reveal(), Service: service, ServiceURI: entry.uri,
		ValidAfter: entry.current.ValidAfter, ValidBefore: entry.current.ValidBefore, Stamp: store.Stamp{CreateIndex: entry.index, ModifyIndex: entry.index},
	}, entry.renewalTime(roots, l.spread), nil
}

func (entry *leafEntry) renewalTime(roots *rootsState, spread time.Duration) time.Time {
	if due := entry.current.renewalTime(roots, spread); due.After(entry.retryAt) {
		return due
	}
	return entry.retryAt
}

// renew requests a new certificate for the entry. It returns an error only if the caller is refused, or is left without a valid certificate.
func (l *Leaves) renew(r *route.Request, entry *leafEntry, id Identity) error {
	ctx := r.Context()
	if entry.current.valid(time.Now()) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, renewalTimeout)
		defer cancel()
	}
	call := link.Call{Path: signServicePath + id.Service, Token: r.Secret()}
	fresh, err := requestCertificate(ctx, l.link, call, &x509.CertificateRequest{URIs: []*url.URL{id.URI()}})
	if err == nil {
		entry.current = fresh
		entry.uri = id.URI().String()
		entry.index = l.nextIndex()
		entry.retryAt = time.Time{}
		entry.retries.Reset()
		entry.renewed.Fire()
		return nil
	}
	answer, answered := errors.AsType[*wire.Error](err)
	if answered && answer.Status == http.StatusForbidden || !entry.current.valid(time.Now()) || r.Context().Err() != nil {
		return err
	}
	pause := entry.retries.Next()
	entry.retryAt = wait.Sooner(time.Now().Add(pause), entry.current.ValidBefore)
	l.logger.Warn("could not renew a service's certificate and will retry", "service", id.Service, "valid_until", entry.current.ValidBefore, "error", err)
	return nil
}
