package exercise

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
	"muster/internal/cli/clustercmd"
	"muster/internal/cli/command"
	"muster/internal/config"
)

// A Machine has the directories and ports of one agent of a managed cluster.
type Machine struct {
	*agenttest.Process
	Name, Dir, DataDir string
	Scheduler          agenttest.API // by plain HTTP
}

// machineSettings find a failure in about two seconds, and give a new server its vote after one.
const machineSettings = `
gossip_lan { gossip_interval = "50ms", probe_interval = "250ms", probe_timeout = "150ms", suspicion_mult = 8 }
performance { raft_multiplier = 2 }
autopilot { server_stabilization_time = "1s", last_contact_threshold = "2s" }
leave_on_terminate = false
`

// NewMachine returns a machine whose configuration directory holds only its ports and hcl.
func NewMachine(t testing.TB, name, hcl string) *Machine {
	home := t.TempDir() // first, so that it is removed after the process has been killed
	p := agenttest.NewProcess(t)
	m := &Machine{Process: p, Name: name, Dir: filepath.Join(home, "etc"), DataDir: filepath.Join(home, "data")}
	m.Scheduler = agenttest.API{T: t, Ports: agenttest.Ports{HTTP: p.Ports.Spare}}
	p.Program = config.Muster
	p.Args = []string{"-config-dir", m.Dir}
	check(t, os.Mkdir(m.Dir, 0o755))
	m.Configure("ports", fmt.Sprintf("%s\nports { https = %d }\nscheduler { ports { http = %d }, tls { http = false } }\n", p.Ports.HCL(), p.Ports.HTTPS, p.Ports.Spare))
	m.Configure("test", machineSettings+hcl)
	return m
}

// Configure writes a file of settings. If its name comes after "agent", it wins over what init or join wrote.
func (m *Machine) Configure(name, hcl string) {
	check(m.T, os.WriteFile(filepath.Join(m.Dir, name+".hcl"), []byte(hcl), 0o600))
}

// Cluster runs `muster cluster` in this process, and returns its output and whether it succeeded.
func Cluster(stdin string, args ...string) (output string, ok bool) {
	var out strings.Builder
	code := clustercmd.Command.Run(args, command.Terminal{Stdin: strings.NewReader(stdin), Stdout: &out, Stderr: &out})
	return out.String(), code == 0
}

// SetUp runs `cluster init` or `cluster join` with the machine's name and directories.
func (m *Machine) SetUp(verb string, args ...string) (output string, ok bool) {
	return Cluster("", append([]string{verb, "-name", m.Name, "-dir", m.Dir, "-data-dir", m.DataDir, "-address", "127.0.0.1"}, args...)...)
}

func (m *Machine) must(output string, ok bool) string {
	m.T.Helper()
	if !ok {
		m.T.Fatal(output)
	}
	return output
}

var adminToken = regexp.MustCompile(`CONSUL_HTTP_TOKEN=(\S+)`)

// Init makes the machine a first server, starts it, and makes agenttest.Root a management token.
func (m *Machine) Init(args ...string) *Machine {
	m.T.Helper()
	m.must(m.SetUp("init", args...))
	m.Start()
	m.AwaitLeader()
	env, err := os.ReadFile(filepath.Join(m.Dir, config.AdminFile))
	check(m.T, err)
	admin := string(adminToken.FindSubmatch(env)[1])
	m.Do(admin, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, "global-management")
	if m.Do(root, "GET", "/v1/acl/token/self", nil).Status != http.StatusOK {
		m.Do(admin, "PUT", "/v1/acl/token", `{"SecretID": "`+root+`", "Policies": [{"Name": "global-management"}]}`).Want(http.StatusOK)
	}
	return m
}

// Try runs a command of `muster cluster` against the machine's agent, with agenttest.Root.
func (m *Machine) Try(verb string, args ...string) (output string, ok bool) {
	return Cluster("", append([]string{verb, "-http-addr", m.URL(), "-token", root}, args...)...)
}

// Run is Try for a command that must succeed.
func (m *Machine) Run(verb string, args ...string) string {
	m.T.Helper()
	return m.must(m.Try(verb, args...))
}

// Invite returns a new invitation.
func (m *Machine) Invite(args ...string) string {
	m.T.Helper()
	words := strings.Fields(m.Run("invite", args...))
	return words[len(words)-1]
}

// Join has the machine join with an invitation, and does not start it.
func (m *Machine) Join(invitation string) *Machine {
	m.T.Helper()
	m.must(m.SetUp("join", invitation))
	return m
}

// Stop ends the agent as a service manager does.
func (m *Machine) Stop() {
	m.T.Helper()
	m.Signal(syscall.SIGTERM)
	if code := m.Wait(); code != 0 {
		m.T.Fatalf("%s stopped with exit code %d", m.Name, code)
	}
}

// Members returns what `cluster status` says of each machine, or nothing while the agent cannot tell.
func (m *Machine) Members() map[string]enrol.MemberStatus {
	var status enrol.Status
	_, _ = m.Client(root).Raw().Query(enrol.StatusPath, &status, nil)
	members := map[string]enrol.MemberStatus{}
	for _, member := range status.Members {
		members[member.Name] = member
	}
	return members
}

// AwaitMembers returns once each machine is alive with the current keys, has its vote if it is a server, and answers.
func AwaitMembers(machines ...*Machine) {
	for _, m := range machines {
		m.T.Helper()
		agenttest.Eventually(m.T, m.Name+" to be a member", func() bool {
			own := m.Members()[m.Name]
			return own.Status == "alive" && own.KeysCurrent && own.Voter == own.Server
		})
	}
}
