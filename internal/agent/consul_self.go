package agent

import (
	"maps"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/coordinate"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/ops/member"
)

func (a *Agent) consulSelfRoutes() []route.Route {
	read, write := []acl.Need{acl.AgentRead.On(route.AgentName)}, []acl.Need{acl.AgentWrite.On(route.AgentName)}
	return []route.Route{{
		Pattern: "GET /{$}", Doc: "Answer a liveness probe", Public: "it says only that the agent is up", Runs: route.OnAgent,
		Handle: func(*route.Request) (any, error) { return route.Text(http.StatusOK, "Consul Agent"), nil },
	}, {
		Pattern: "GET /v1/agent/version", Doc: "Read the version", Public: "clients choose their calls by it", Runs: route.OnAgent,
		Handle: func(*route.Request) (any, error) {
			return struct{ SHA, HumanVersion, MusterVersion string }{version.Revision(), version.Consul, version.Muster}, nil
		},
	}, {
		Pattern: "GET /v1/agent/self", Doc: "Describe this agent and its configuration", Needs: read, Runs: route.OnAgent, Handle: a.self,
	}, {
		Pattern: "PUT /v1/agent/reload", Doc: "Read the configuration again", Needs: write, Runs: route.OnAgent, Handle: a.serveReload,
	}, {
		Pattern: "PUT /v1/agent/leave", Doc: "Leave the cluster and exit", Needs: write, Runs: route.OnAgent,
		Handle: func(*route.Request) (any, error) { return nil, a.Leave() },
	}}
}

func (a *Agent) serveReload(r *route.Request) (any, error) {
	pending, err := a.Reload()
	if err != nil {
		return nil, wire.BadRequest("The configuration was not reloaded: %v", err)
	}
	if pending != nil {
		r.Warn("these settings have changed, and take effect only when the agent restarts: " + strings.Join(pending, ", "))
	}
	return nil, nil
}

type self struct {
	Config      summary
	DebugConfig debugConfig
	Coord       *coordinate.Coordinate
	Member      member.Member
	Stats       map[string]map[string]string // sections of the info command
	Meta        map[string]string
}

type summary struct {
	Datacenter, PrimaryDatacenter, NodeName, NodeID string
	Server                                          bool
	Version, Revision, MusterVersion                string
}

// debugConfig adds the fields that clients look for by Consul's names.
type debugConfig struct {
	*config.Config
	SessionTTLMin        wire.Duration
	SerfAdvertiseAddrLAN string
	ConnectEnabled       bool
	ACLsEnabled          bool
	DNSDomain            string
}

func (a *Agent) self(*route.Request) (any, error) {
	c := a.config.Load()
	me := a.cluster.pool.LocalMember()
	coord, err := a.cluster.pool.GetCoordinate()
	gossip := "tcp://" + net.JoinHostPort(me.Addr.String(), strconv.Itoa(int(me.Port)))
	return self{
		Config:      summary{c.Datacenter, c.Datacenter, c.NodeName, a.nodeID, c.Server, version.Consul, version.Revision(), version.Muster},
		DebugConfig: debugConfig{c, wire.Duration(c.SessionTTLMin), gossip, c.Connect.Enabled, c.ACL.Enabled, c.Domain},
		Coord:       coord, Member: member.Member(me), Stats: a.stats(c), Meta: c.NodeMeta,
	}, err
}

func runtimeStats() map[string]string {
	return map[string]string{
		"os": runtime.GOOS, "arch": runtime.GOARCH, "version": runtime.Version(), "cpu_count": strconv.Itoa(runtime.NumCPU()),
		"max_procs": strconv.Itoa(runtime.GOMAXPROCS(0)), "goroutines": strconv.Itoa(runtime.NumGoroutine()),
	}
}

func (a *Agent) stats(c *config.Config) map[string]map[string]string {
	acls := "disabled"
	if c.ACL.Enabled {
		acls = "enabled"
	}
	services := len(a.consul.Registry.Services())
	stats := map[string]map[string]string{
		"agent":    {"services": strconv.Itoa(services), "blocking_queries": strconv.FormatInt(a.router.Blocked(), 10)},
		"build":    {"version": version.Consul, "muster_version": version.Muster, "revision": version.Revision(), "prerelease": ""},
		"consul":   {"acl": acls, "server": strconv.FormatBool(c.Server), "known_servers": strconv.Itoa(len(a.cluster.directory.Servers()))},
		"serf_lan": a.cluster.pool.Stats(),
		"runtime":  runtimeStats(),
	}
	if a.cluster.server != nil {
		stats["raft"] = a.cluster.server.Stats()
		maps.Copy(stats["consul"], map[string]string{
			"bootstrap": strconv.FormatBool(c.Bootstrap), "known_datacenters": "1",
			"leader": strconv.FormatBool(a.cluster.server.Leading()), "leader_addr": a.cluster.server.Leader(),
		})
	}
	return stats
}
