package exercise

import (
	"fmt"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

const (
	gossipKey = "Zml4dHVyZSBrZXkgZnJvbSB0aGUgY29uZmlnIGZpbGU="
	century   = "876000h"
)

// Primary is the Config.Consul of a primary datacenter's server.
const Primary = agenttest.Deny + `
	connect { ca_config { root_cert_ttl = "` + century + `" } }
	config_entries { bootstrap = [{ kind = "service-defaults", name = "seeded", protocol = "tcp" }] }`

// Nothing is collected or rotated unasked, however old the data is. A silent node is down after eight seconds.
var schedulerServer = fmt.Sprintf(`server {
	enabled = true, job_gc_threshold = %[1]q, eval_gc_threshold = %[1]q, batch_eval_gc_threshold = %[1]q
	deployment_gc_threshold = %[1]q, node_gc_threshold = %[1]q, root_key_rotation_threshold = %[1]q
	min_heartbeat_ttl = "1s", heartbeat_grace = "7s"
}`, century)

const schedulerClient = agenttest.NomadClient + `
	client { disk_total_mb = 10000, options { "driver.allowlist" = "raw_exec" } }`

// A Config describes an agent in a federation whose primary is dc1. A server has both APIs, as has a client that runs tasks.
type Config struct {
	Datacenter, Node string
	Ports            agenttest.Ports // the scheduler's API is at the one for HTTPS
	Dir              string
	// Servers is how many the datacenter has, if this agent is one of them.
	Servers   int
	RunsTasks bool
	NoACLs    bool
	Consul    string // further settings
}

// Args returns the arguments of `muster agent`.
func (c Config) Args(t testing.TB) []string {
	consul := fmt.Sprintf(`primary_datacenter = "dc1", encrypt = %q, leave_on_terminate = false
		gossip_lan { probe_interval = "400ms", probe_timeout = "300ms" }
		acl { enabled = %v, default_policy = "deny", enable_token_persistence = true }`, gossipKey, !c.NoACLs)
	scheduler := fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\nacl { enabled = %v }\n", c.Ports.HTTPS, !c.NoACLs)
	if c.Servers > 0 {
		consul += fmt.Sprintf("\nserver = true, bootstrap_expect = %d", c.Servers)
		scheduler += schedulerServer
	}
	if c.Servers == 1 { // several would lose their leader at this pace, on a busy machine
		consul += "\nperformance { raft_multiplier = 1 }"
	}
	if c.RunsTasks {
		scheduler += schedulerClient
	}
	args := []string{"-datacenter", c.Datacenter, "-node", c.Node, "-data-dir", c.Dir, "-hcl", c.Ports.HCL(), "-hcl", consul, "-hcl", c.Consul}
	if c.Servers > 0 || c.RunsTasks {
		args = append(args, "-scheduler-config", agenttest.File(t, scheduler))
	}
	return args
}

// SchedulerAPI returns the address of the scheduler's API.
func (c Config) SchedulerAPI(t testing.TB) agenttest.API {
	return agenttest.API{T: t, Ports: agenttest.Ports{HTTP: c.Ports.HTTPS}}
}

// An Agent is a process. Its Config may change between starts, but for Ports and Dir.
type Agent struct {
	*agenttest.Process
	Config    Config
	Scheduler agenttest.API
}

// NewAgent gives c ports and a data directory, and returns an agent that has not been started.
func NewAgent(t testing.TB, c Config) *Agent {
	c.Dir = t.TempDir() // first, so that it is removed after the process has been killed
	p := agenttest.NewProcess(t)
	p.Program = config.Muster
	c.Ports = p.Ports
	return &Agent{Process: p, Config: c, Scheduler: c.SchedulerAPI(t)}
}

// Run stops the agent if it runs, and starts it as binary. See Process.Binary.
func (a *Agent) Run(binary string) {
	a.T.Helper()
	a.Stop()
	a.Binary = binary
	a.Args = a.Config.Args(a.T)
	a.Start()
}

// Stop ends the agent as a service manager does. It stays a member, and its tasks go on.
func (a *Agent) Stop() {
	a.T.Helper()
	if !a.Running() {
		return
	}
	a.Signal(syscall.SIGTERM)
	if code := a.Wait(); code != 0 {
		a.T.Fatalf("%s stopped with exit code %d", a.Config.Node, code)
	}
}

// AwaitAPIs returns once both APIs answer and know a leader.
func (a *Agent) AwaitAPIs() {
	a.T.Helper()
	a.AwaitLeader()
	a.Scheduler.AwaitLeader()
}
