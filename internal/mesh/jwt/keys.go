package jwt

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/lib/wait"
)

const (
	maxKeySet            = 1 << 20
	defaultCacheDuration = 5 * time.Minute
	defaultFetchTimeout  = 5 * time.Second
	// fetchPause is the least time between two fetches, however many tokens name keys that the set lacks.
	fetchPause = 5 * time.Second
	// maxStale is how long keys are still used while they cannot be fetched again.
	maxStale = time.Hour
)

// ErrNoKeys is in the error for a token that cannot be checked, since its provider's keys are not to be had.
var ErrNoKeys = errors.New("the provider's keys cannot be read")

// A keyCache holds a provider's keys, and reads them again when they are old.
type keyCache struct {
	set   *KeySet
	alive context.Context

	mu               sync.Mutex
	keys             []jose.JSONWebKey
	err              error
	fetched, attempt time.Time
	fetching         chan struct{} // nil unless a fetch is under way
}

// get returns the keys. It waits for a fetch only if it has none, or the caller found them lacking.
func (c *keyCache) get(ctx context.Context, lacking bool) ([]jose.JSONWebKey, error) {
	if done := c.refresh(lacking); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keys == nil {
		return nil, fmt.Errorf("%w: %w", ErrNoKeys, cmp.Or(c.err, ctx.Err()))
	}
	return c.keys, nil
}

// refresh starts a fetch if one is due, and returns the end of any fetch that is worth waiting for.
func (c *keyCache) refresh(lacking bool) <-chan struct{} {
	life := defaultCacheDuration
	if c.set.Remote != nil {
		life = cmp.Or(c.set.Remote.CacheDuration, life)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	age := time.Since(c.fetched)
	if age-life > maxStale {
		c.keys = nil
	}
	if c.fetching == nil && (lacking || age > life) && time.Since(c.attempt) > min(fetchPause, life) {
		c.fetching = make(chan struct{})
		go c.fetch()
	}
	if c.keys != nil && !lacking {
		return nil
	}
	return c.fetching
}

func (c *keyCache) fetch() {
	keys, err := c.read()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attempt = time.Now()
	c.err = err
	if err == nil {
		c.keys = keys
		c.fetched = c.attempt
	}
	close(c.fetching)
	c.fetching = nil
}

func (c *keyCache) read() ([]jose.JSONWebKey, error) {
	local := c.set.Local
	if local != nil && local.JWKS != "" {
		return local.inline()
	}
	if local != nil {
		file, err := os.Open(local.Filename)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return readKeys(file)
	}
	policy := cmp.Or(c.set.Remote.RetryPolicy, new(RetryPolicy))
	pauses := cmp.Or(policy.RetryPolicyBackOff, new(BackOff))
	first := cmp.Or(pauses.BaseInterval, time.Second)
	backoff := wait.NewBackoff(first, cmp.Or(pauses.MaxInterval, 10*first)).WithJitter()
	for retries := 0; ; retries++ {
		keys, err := c.set.Remote.download(c.alive)
		if err == nil || retries == policy.NumRetries || !backoff.Sleep(c.alive) {
			return keys, err
		}
	}
}

func readKeys(from io.Reader) ([]jose.JSONWebKey, error) {
	text, err := io.ReadAll(io.LimitReader(from, maxKeySet))
	if err != nil {
		return nil, err
	}
	return parseKeys(text)
}

// download follows no redirect, and always verifies an https server.
func (r *RemoteKeys) download(ctx context.Context) ([]jose.JSONWebKey, error) {
	roots, err := r.trustedCA().pool()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(r.RequestTimeoutMs)*time.Millisecond, defaultFetchTimeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URI, nil)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: cmp.Or(r.JWKSCluster, new(Cluster)).ConnectTimeout}
	client := http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	reply, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, failed.Err // the URL may hold a secret
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("their server answered %d", reply.StatusCode)
	}
	return readKeys(reply.Body)
}

// pool returns nil, which stands for the system's roots, if ca is nil.
func (ca *TrustedCA) pool() (_ *x509.CertPool, err error) {
	if ca == nil {
		return nil, nil
	}
	text := []byte(ca.InlineString + os.Getenv(ca.EnvironmentVariable))
	if ca.Filename != "" {
		if text, err = os.ReadFile(ca.Filename); err != nil {
			return nil, err
		}
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New("TrustedCA holds no certificate")
	}
	return pool, nil
}
