package member

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"regexp"
	"slices"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

type api struct {
	server *cluster.Server
	pool   *cluster.Pool
	wan    *cluster.Pool // nil on an agent without one
}

// statusRoutes are the same on both APIs.
func (a api) statusRoutes() []route.Route {
	const toConnect = "clients and load balancers probe it before they have a token"
	return []route.Route{{
		Pattern: "GET /v1/status/leader", Doc: "Read the leader's address, which is empty while there is none",
		Public: toConnect, Runs: route.OnAnyServer, Handle: a.leader,
	}, {
		Pattern: "GET /v1/status/peers", Doc: "List the voters' addresses",
		Public: toConnect, Runs: route.OnAnyServer, Handle: a.peers,
	}}
}

// Routes returns the routes about gossip members and Raft peers.
func Routes(server *cluster.Server, pool, wan *cluster.Pool) []route.Route {
	a := api{server, pool, wan}
	return append(a.statusRoutes(), []route.Route{{
		Pattern: "GET /v1/agent/members", Doc: "List the gossip pool's members (`?wan`)",
		Filters: []acl.Permission{acl.NodeRead}, Runs: route.OnAgent, Handle: a.members,
	}, {
		Pattern: "PUT /v1/agent/join/{address...}", Doc: "Join the agent at an address (`?wan`)",
		Needs: []acl.Need{acl.AgentWrite.On(route.AgentName)}, Runs: route.OnAgent, Handle: a.join,
	}, {
		Pattern: "PUT /v1/agent/force-leave/{node...}", Doc: "Mark a failed member as having left, or with `?prune` forget it",
		Needs: []acl.Need{acl.OperatorWrite.Need()}, Runs: route.OnAgent, Handle: a.forceLeave,
	}}...)
}

func (a api) leader(*route.Request) (any, error) {
	return a.server.Leader(), nil
}

func (a api) peers(*route.Request) (any, error) {
	addresses := []string{}
	for _, peer := range a.server.Peers() {
		if peer.Voter {
			addresses = append(addresses, peer.Address)
		}
	}
	return addresses, nil
}

// requestedPool returns the pool that the request is about.
func (a api) requestedPool(r *route.Request) (*cluster.Pool, error) {
	wan, err := r.Bool("wan")
	if !wan {
		return a.pool, err
	} else if a.wan == nil {
		return nil, wire.BadRequest("This agent is in no WAN pool: ask a server whose ports.serf_wan is on")
	}
	return a.wan, nil
}

func (a api) members(r *route.Request) (any, error) {
	pool, err := a.requestedPool(r)
	if err != nil {
		return nil, err
	}
	if segment := r.Query.Get("segment"); segment != "" && segment != "_all" {
		return nil, wire.BadRequest("Invalid segment %.64q: Muster has no network segments", segment)
	}
	var members []Member
	for _, m := range pool.Members() {
		if r.FilterRow(acl.NodeRead.OnStored(m.Name)) {
			members = append(members, Member(m))
		}
	}
	return route.Filter(r, members)
}

func (a api) join(r *route.Request) (any, error) {
	address := r.PathValue("address")
	if !isAddress(address) {
		return nil, wire.BadRequest("Invalid address %.200q: give a host, with or without a port", address)
	}
	pool, err := a.requestedPool(r)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Join([]string{address}, true); err != nil {
		return nil, wire.Errorf(http.StatusInternalServerError, "%v", err)
	}
	return nil, nil
}

var hostAndPort = regexp.MustCompile(`^([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?$`)

func isAddress(text string) bool { return hostAndPort.MatchString(text) || net.ParseIP(text) != nil }

func (a api) forceLeave(r *route.Request) (any, error) {
	name := r.PathValue("node")
	prune, badPrune := r.Bool("prune")
	pool, err := a.requestedPool(r)
	if err := cmp.Or(badPrune, err); err != nil {
		return nil, err
	}
	remove := (*serf.Serf).RemoveFailedNode
	found := false
	if prune {
		remove = (*serf.Serf).RemoveFailedNodePrune
	}
	// A server is removed from both pools, and a server of another datacenter is found without ?wan.
	names := []string{name, name + "." + ProfileOf(a.pool.LocalMember()).Datacenter}
	for _, p := range slices.Compact([]*cluster.Pool{pool, cmp.Or(a.wan, pool)}) {
		for _, m := range p.Members() {
			if m.Name == name || p == a.wan && slices.Contains(names, m.Name) {
				found = true
				err = errors.Join(err, remove(p.Serf, m.Name))
			}
		}
	}
	if !found {
		return nil, wire.NotFound("agent: No node found with name %.200q", name)
	}
	return nil, err
}
