// Package listener serves an HTTP API on TCP and Unix sockets, within the limits set for clients.
package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 2 * time.Minute
	idleTimeout   = 10 * time.Minute
	stopTimeout   = 2 * time.Second // for requests under way to finish
)

// Config says where to listen, and what to refuse before any route sees it.
type Config struct {
	Addrs   []netip.AddrPort
	Sockets []Socket
	Logger  hclog.Logger

	TLSAddrs []netip.AddrPort
	TLS      func() *tls.Config // called for each connection to TLSAddrs

	MaxConnsPerClient int // 0 is no limit
	MaxConnsFromHost  int // replaces MaxConnsPerClient for this host's own addresses, if it is higher
	MaxHeaderBytes    int
	BlockedPaths      []string       // prefixes
	WritesFrom        []netip.Prefix // if any, the only networks that may write

	Headers     http.Header            // added to replies; an origin in Access-Control-Allow-Origin may write
	WritesOnGET func(path string) bool // nil if no route does

	// Refused, if set, is called with each request that these settings refuse.
	Refused func(r *http.Request, status int)
}

// A Group is a set of listeners with one handler.
type Group struct {
	config     Config
	listeners  []net.Listener
	clients    clients
	handshakes sync.WaitGroup
}

// Open starts listening.
func Open(config Config) (*Group, error) {
	g := &Group{config: config, clients: clients{limit: config.MaxConnsPerClient, hostLimit: config.MaxConnsFromHost, open: map[netip.Addr]int{}}}
	var failed error
	add := func(l net.Listener, err error) {
		failed = errors.Join(failed, err)
		if err == nil {
			g.listeners = append(g.listeners, l)
			_, isTLS := l.(tlsListener)
			config.Logger.Info("listening", "address", l.Addr(), "tls", isTLS)
		}
	}
	for _, addr := range config.Addrs {
		add(net.Listen("tcp", addr.String()))
	}
	for _, addr := range config.TLSAddrs {
		l, err := net.Listen("tcp", addr.String())
		add(newTLSListener(l, config.TLS, maxHandshakes, &g.handshakes), err)
	}
	for _, socket := range config.Sockets {
		add(socket.Listen())
	}
	if failed != nil {
		for _, l := range g.listeners {
			_ = l.Close()
		}
		return nil, fmt.Errorf("HTTP API: %w", failed)
	}
	return g, nil
}

// Serve answers with handler until ctx ends, which also ends blocking queries.
func (g *Group) Serve(ctx context.Context, handler http.Handler) error {
	server := g.httpServer(ctx, handler)
	failed := make(chan error, len(g.listeners))
	var serving sync.WaitGroup
	for _, l := range g.listeners {
		serving.Go(func() { failed <- server.Serve(tunedListener{l}) })
	}
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		_ = server.Close()
	}
	serving.Wait()
	g.handshakes.Wait()
	return err
}

func (g *Group) httpServer(ctx context.Context, handler http.Handler) *http.Server {
	server := NewServer(g.config, handler)
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return g.clients.admit(context.WithValue(ctx, connKey{}, conn), conn)
	}
	server.ConnState = g.clients.track
	return server
}

// NewServer returns a server with a Group's timeouts and restrictions, for a caller that has listeners of its own and limits their connections.
func NewServer(config Config, handler http.Handler) *http.Server {
	guarded := config.Restrict(handler)
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength != 0 { // the server's ReadTimeout would set a timer for every request
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
			}
			guarded.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    config.MaxHeaderBytes,
		ErrorLog:          config.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
}

// Restrict returns handler behind the settings' restrictions. Serve applies them itself.
func (c *Config) Restrict(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, why := c.refusal(r)
		if status == 0 {
			handler.ServeHTTP(w, r)
			return
		}
		if c.Refused != nil {
			c.Refused(r, status)
		}
		w.Header().Set("Connection", "close")
		http.Error(w, why, status)
	})
}

// refusal returns the status and the message that refuse r, or 0 if r is allowed.
func (c *Config) refusal(r *http.Request) (status int, why string) {
	if r.Context().Value(overLimit{}) != nil {
		return http.StatusTooManyRequests, "Your IP is issuing too many concurrent connections; see limits.http_max_conns_per_client"
	}
	if slices.ContainsFunc(c.BlockedPaths, func(prefix string) bool { return strings.HasPrefix(r.URL.Path, prefix) }) {
		return http.StatusForbidden, "Endpoint is blocked by agent configuration (http_config.block_endpoints)"
	}
	if why := c.checkForgery(r); why != "" {
		return http.StatusForbidden, why
	}
	if len(c.WritesFrom) == 0 || isRead(r) && !IsWebsocket(r) {
		return 0, ""
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	if !slices.ContainsFunc(c.WritesFrom, func(p netip.Prefix) bool { return p.Contains(from.Addr().Unmap()) }) {
		return http.StatusForbidden, "Access is restricted: http_config.allow_write_http_from does not list your address"
	}
	return 0, ""
}
