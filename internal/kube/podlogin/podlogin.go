// Package podlogin connects a pod to the servers' HTTP API, with an ACL token that it gets by logging in with its service account's token.
package podlogin

import (
	"bytes"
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
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"muster/internal/lib/wait"
)

const (
	// After a failed login, the pause before the next grows from firstRetry to lastRetry.
	firstRetry    = 100 * time.Millisecond
	lastRetry     = 5 * time.Second
	loginTimeout  = 15 * time.Second
	logoutTimeout = 3 * time.Second
	maxRefusal    = 64 << 10
	maxIdle       = 16 // connections kept for the next request
	// dialTimeout is shared among the servers' addresses, at least 2 s each. Their name still lists a pod whose node has died.
	dialTimeout = 6 * time.Second
)

// Config says where and how to log in.
type Config struct {
	Server     string // a URL
	CA         []byte // PEM; if empty, the system's roots
	AuthMethod string // if empty, requests carry no token
	BearerFile string // read for each login, since the kubelet replaces it
	Logger     hclog.Logger
}

// A Session holds a token, and replaces it when the servers no longer know it.
type Session struct {
	config    Config
	server    *url.URL
	transport *http.Transport
	plain     *api.Client // adds no token of its own
	token     atomic.Pointer[string]
	loginLock chan struct{} // a lock that is held to log in again, and guards nextLogin
	nextLogin time.Time
}

// Open logs in, and keeps trying until ctx ends.
func Open(ctx context.Context, config Config) (*Session, error) {
	server, err := url.Parse(config.Server)
	if err != nil || server.Host == "" || server.Scheme != "http" && server.Scheme != "https" {
		return nil, errors.New("the servers' address must be an http:// or https:// URL")
	}
	s := &Session{
		config:    config,
		server:    server,
		loginLock: make(chan struct{}, 1),
		transport: &http.Transport{
			TLSClientConfig: &tls.Config{}, TLSHandshakeTimeout: loginTimeout, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: maxIdle,
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			// A server's pod can vanish without closing its connections, and all requests share one.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second},
		},
	}
	if len(config.CA) > 0 {
		s.transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !s.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(config.CA) {
			return nil, errors.New("the servers' CA holds no certificate in PEM")
		}
	}
	if s.plain, err = api.NewClient(s.settings(s.transport)); err != nil {
		return nil, err
	}
	s.token.Store(new(""))
	// Jitter adds up to half, so that with two thirds no pause is longer than lastRetry.
	retry := wait.NewBackoff(firstRetry*2/3, lastRetry*2/3).WithJitter()
	for config.AuthMethod != "" {
		if err = s.login(ctx); err == nil {
			break
		}
		config.Logger.Warn("cannot log in, and will keep trying", "method", config.AuthMethod, "error", err)
		if !retry.Sleep(ctx) {
			return nil, ctx.Err()
		}
	}
	return s, nil
}

func (s *Session) settings(transport http.RoundTripper) *api.Config {
	return &api.Config{
		Scheme:  s.server.Scheme,
		Address: s.server.Host,
		HttpClient: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// API returns the settings of a client whose requests carry the session's current token.
func (s *Session) API() *api.Config {
	config := s.settings(s)
	config.Token = *s.token.Load() // RoundTrip replaces this token. It is set so that the client knows that it has one.
	return config
}

func (s *Session) login(ctx context.Context) error {
	bearer, err := os.ReadFile(s.config.BearerFile)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	params := &api.ACLLoginParams{AuthMethod: s.config.AuthMethod, BearerToken: strings.TrimSpace(string(bearer))}
	token, _, err := s.plain.ACL().Login(params, new(api.WriteOptions).WithContext(ctx))
	if err != nil {
		return err
	}
	s.token.Store(&token.SecretID)
	s.config.Logger.Info("logged in", "method", s.config.AuthMethod, "accessor", token.AccessorID)
	return nil
}

// replace logs in again, unless another request has done so since the token dead was refused.
func (s *Session) replace(ctx context.Context, dead string) error {
	select {
	case s.loginLock <- struct{}{}:
		defer func() { <-s.loginLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if *s.token.Load() != dead {
		return nil
	}
	if time.Now().Before(s.nextLogin) {
		return errors.New("the last login was only just tried")
	}
	s.nextLogin = time.Now().Add(time.Second)
	return s.login(ctx)
}

// RoundTrip sends r with the token. If the servers no longer know the token, it logs in and sends r once more.
func (s *Session) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.config.AuthMethod == "" {
		return s.transport.RoundTrip(r)
	}
	token := *s.token.Load()
	r = r.Clone(r.Context())
	r.Header.Set("X-Consul-Token", token)
	reply, err := s.transport.RoundTrip(r)
	if err != nil || reply.StatusCode != http.StatusForbidden {
		return reply, err
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxRefusal))
	_ = reply.Body.Close()
	if err != nil {
		return nil, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(text))
	if !bytes.Contains(text, []byte("ACL not found")) {
		return reply, nil
	}
	if err := s.replace(r.Context(), token); err != nil {
		return nil, fmt.Errorf("the token is gone, and no new login succeeded: %w", err)
	}
	r = r.Clone(r.Context())
	r.Header.Set("X-Consul-Token", *s.token.Load())
	if r.GetBody != nil {
		if r.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	return s.transport.RoundTrip(r)
}

// Close logs out. If that fails, the servers still delete the token when the pod goes.
func (s *Session) Close() {
	defer s.transport.CloseIdleConnections()
	if s.config.AuthMethod == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	if _, err := s.plain.ACL().Logout((&api.WriteOptions{Token: *s.token.Load()}).WithContext(ctx)); err != nil {
		s.config.Logger.Warn("cannot log out", "error", err)
	} else {
		s.config.Logger.Info("logged out")
	}
}
