package member

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/version"
)

// maxJoined is the most addresses in one request to join.
const maxJoined = 64

// NomadConfig is what the scheduler API's routes about servers work with.
type NomadConfig struct {
	Server                   *cluster.Server // nil on a client
	Pool                     *cluster.Pool
	Name, Region, Datacenter string
	// Change is the permission that join and force-leave need.
	Change acl.Need
}

// NomadRoutes returns the scheduler API's routes about servers.
func NomadRoutes(c NomadConfig) []route.Route {
	change := []acl.Need{c.Change}
	return append(api{server: c.Server, pool: c.Pool}.statusRoutes(), []route.Route{{
		Pattern: "GET /v1/regions", Doc: "List the one region", Public: "clients read it to address their requests", Runs: route.OnAnyServer,
		Handle: func(*route.Request) (any, error) { return []string{c.Region}, nil },
	}, {
		Pattern: "GET /v1/agent/members", Doc: "List the servers", Needs: []acl.Need{acl.NomadNodeRead.Need()}, Runs: route.OnAnyServer, Handle: c.members,
	}, {
		Pattern: "PUT /v1/agent/join", Doc: "Join the servers at each `?address`", Needs: change, Repeats: []string{"address"}, Runs: route.OnAgent, Handle: c.join,
	}, {
		Pattern: "PUT /v1/agent/force-leave", Doc: "Mark the server `?node` as having left, or with `?prune` forget it", Needs: change, Runs: route.OnAgent, Handle: c.forceLeave,
	}}...)
}

// A NomadMember is a server as Nomad's clients see it.
type NomadMember struct {
	Member
	Status string
}

// AsNomad gives m the tags that Nomad's tools read.
func AsNomad(m serf.Member) NomadMember {
	p := ProfileOf(m)
	m.Tags = map[string]string{
		"role": "nomad", "id": p.NodeID, "region": p.Region, "dc": p.NomadDatacenter, "rpc_addr": m.Addr.String(), "port": strconv.Itoa(p.Port),
		"build": version.Nomad, "muster": m.Tags["muster"], "vsn": "1", "raft_vsn": "3",
	}
	if p.Bootstrap {
		m.Tags["bootstrap"] = "1"
		p.Expect = 1
	}
	if p.Expect > 0 {
		m.Tags["expect"] = strconv.Itoa(p.Expect)
	}
	return NomadMember{Member(m), m.Status.String()}
}

func (c NomadConfig) members(*route.Request) (any, error) {
	var servers []NomadMember
	for _, m := range c.Pool.Members() {
		if p := ProfileOf(m); p.Server && p.Region != "" {
			servers = append(servers, AsNomad(m))
		}
	}
	// The answering server comes first, as it does in a Nomad cluster that has just started.
	self := slices.IndexFunc(servers, func(m NomadMember) bool { return m.Tags["id"] == c.Server.ID() })
	if self > 0 {
		servers = slices.Concat(servers[self:self+1], servers[:self], servers[self+1:])
	}
	return struct {
		ServerName, ServerRegion, ServerDC string
		Members                            []NomadMember
	}{c.Name, c.Region, c.Datacenter, servers}, nil
}

var errNotServer = wire.Errorf(http.StatusNotImplemented, "This agent is not a server: send the request to one")

func (c NomadConfig) join(r *route.Request) (any, error) {
	addresses := r.Query["address"]
	switch {
	case c.Server == nil:
		return nil, errNotServer
	case len(addresses) == 0 || len(addresses) > maxJoined:
		return nil, wire.BadRequest("missing address to join: give 1 to %d", maxJoined)
	case slices.ContainsFunc(addresses, func(address string) bool { return !isAddress(address) }):
		return nil, wire.BadRequest("Invalid address in %.200q: give a host, with or without a port", strings.Join(addresses, " "))
	}
	var reply struct { // clients read a failure from a 200
		Joined int    `json:"num_joined"`
		Error  string `json:"error"`
	}
	var err error
	if reply.Joined, err = c.Pool.Join(addresses, true); err != nil {
		reply.Error = err.Error()
	}
	return reply, nil
}

func (c NomadConfig) forceLeave(r *route.Request) (any, error) {
	name := r.Query.Get("node")
	prune, err := r.Bool("prune")
	switch {
	case c.Server == nil, err != nil:
		return nil, cmp.Or(err, errNotServer)
	case name == "":
		return nil, wire.BadRequest("missing node to force leave")
	case !slices.ContainsFunc(c.Pool.Members(), func(m serf.Member) bool { return m.Name == name }):
		r.Warn("no server has that name, which ends in the region; nothing was done") // clients expect a 200
		return nil, nil
	case prune:
		return nil, c.Pool.RemoveFailedNodePrune(name)
	}
	return nil, c.Pool.RemoveFailedNode(name)
}
