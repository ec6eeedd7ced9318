package csi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// tunnelWait is how long a call waits for a healthy controller's tunnel, which after a change of leader takes a moment to come.
const tunnelWait = 5 * time.Second

// controllers are the controller plugins whose nodes hold a tunnel open to this leader.
type controllers struct {
	server  *cluster.Server
	changed wait.Signal // a controller may have become usable

	mu       sync.Mutex
	byPlugin map[string][]*controller // in the order of their nodes' IDs, so that one takes all calls while it works
}

// A controller is the tunnel to one running controller plugin.
type controller struct {
	plugin          *csiplugin.Plugin
	tunnel          net.Conn
	nodeID, allocID string
}

// offer takes a node's tunnel. Calls carry secrets, so the node must have been given an allocation of that controller.
func (cs *controllers) offer(r *route.Request) (any, error) {
	pluginID := r.Query.Get("plugin_id")
	a := state.Allocs.Get(r.State, r.Query.Get("alloc"))
	if a == nil || a.NodeID != r.AgentName() || a.Ended() || !runsAs(a.Spec(r.State).LookupTaskGroup(a.Group), pluginID, api.CSIPluginTypeController) {
		return nil, wire.NotFound("this node has no such allocation of that controller")
	}
	return route.Stream(func(w http.ResponseWriter) error {
		near, far := net.Pipe()
		var dialled atomic.Bool
		plugin, err := csiplugin.Connect(func() (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errors.New("the tunnel to the controller has closed")
			}
			return near, nil
		})
		if err != nil {
			return err
		}
		defer plugin.Close()
		c := &controller{plugin, near, a.NodeID, a.ID}
		cs.add(pluginID, c)
		defer cs.closeIf(func(other *controller) bool { return other == c })
		return r.Tunnel(far)(w)
	}), nil
}

// add replaces any tunnel that the node had for the plugin.
func (cs *controllers) add(pluginID string, c *controller) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	all := cs.byPlugin[pluginID]
	i, found := slices.BinarySearchFunc(all, c.nodeID, func(other *controller, id string) int { return strings.Compare(other.nodeID, id) })
	if found {
		_ = all[i].tunnel.Close()
		all[i] = c
	} else {
		cs.byPlugin[pluginID] = slices.Insert(all, i, c)
	}
	cs.changed.Fire()
}

// closeIf closes the tunnels that pick accepts, which ends the calls on them.
func (cs *controllers) closeIf(pick func(*controller) bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for id, all := range cs.byPlugin {
		cs.byPlugin[id] = slices.DeleteFunc(all, func(c *controller) bool {
			picked := pick(c)
			if picked {
				_ = c.tunnel.Close()
			}
			return picked
		})
		if len(cs.byPlugin[id]) == 0 {
			delete(cs.byPlugin, id)
		}
	}
}

// ControllerLeaderTask closes the tunnels of nodes that go down, so that no call waits for one, and all of them when the leadership ends.
func (svc *Service) ControllerLeaderTask() cluster.LeaderTask {
	cs := &svc.controllers
	return cluster.LeaderTask{Name: "CSI controllers", Run: func(ctx context.Context) error {
		defer cs.closeIf(func(*controller) bool { return true })
		return cs.server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			cs.closeIf(func(c *controller) bool { return !state.Nodes.Get(s, c.nodeID).Up() })
			cs.changed.Fire()
			return time.Time{}, nil
		}, state.Nodes.Topic())
	}}
}

// A usable is a controller that has a tunnel and is healthy.
type usable struct {
	*csiplugin.Plugin
	*api.CSIControllerInfo
}

func (cs *controllers) usable(s *store.Snapshot, pluginID string) (all []usable) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.byPlugin[pluginID] {
		if n := state.Nodes.Get(s, c.nodeID); n.Up() {
			if info := n.CSIControllerPlugins[pluginID]; info != nil && info.Healthy && info.AllocID == c.allocID {
				all = append(all, usable{c.plugin, info.ControllerInfo})
			}
		}
	}
	return all
}

// await returns a plugin's usable controllers, or an error that says why it has none.
func (cs *controllers) await(ctx context.Context, pluginID string) ([]usable, error) {
	ctx, cancel := context.WithTimeout(ctx, tunnelWait)
	defer cancel()
	for {
		changed := cs.changed.Next()
		s := cs.server.Store().Snapshot()
		if all := cs.usable(s, pluginID); len(all) > 0 {
			return all, nil
		}
		if p := pluginOf(s, pluginID); p == nil {
			return nil, errNoPlugin(pluginID)
		} else if p.ControllersHealthy == 0 {
			return nil, wire.Conflict("CSI plugin %q has no healthy controller: see `plugin status %[1]s`", pluginID)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, wire.Errorf(http.StatusBadGateway, "no controller of CSI plugin %q answered the leader within %v", pluginID, tunnelWait)
		}
	}
}

// call runs f on one of a plugin's controllers, and on the next if that cannot be reached. Its error is fit for a reply.
func (cs *controllers) call(ctx context.Context, pluginID string, f func(usable) error) error {
	all, err := cs.await(ctx, pluginID)
	for _, c := range all {
		if err = f(c); csiplugin.CodeOf(err) != codes.Unavailable {
			break
		}
	}
	if _, isReply := errors.AsType[*wire.Error](err); err == nil || isReply {
		return err
	}
	return wire.Errorf(statusOf(csiplugin.CodeOf(err)), "CSI plugin %q: %v", pluginID, err)
}

func statusOf(code codes.Code) int {
	switch code {
	case codes.InvalidArgument, codes.OutOfRange, codes.Unimplemented:
		return http.StatusBadRequest
	case codes.NotFound:
		return http.StatusNotFound
	case codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.ResourceExhausted:
		return http.StatusConflict
	default:
		return http.StatusBadGateway
	}
}

// errCannot refuses a call for which a controller lacks the capability.
func errCannot(pluginID, action string) error {
	return wire.BadRequest("CSI plugin %q cannot %s", pluginID, action)
}
