// Package agenttest runs whole agents on loopback, inside the test's process.
package agenttest

import (
	"bytes"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent"
	"muster/internal/api/route/routetest"
	"muster/internal/config"
)

// Root is the management token of an agent configured with Deny.
const Root = "11111111-1111-4111-8111-111111111111"

// Deny is the configuration for ACLs that deny by default.
const Deny = `acl { enabled = true, default_policy = "deny", tokens { initial_management = "` + Root + `" } }`

// An API is the address of an agent, in this process or another.
type API struct {
	T     testing.TB
	Ports Ports
}

// URL returns the base of the HTTP API.
func (a API) URL() string { return "http://" + Loopback(a.Ports.HTTP) }

// Do sends one request; see routetest.Do.
func (a API) Do(secret, method, path string, body any) routetest.Response {
	a.T.Helper()
	return routetest.Do(a.T, secret, method, a.URL()+path, body)
}

// Client returns the official client, with that token.
func (a API) Client(secret string) *api.Client {
	a.T.Helper()
	client, err := api.NewClient(&api.Config{Address: a.URL(), Token: secret, HttpClient: http.DefaultClient}) // one pool of connections for all
	if err != nil {
		a.T.Fatal(err)
	}
	return client
}

// Token uses Root to make a token with one new policy, and returns its secret.
func (a API) Token(policy, rules string) string {
	a.T.Helper()
	a.Do(Root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: policy, Rules: rules}).Want(http.StatusOK)
	var token api.ACLToken
	a.Do(Root, "PUT", "/v1/acl/token", api.ACLToken{Policies: []*api.ACLLink{{Name: policy}}}).Into(&token)
	return token.SecretID
}

// AwaitLeader returns once the agent knows a leader.
func (a API) AwaitLeader() {
	a.T.Helper()
	status := a.Client("").Status()
	Eventually(a.T, "a leader", func() bool {
		leader, _ := status.Leader()
		return leader != ""
	})
}

// Eventually polls until condition holds. Its limit only keeps a broken test from hanging.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A Log collects an agent's output, and shows it if the test fails.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// NewLog returns an empty log.
func NewLog(t testing.TB) *Log {
	l := new(Log)
	t.Cleanup(func() {
		if text := l.String(); t.Failed() {
			t.Log(text[max(len(text)-8000, 0):])
		}
	})
	return l
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// An Agent runs until its test ends.
type Agent struct {
	API
	*agent.Agent
	Log *Log
}

// Start runs a lone server named alpha, with a data directory, and returns once
// it leads. Each of hcl is a further -hcl flag.
func Start(t testing.TB, hcl ...string) *Agent {
	t.Helper()
	args := []string{"-server", "-bootstrap", "-data-dir", t.TempDir(), "-hcl", `node_name = "alpha"`}
	for _, fragment := range hcl {
		args = append(args, "-hcl", fragment)
	}
	a := Run(t, args...)
	a.AwaitLeader()
	return a
}

// Run runs `consul agent` with those arguments on reserved ports, and returns once it listens.
func Run(t testing.TB, args ...string) *Agent {
	t.Helper()
	ports := ReservePorts(t)
	return RunAs(t, config.Consul, ports, append([]string{"-hcl", ports.HCL()}, args...)...)
}

// RunAs runs the agent of a program with exactly those arguments, which must make it use ports.
func RunAs(t testing.TB, program config.Program, ports Ports, args ...string) *Agent {
	t.Helper()
	a := &Agent{API: API{t, ports}, Log: NewLog(t)}
	unmountAtEnd(t)
	var err error
	if a.Agent, err = agent.Start(program, args, a.Log); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
	})
	return a
}
