package agent

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/ops/member"
)

// maxSetServers is the most addresses that one request may give a client.
const maxSetServers = 64

func (a *Agent) nomadSelfRoutes() []route.Route {
	read, write := []acl.Need{acl.NomadAgentRead.Need()}, []acl.Need{acl.NomadAgentWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/agent/self", Doc: "Describe this agent and its configuration", Needs: read, Runs: route.OnAgent, Handle: a.nomadSelf,
	}, {
		Pattern: "GET /v1/agent/health", Doc: "Say whether the agent's server and client work (`?type`)", Repeats: []string{"type"},
		Public: "load balancers probe it without a token", Runs: route.OnAgent, Handle: a.nomadHealth,
	}, {
		Pattern: "GET /v1/agent/servers", Doc: "List the servers that this agent knows", Needs: read, Runs: route.OnAgent,
		Handle: func(*route.Request) (any, error) { return append([]string{}, a.knownServers()...), nil },
	}, {
		Pattern: "PUT /v1/agent/servers", Doc: "Give this client the servers at each `?address`", Needs: write, Repeats: []string{"address"}, Runs: route.OnAgent, Handle: a.setServers,
	}, {
		Pattern: "PUT /v1/agent/reload", Doc: "Read the configuration again", Needs: write, Runs: route.OnAgent, Handle: a.serveReload,
	}}
}

func (a *Agent) knownServers() []string {
	if a.nomad.servers != nil {
		return a.nomad.servers.All()
	}
	return a.cluster.directory.Servers()
}

func (a *Agent) setServers(r *route.Request) (any, error) {
	addresses := r.Query["address"]
	switch {
	case a.nomad.servers == nil:
		return nil, wire.Errorf(http.StatusNotImplemented, "This agent knows the servers by gossip")
	case len(addresses) == 0 || len(addresses) > maxSetServers:
		return nil, wire.BadRequest("missing server address: give 1 to %d", maxSetServers)
	}
	return nil, a.nomad.servers.Replace(r.Context(), addresses)
}

// nomadSummary has the fields that clients look for by Nomad's names.
type nomadSummary struct {
	*config.Scheduler
	NodeName, DataDir, LogLevel string
	DevMode, EnableDebug        bool
	AdvertiseAddrs              struct{ HTTP, RPC, Serf string }
	ACL                         struct{ Enabled bool }
	UI                          struct{ Enabled, ShowCLIHints bool } // no hints: some of their links are to pages that the console lacks
	Version                     struct{ Version, Revision, VersionPrerelease, VersionMetadata, MusterVersion string }
}

func (a *Agent) nomadSelf(*route.Request) (any, error) {
	c := a.config.Load()
	summary := nomadSummary{Scheduler: c.Scheduler, NodeName: c.Scheduler.Name, DataDir: c.DataDir, LogLevel: c.LogLevel, DevMode: c.Dev, EnableDebug: c.EnableDebug}
	summary.ACL.Enabled = c.ACL.Enabled
	summary.AdvertiseAddrs.HTTP = c.Scheduler.HTTPAdvertise
	summary.UI.Enabled = c.Scheduler.Console
	summary.Version.Version = version.Nomad
	summary.Version.Revision = version.Revision()
	summary.Version.MusterVersion = version.Muster
	me := member.NomadMember{Status: serf.StatusNone.String()}
	stats := map[string]map[string]string{"runtime": runtimeStats()}
	if a.cluster.server != nil {
		summary.AdvertiseAddrs.RPC = a.cluster.server.Addr()
		summary.AdvertiseAddrs.Serf = c.Gossip.Advertise.String()
		me = member.AsNomad(a.cluster.pool.LocalMember())
		stats["raft"] = a.cluster.server.Stats()
		stats["serf"] = a.cluster.pool.Stats()
		stats["nomad"] = map[string]string{
			"server": "true", "bootstrap": strconv.FormatBool(c.Bootstrap), "known_regions": "1",
			"leader": strconv.FormatBool(a.cluster.server.Leading()), "leader_addr": a.cluster.server.Leader(),
		}
	}
	if c.Scheduler.Client.Enabled {
		stats["client"] = map[string]string{"node_id": a.nomad.link.NodeName, "known_servers": strings.Join(a.knownServers(), ",")}
	}
	return struct {
		Config nomadSummary                 `json:"config"`
		Member member.NomadMember           `json:"member"`
		Stats  map[string]map[string]string `json:"stats"`
	}{summary, me, stats}, nil
}

// partHealth is what /v1/agent/health says of the agent's server or client.
type partHealth struct {
	OK      bool   `json:"ok"`
	Message string `json:"message"`
}

func (a *Agent) nomadHealth(r *route.Request) (any, error) {
	s := a.config.Load().Scheduler
	asked := r.Query["type"]
	parts := map[string]partHealth{}
	report := func(part string, enabled bool, works func() bool, fault string) {
		switch {
		case !slices.Contains(asked, part) && (asked != nil || !enabled):
		case !enabled:
			parts[part] = partHealth{Message: part + " not enabled"}
		case !works():
			parts[part] = partHealth{Message: fault}
		default:
			parts[part] = partHealth{true, "ok"}
		}
	}
	report("server", s.Server.Enabled, func() bool { return a.cluster.server.Leader() != "" }, "no leader")
	report("client", s.Client.Enabled, func() bool { return len(a.knownServers()) > 0 }, "no known servers")
	if len(parts) == 0 {
		return nil, wire.BadRequest("Invalid ?type: use server or client")
	}
	reply := route.Reply{JSON: parts}
	for _, health := range parts {
		if !health.OK {
			reply.Status = http.StatusInternalServerError
		}
	}
	return reply, nil
}

// checkTarget refuses a request for another server's log or profile. One for another node has been relayed.
func (a *Agent) checkTarget(r *route.Request) error {
	elsewhere := wire.Errorf(http.StatusNotImplemented, "Muster does not relay this request: send it to that agent")
	node := r.Query.Get("node_id")
	server := r.Query.Get("server_id")
	switch {
	case node != "" && server != "":
		return wire.BadRequest("Cannot target node and server simultaneously")
	case server == "", a.cluster.server != nil && server == "leader" && a.cluster.server.Elected():
		return nil
	case a.cluster.server == nil, server == "leader":
		return elsewhere
	}
	for _, m := range a.cluster.pool.Members() {
		id := member.ProfileOf(m).NodeID
		if server != m.Name && server != id {
			continue
		}
		if id != a.nodeID {
			return elsewhere
		}
		return nil
	}
	return wire.Errorf(http.StatusInternalServerError, "unknown Nomad server %.200s", server) // clients pin the status
}
