package nodeapi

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
	"muster/internal/lib/wait"
)

// The paths of the two tunnels that a node opens to the leader. On the first, which stays
// open, it reads a ticket for each relayed request. It takes that request on the second.
const (
	RelayStandbyPath = "/v1/muster/node/standby"
	RelayAnswerPath  = "/v1/muster/answer/"
)

const (
	redialPause   = 250 * time.Millisecond
	headerTimeout = 10 * time.Second
)

type relayedKey struct{}

// IsRelayed reports whether ctx belongs to a request that ServeRelayed took. Such a request is not relayed again.
func IsRelayed(ctx context.Context) bool { return ctx.Value(relayedKey{}) != nil }

// IsRelayable reports whether a path is among a node's own routes. A relayed request reaches no other.
func IsRelayable(path string) bool {
	return strings.HasPrefix(path, "/v1/client/") || strings.HasPrefix(path, "/v1/agent/pprof/") || path == "/v1/agent/monitor" ||
		strings.HasPrefix(path, "/v1/job/") && strings.HasSuffix(path, "/action")
}

// TicketLine is what the leader sends on the standby tunnel. If diskOf is not empty, the
// ticket is for that allocation's ephemeral disk, and the node must be of feature level 2.
func TicketLine(ticket, diskOf string) string { return strings.TrimSpace(ticket+" "+diskOf) + "\n" }

// ServeRelayed gives router the requests that other agents took for the node that servers speaks for, until ctx ends.
// It gives sendDisk the tunnels on which the leader wants an allocation's ephemeral disk.
func ServeRelayed(ctx context.Context, servers *link.Link, router http.Handler, sendDisk func(allocID string, to net.Conn), logger hclog.Logger) {
	tunnels := &tunnelListener{ctx, make(chan net.Conn), sendDisk}
	server := &http.Server{
		ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout, ErrorLog: logger.StandardLogger(nil),
		BaseContext: func(net.Listener) context.Context { return context.WithValue(ctx, relayedKey{}, true) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if IsRelayable(r.URL.Path) {
				router.ServeHTTP(w, r)
			} else {
				http.NotFound(w, r)
			}
		}),
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { _ = server.Serve(tunnels) }) // it ends with ctx, and so does every tunnel
	for ctx.Err() == nil {
		standby, _, err := servers.OpenTunnel(ctx, link.Call{Path: RelayStandbyPath, Target: cluster.Target{Dedicated: true}}) // the node writes nothing on it
		if err == nil {
			for tickets := bufio.NewScanner(standby); tickets.Scan(); {
				ticket, diskOf, _ := strings.Cut(tickets.Text(), " ")
				group.Go(func() { tunnels.open(servers, RelayAnswerPath+ticket, diskOf, logger) })
			}
			_ = standby.Close()
		}
		wait.Sleep(ctx, redialPause)
	}
}

// tunnelListener is a net.Listener for the tunnels that the node has opened.
type tunnelListener struct {
	ctx      context.Context
	conns    chan net.Conn
	sendDisk func(allocID string, to net.Conn)
}

func (l *tunnelListener) open(servers *link.Link, path, diskOf string, logger hclog.Logger) {
	conn, _, err := servers.OpenTunnel(l.ctx, link.Call{Path: path})
	if err != nil {
		logger.Debug("a relayed request was not taken", "error", err)
		return
	}
	if diskOf != "" {
		l.sendDisk(diskOf, conn)
		_ = conn.Close()
		return
	}
	select {
	case l.conns <- conn:
	case <-l.ctx.Done():
	}
}

func (l *tunnelListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*tunnelListener) Close() error   { return nil }
func (*tunnelListener) Addr() net.Addr { return &net.UnixAddr{Name: "relay"} }
