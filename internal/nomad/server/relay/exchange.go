// Package relay carries a request for a node's own routes, such as a task's
// logs, from whichever agent took it to that node. No agent dials a node, so it
// may be behind a NAT or serve HTTP on loopback alone.
//
// Each node holds a tunnel open to the leader. When an agent asks the leader for a
// node, the leader sends a ticket down that tunnel, the node opens a new tunnel with
// the ticket, and the leader joins the two. What passes is plain HTTP/1.1, so
// that websockets work, and the node authorises it afresh.
package relay

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/state"
)

const (
	tunnelPath = "/v1/muster/line"

	answerTimeout = 5 * time.Second
	maxTunnels    = 256 // to one node at once
)

// The permissions for which an agent may ask for a tunnel: to an allocation's node, or to a node by its ID.
var (
	allocPermissions = []acl.Permission{acl.ReadLogs, acl.ReadFS, acl.AllocExec, acl.AllocLifecycle, acl.SubmitJob, acl.NomadNamespace.To("gc-allocation"), acl.ReadJob}
	nodePermissions  = []acl.Permission{acl.NomadNodeRead, acl.NomadNodeWrite, acl.NomadAgentRead, acl.NomadAgentWrite}
)

// An Exchange joins an agent's tunnel to a node's, on the leader.
type Exchange struct {
	changed wait.Signal // a node has come on standby

	mu      sync.Mutex
	standby map[string]*standby // by node ID
	tickets map[string]ticket
}

// A standby is the tunnel that a node keeps open, on which it is sent tickets.
type standby struct {
	net.Conn
	inUse chan struct{} // holds one item for each open tunnel to the node
}

// A ticket is a request that waits for its node to open a tunnel.
type ticket struct {
	nodeID string
	far    net.Conn // the node's end of the tunnel
	taken  chan struct{}
}

// NewExchange returns an Exchange that no node has called yet.
func NewExchange() *Exchange {
	return &Exchange{standby: map[string]*standby{}, tickets: map[string]ticket{}}
}

// LeaderTask closes the standby tunnels when the leadership ends, so that the nodes call the next leader.
func (x *Exchange) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "relay", Run: func(ctx context.Context) error {
		<-ctx.Done()
		x.mu.Lock()
		defer x.mu.Unlock()
		for _, s := range x.standby {
			_ = s.Close()
		}
		return nil
	}}
}

// Routes returns the three kinds of tunnel.
func (x *Exchange) Routes() []route.Route {
	return []route.Route{{
		Pattern: "PUT " + nodeapi.RelayStandbyPath, Doc: "Wait for requests that other agents took for this node", For: route.Nodes, MaxBody: route.UnlimitedBody, Handle: x.standBy,
	}, {
		Pattern: "PUT " + nodeapi.RelayAnswerPath + "{ticket}", Doc: "Take one such request", For: route.Nodes, MaxBody: route.UnlimitedBody, Handle: x.answer,
	}, {
		Pattern: "PUT " + tunnelPath, Doc: "Reach a node on behalf of a token that holds one of these permissions; for agents only", MaxBody: route.UnlimitedBody,
		MayCheck: slices.Concat(allocPermissions, nodePermissions), Filters: []acl.Permission{acl.ReadJob}, Handle: x.connect,
	}}
}

func (x *Exchange) standBy(r *route.Request) (any, error) {
	return route.Stream(func(w http.ResponseWriter) error {
		near, far := net.Pipe()
		id := r.AgentName()
		s := &standby{near, make(chan struct{}, maxTunnels)}
		x.mu.Lock()
		if old := x.standby[id]; old != nil {
			_ = old.Close()
		}
		x.standby[id] = s
		x.mu.Unlock()
		x.changed.Fire()
		defer func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			if x.standby[id] == s {
				delete(x.standby, id)
			}
		}()
		return r.Tunnel(far)(w)
	}), nil
}

func (x *Exchange) answer(r *route.Request) (any, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	t, ok := x.tickets[r.PathValue("ticket")]
	if !ok || t.nodeID != r.AgentName() {
		return nil, wire.NotFound("nobody is waiting with that ticket")
	}
	delete(x.tickets, r.PathValue("ticket"))
	close(t.taken)
	return r.Tunnel(t.far), nil
}

// target returns the node that a request for a tunnel names, once its token has passed.
func target(r *route.Request) (string, error) {
	permission := acl.Permission(r.Query.Get("permission"))
	id := r.Query.Get("node")
	if !slices.Contains(nodePermissions, permission) {
		if !slices.Contains(allocPermissions, permission) {
			permission = acl.ReadJob
		}
		// Whoever may use any of the routes gets through. The node knows which this one needs.
		a, err := alloc.Require(r, r.Query.Get("alloc"), append([]acl.Permission{permission}, allocPermissions...)...)
		if err != nil {
			return "", err
		}
		id = a.NodeID
	} else if err := r.Require(permission.Need()); err != nil {
		return "", err
	}
	if n := state.Nodes.Get(r.State, id); n == nil {
		return "", state.ErrNodeNotFound
	} else if !n.Up() {
		return "", wire.Errorf(http.StatusBadGateway, "No path to node: it is down")
	}
	return id, nil
}

func (x *Exchange) connect(r *route.Request) (any, error) {
	id, err := target(r)
	if err != nil {
		return nil, err
	} else if !r.Forwarded() {
		return nil, wire.BadRequest("only agents can open a line")
	}
	return x.dial(r, id, "")
}

// dial joins a request to a new tunnel from a node. If diskOf is not empty, the node sends that allocation's ephemeral disk on it.
func (x *Exchange) dial(r *route.Request, id, diskOf string) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	silent := wire.Errorf(http.StatusBadGateway, "No path to node: it did not answer the leader within %v", answerTimeout)
	s := x.await(ctx, id)
	if s == nil {
		return nil, silent
	}
	select {
	case s.inUse <- struct{}{}:
		context.AfterFunc(r.Context(), func() { <-s.inUse })
	default:
		return nil, wire.Errorf(http.StatusTooManyRequests, "%d requests are being relayed to that node already", maxTunnels)
	}

	near, far := net.Pipe()
	context.AfterFunc(r.Context(), func() { _ = near.Close() })
	name := rand.Text()
	t := ticket{id, far, make(chan struct{})}
	x.mu.Lock()
	x.tickets[name] = t
	x.mu.Unlock()
	defer func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.tickets, name)
	}()
	_ = s.SetWriteDeadline(time.Now().Add(answerTimeout))
	if _, err := io.WriteString(s, nodeapi.TicketLine(name, diskOf)); err != nil {
		return nil, silent
	}
	select {
	case <-t.taken:
		return r.Tunnel(near), nil
	case <-ctx.Done():
		return nil, silent
	}
}

// await returns a node's standby tunnel, which after a change of leader takes a moment to come; or nil.
func (x *Exchange) await(ctx context.Context, nodeID string) *standby {
	for {
		changed := x.changed.Next()
		x.mu.Lock()
		s := x.standby[nodeID]
		x.mu.Unlock()
		if s != nil {
			return s
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
