package member

import (
	"net"
	"net/http"
	"regexp"
	"slices"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/route"
)

type api struct {
	server *cluster.Server
	pool   *cluster.Pool
}

// statusRoutes are the same on both APIs.
func (a api) statusRoutes() []route.Route {
	const toConnect = "clients and load balancers probe it before they have a token"
	return []route.Route{{
		Pattern: "GET /v1/status/leader", Doc: "Read the leader's address, which is empty while there is none",
		Public: toConnect, AnyServer: true, Handle: a.leader,
	}, {
		Pattern: "GET /v1/status/peers", Doc: "List the voters' addresses",
		Public: toConnect, AnyServer: true, Handle: a.peers,
	}}
}

// Routes returns the routes about gossip members and Raft peers.
func Routes(server *cluster.Server, pool *cluster.Pool) []route.Route {
	a := api{server, pool}
	return append(a.statusRoutes(), []route.Route{{
		Pattern: "GET /v1/agent/members", Doc: "List the gossip pool's members",
		Filters: []acl.Permission{acl.NodeRead}, Local: true, Handle: a.members,
	}, {
		Pattern: "PUT /v1/agent/join/{address...}", Doc: "Join the agent at an address",
		Needs: []acl.Need{acl.AgentWrite.On(route.AgentName)}, Local: true, Handle: a.join,
	}, {
		Pattern: "PUT /v1/agent/force-leave/{node...}", Doc: "Mark a failed member as having left, or with `?prune` forget it",
		Needs: []acl.Need{acl.OperatorWrite.Need()}, Local: true, Handle: a.forceLeave,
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

// refuseWAN refuses a request for the pool that joins datacenters.
func refuseWAN(r *route.Request) error {
	wan, err := r.Bool("wan")
	if wan {
		return route.BadRequest("There is no WAN pool: Muster serves one datacenter")
	}
	return err
}

func (a api) members(r *route.Request) (any, error) {
	if err := refuseWAN(r); err != nil {
		return nil, err
	}
	if segment := r.Query.Get("segment"); segment != "" && segment != "_all" {
		return nil, route.BadRequest("Invalid segment %.64q: Muster has no network segments", segment)
	}
	var members []Member
	for _, m := range a.pool.Members() {
		if r.Sees(acl.NodeRead.OnStored(m.Name)) {
			members = append(members, Member(m))
		}
	}
	return route.Filter(r, members)
}

func (a api) join(r *route.Request) (any, error) {
	address := r.PathValue("address")
	if !isAddress(address) {
		return nil, route.BadRequest("Invalid address %.200q: give a host, with or without a port", address)
	}
	if err := refuseWAN(r); err != nil {
		return nil, err
	}
	if _, err := a.pool.Join([]string{address}, true); err != nil {
		return nil, route.Errorf(http.StatusInternalServerError, "%v", err)
	}
	return nil, nil
}

var hostAndPort = regexp.MustCompile(`^([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?$`)

func isAddress(text string) bool { return hostAndPort.MatchString(text) || net.ParseIP(text) != nil }

func (a api) forceLeave(r *route.Request) (any, error) {
	name := r.PathValue("node")
	prune, err := r.Bool("prune")
	if err == nil {
		err = refuseWAN(r)
	}
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(a.pool.Members(), func(m serf.Member) bool { return m.Name == name }):
		return nil, route.NotFound("agent: No node found with name %.200q", name)
	case prune:
		return nil, a.pool.RemoveFailedNodePrune(name)
	}
	return nil, a.pool.RemoveFailedNode(name)
}
