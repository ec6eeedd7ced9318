package relay

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/link"
	"muster/internal/cluster"
)

const (
	redialPause   = 250 * time.Millisecond
	headerTimeout = 10 * time.Second
)

type relayedKey struct{}

// relayable reports whether a path is among a node's own routes. A line reaches no other.
func relayable(path string) bool {
	return strings.HasPrefix(path, "/v1/client/") || strings.HasPrefix(path, "/v1/agent/pprof/") || path == "/v1/agent/monitor" ||
		strings.HasPrefix(path, "/v1/job/") && strings.HasSuffix(path, "/action")
}

// Answer is a node's part: until ctx ends, it gives router the requests that other agents took for link's node.
func Answer(ctx context.Context, servers *link.Link, router http.Handler, logger hclog.Logger) {
	lines := &lines{ctx, make(chan net.Conn)}
	server := &http.Server{
		ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout, ErrorLog: logger.StandardLogger(nil),
		BaseContext: func(net.Listener) context.Context { return context.WithValue(ctx, relayedKey{}, true) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if relayable(r.URL.Path) {
				router.ServeHTTP(w, r)
			} else {
				http.NotFound(w, r)
			}
		}),
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { _ = server.Serve(lines) }) // it ends with ctx, and so does every line
	for ctx.Err() == nil {
		standby, _, err := servers.OpenTunnel(ctx, link.Call{Path: standbyPath, Target: cluster.Target{Dedicated: true}}) // the node writes nothing on it
		if err == nil {
			for tickets := bufio.NewScanner(standby); tickets.Scan(); {
				path := answerPath + tickets.Text()
				group.Go(func() { lines.open(servers, path, logger) })
			}
			_ = standby.Close()
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
		}
	}
}

// lines is a net.Listener for the lines that the node has opened.
type lines struct {
	ctx   context.Context
	conns chan net.Conn
}

func (l *lines) open(servers *link.Link, path string, logger hclog.Logger) {
	conn, _, err := servers.OpenTunnel(l.ctx, link.Call{Path: path})
	if err != nil {
		logger.Debug("a relayed request was not taken", "error", err)
		return
	}
	select {
	case l.conns <- conn:
	case <-l.ctx.Done():
	}
}

func (l *lines) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*lines) Close() error   { return nil }
func (*lines) Addr() net.Addr { return &net.UnixAddr{Name: "relay"} }
