//go:build linux

// Package submitter_test shows that a job gets no Consul right that its submitter lacks.
package submitter_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/e2e/exercise"
	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/doctor"
	"muster/internal/auth/login"
	"muster/internal/cli"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

func TestMain(m *testing.M) {
	if argv, isProxy := driver.ProxyArgs(os.Args); isProxy {
		os.Exit(cli.Main(argv, agent.Main))
	}
	agenttest.Main(m)
}

const (
	root      = agenttest.Root
	thisBuild = ""

	deploys   = `namespace "default" { policy = "write" }` + "\n"
	readsShop = `key_prefix "shop/" { policy = "read" }` + "\n"
	readsCard = `key_prefix "billing/" { policy = "read" }` + "\n"
	isShop    = `service "shop" { policy = "write" }` + "\n"

	port = "shop/port"
	card = "billing/card"
)

// A site is a datacenter with both APIs, which holds the keys port and card.
type site struct {
	*testing.T
	consul, nomad agenttest.API
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// start runs one agent in this process. It runs tasks only if scheduler says so.
func start(t *testing.T, acls, scheduler string) *site {
	a, api := agenttest.StartBoth(t, acls, agenttest.NomadACL+"\n"+scheduler)
	t.Cleanup(func() { api.StopJobs(root) })
	agenttest.Eventually(t, "the feature level", func() bool { return a.State().Level == store.MaxLevel })
	return (&site{t, a.API, api}).seed()
}

const noTasks = `client { enabled = false }`

func (s *site) seed() *site {
	for _, key := range []string{port, card} {
		agenttest.Eventually(s.T, "a write", func() bool { return s.consul.Do(root, "PUT", "/v1/kv/"+key, "of "+key).Status == http.StatusOK })
	}
	return s
}

// startApart runs a server, and a client agent that runs tasks, as processes of one binary.
func startApart(t *testing.T, binary string, noACLs bool) (_ *site, server, client *exercise.Agent) {
	server = exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "server", Servers: 1, NoACLs: noACLs})
	if !noACLs {
		server.Config.Consul = agenttest.Deny
	}
	join := fmt.Sprintf(`retry_join = [%q], retry_interval = "200ms"`, agenttest.Loopback(server.Ports.Gossip))
	client = exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "client", RunsTasks: true, NoACLs: noACLs, Consul: join})
	server.Run(binary)
	client.Run(binary)
	t.Cleanup(func() { server.Scheduler.StopJobs(root) })
	server.AwaitAPIs()
	client.AwaitAPIs()
	return (&site{t, server.API, server.Scheduler}).seed(), server, client
}

// examine returns what the doctor says of jobs' rights, once the cluster is at this build's level.
func (s *site) examine() (problem string) {
	s.Helper()
	var result doctor.Result
	agenttest.Eventually(s.T, "the feature level", func() bool {
		reply := s.consul.Do(root, "GET", doctor.Path, nil)
		if result = (doctor.Result{}); reply.Status == http.StatusOK {
			reply.Into(&result)
		}
		return result.Status != nil && result.Level == store.MaxLevel
	})
	for _, finding := range result.Findings {
		if finding.Check == doctor.JobRights {
			problem += finding.Problem
		}
	}
	return problem
}

// job returns one whose task "main" sleeps and has a Consul token. The three texts are further settings at each depth.
func job(id, inJob, inGroup, inTask string) string {
	return fmt.Sprintf(`job %q {
		%s
		group "main" {
			%s
			task "main" {
				driver = "raw_exec"
				consul {}
				resources {
					cpu    = 10
					memory = 32
				}
				config {
					command = "sleep"
					args    = ["600"]
				}
				%s
			}
		}
	}`, id, inJob, inGroup, inTask)
}

func service(name string) string { return fmt.Sprintf("service { name = %q }\n", name) }

func template(key string) string {
	return fmt.Sprintf("template {\ndestination = \"local/out\"\nchange_mode = \"noop\"\ndata = \"{{ key `%s` }}\"\n}\n", key)
}

func (s *site) send(secret, path, source string) routetest.Response {
	s.Helper()
	spec, err := jobspec.Parse(jobspec.Input{Source: []byte(source)})
	s.must(err)
	return s.nomad.Do(secret, "PUT", path, nomad.JobRegisterRequest{Job: spec})
}

func (s *site) submit(secret, source string) routetest.Response {
	s.Helper()
	return s.send(secret, "/v1/jobs", source)
}

func (s *site) run(secret, source string) {
	s.Helper()
	s.submit(secret, source).Want(http.StatusOK)
}

func (s *site) setPolicy(name, rules string) {
	s.Helper()
	s.nomad.Do(root, "PUT", "/v1/acl/policy/"+name, nomad.ACLPolicy{Name: name, Rules: rules}).Want(http.StatusOK)
}

func (s *site) accessor(secret string) string {
	s.Helper()
	var token nomad.ACLToken
	s.nomad.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	return token.AccessorID
}

// bind writes a binding rule for workloads, and returns its ID.
func (s *site) bind(selector string, kind consul.BindingRuleBindType, name string) string {
	s.Helper()
	rule := consul.ACLBindingRule{AuthMethod: login.WorkloadMethod, Selector: selector, BindType: kind, BindName: name}
	s.consul.Do(root, "PUT", "/v1/acl/binding-rule", rule).Into(&rule)
	return rule.ID
}

// await waits until a path of the scheduler's API holds each fragment.
func (s *site) await(path string, fragments ...string) {
	s.Helper()
	agenttest.Eventually(s.T, fmt.Sprint(fragments, " in ", path), func() bool {
		body := s.nomad.Do(root, "GET", path, nil).Body
		return !slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(body, fragment) })
	})
}

// allocs waits until a job has n allocations of that version that are meant to run, and returns their IDs.
func (s *site) allocs(id string, version uint64, n int) (ids []string) {
	s.Helper()
	jobs := s.nomad.Nomad(root).Jobs()
	agenttest.Eventually(s.T, fmt.Sprint(n, " allocations of ", id, " at version ", version), func() bool {
		all, _, _ := jobs.Allocations(id, false, nil)
		ids = nil
		for _, a := range all {
			if a.JobVersion == version && a.DesiredStatus == nomad.AllocDesiredStatusRun {
				ids = append(ids, a.ID)
			}
		}
		return len(ids) == n
	})
	return ids
}

// login returns the token of an allocation's "task" or "service".
func (s *site) login(allocID, kind string) (token consul.ACLToken) {
	s.Helper()
	agenttest.Eventually(s.T, "the login of a "+kind, func() bool {
		var tokens []consul.ACLToken
		s.consul.Do(root, "GET", "/v1/acl/tokens?authmethod="+login.WorkloadMethod, nil).Into(&tokens)
		for _, token = range tokens {
			if strings.Contains(token.Description, allocID) && strings.Contains(token.Description, `"`+kind+`":`) {
				return true
			}
		}
		return false
	})
	return token
}

// taskToken returns the secret of the task of a job's only allocation.
func (s *site) taskToken(id string, version uint64) string {
	s.Helper()
	return s.login(s.allocs(id, version, 1)[0], "task").SecretID
}

// reads checks that a token may read just those of the two keys.
func (s *site) reads(secret string, keys ...string) {
	s.Helper()
	for _, key := range []string{port, card} {
		want := http.StatusForbidden
		if slices.Contains(keys, key) {
			want = http.StatusOK
		}
		s.consul.Do(secret, "GET", "/v1/kv/"+key, nil).Want(want)
	}
}

func (s *site) registered(name string) {
	s.Helper()
	agenttest.Eventually(s.T, name+" in the catalog", func() bool {
		return strings.Contains(s.consul.Do(root, "GET", "/v1/catalog/service/"+name, nil).Body, "ServiceID")
	})
}

// decides waits until an agent, by what it knows itself, answers that for a token.
func decides(a agenttest.API, secret, resource, name, access string, want bool) {
	a.T.Helper()
	question := fmt.Sprintf(`[{"Resource": %q, "Segment": %q, "Access": %q}]`, resource, name, access)
	agenttest.Eventually(a.T, fmt.Sprint(want, " for ", question), func() bool {
		reply := a.Do(secret, "POST", "/v1/internal/acl/authorize", question)
		if reply.Status != http.StatusOK {
			return false
		}
		var answers [1]struct{ Allow bool }
		reply.Into(&answers)
		return answers[0].Allow == want
	})
}
