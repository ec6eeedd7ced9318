//go:build linux

package client_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// startBoth runs one agent with both halves, under default deny.
func startBoth(t *testing.T) (*site, agenttest.API) {
	s, dirs := newSite(t)
	discovery, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient+"\n"+dirs)
	s.server, s.client, s.nomad = scheduler, scheduler, scheduler.Nomad(agenttest.Root)
	return s, discovery.API
}

func (s *site) listed(c agenttest.API, name string, n int) (passing []*consul.ServiceEntry) {
	s.Helper()
	s.eventually(fmt.Sprint(n, " of ", name), func() bool {
		var err error
		passing, _, err = c.Client(agenttest.Root).Health().Service(name, "", true, nil)
		return err == nil && len(passing) == n
	})
	return passing
}

func logins(c agenttest.API) (tokens []consul.ACLToken) {
	c.Do(agenttest.Root, "GET", "/v1/acl/tokens?authmethod=nomad-workloads", nil).Into(&tokens)
	return tokens
}

func isHealthy(a *api.Allocation) bool {
	return a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
}

const soon = "update { min_healthy_time = \"10ms\" }"

func TestConsulsChecksGateADeploymentAndTheServiceLeavesWithItsTask(t *testing.T) {
	t.Parallel()
	s, c := startBoth(t)
	var well, probed atomic.Bool
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if probed.Store(true); !well.Load() || r.URL.RawQuery != "deep=1" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer app.Close()
	s.submit("web", service, soon, sh("t", idle, fmt.Sprintf(`service {
		name = "${NOMAD_JOB_NAME}"
		port = %q
		tags = ["v${NOMAD_ALLOC_INDEX}"]
		meta { task = "${NOMAD_TASK_NAME}" }
		check {
			type = "http"
			path = "/health?deep=1"
			interval = "1s"
			timeout = "5s"
		}
		check {
			type = "script"
			command = "/bin/sh"
			args = ["-c", "echo in $NOMAD_TASK_NAME"]
			interval = "1s"
			timeout = "5s"
		}
	}`, app.URL[strings.LastIndex(app.URL, ":")+1:])))
	s.eventually("a probe", probed.Load)
	wantEqual(t, "healthy", isHealthy(s.reaches("web", "running")), false)
	well.Store(true)
	s.await("web", "healthy", isHealthy)
	instance := s.listed(c, "web", 1)[0]
	wantEqual(t, "its tags and meta", fmt.Sprint(instance.Service.Tags, instance.Service.Meta), "[v0] map[external-source:nomad task:t]")
	c.Do(agenttest.Root, "GET", "/v1/health/checks/web", nil).Want(http.StatusOK, "in t")

	// The client mends the loss of the instance, and of its token.
	token := logins(c)[0]
	c.Do(token.SecretID, "PUT", "/v1/agent/service/register", map[string]string{"Name": "db"}).Want(http.StatusForbidden)
	c.Do(agenttest.Root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	c.Do(agenttest.Root, "PUT", "/v1/agent/service/deregister/"+instance.Service.ID, nil).Want(http.StatusOK)
	s.listed(c, "web", 1)

	s.stop("web")
	s.ends("web", "complete")
	s.listed(c, "web", 0)
	wantEqual(t, "tokens left", len(logins(c)), 0)
}

func TestAConsulCheckRestartsItsTask(t *testing.T) {
	t.Parallel()
	s, _ := startBoth(t)
	s.submit("web", service, quickly, sh("t", idle, `service {
		check {
			type = "script"
			command = "/bin/false"
			interval = "1s"
			timeout = "5s"
			check_restart {
				limit = 1
				grace = "1ms"
			}
		}
	}`))
	s.awaitEvent("web", "t", "unhealthy")
}

func TestTemplatesReadConsulWithTheTasksOwnToken(t *testing.T) {
	t.Parallel()
	s, c := startBoth(t)
	put := func(key, value string) { c.Do(agenttest.Root, "PUT", "/v1/kv/"+key, value).Want(http.StatusOK) }
	put("app/a", "1")
	put("app/deep/b", "2")
	c.Do(agenttest.Root, "PUT", "/v1/agent/service/register", map[string]any{"Name": "db", "Address": "10.0.0.1", "Port": 5432, "Tags": []string{"main"}}).Want(http.StatusOK)
	s.submit("web", service, sh("t", `echo $CONSUL_TOKEN > local/token; `+idle, "consul {}", `template {
		destination = "local/out"
		change_mode = "noop"
		data = <<-T
		{{ key "late" }} {{ keyOrDefault "none" "x" }} {{ keyExists "none" }}
		{{- range ls "app" }} {{ .Key }}={{ .Value }}{{ end }}{{ range tree "app" }} {{ .Key }}{{ end }}
		{{- range service "main.db" }} {{ .Address }}:{{ .Port }}{{ end }}{{ range service "db|critical" }}!{{ end }}
		{{- range services }} {{ .Name }}{{ end }} {{ len nodes }} {{ with node }}{{ len .Services }}{{ end }} {{ datacenters }}
		T
	}`))
	a := s.awaitEvent("web", "t", `Missing: key "late"`)
	put("late", "here")
	s.holds(a, "t/local/out", "here x false a=1 a deep/b 10.0.0.1:5432 consul db 1 2 [dc1]\n")
	token := logins(c)[0].SecretID
	s.holds(a, "t/local/token", token+"\n")
	s.holds(a, "t/secrets/consul_token", token)
	c.Do(token, "PUT", "/v1/kv/app/a", "3").Want(http.StatusForbidden)

	acls := c.Client(agenttest.Root).ACL()
	policy, _, err := acls.PolicyReadByName("nomad-tasks", nil)
	must(t, err)
	policy.Rules += `key "late" { policy = "deny" } key "app/a" { policy = "deny" }`
	_, _, err = acls.PolicyUpdate(policy, nil)
	must(t, err)
	put("late", "hidden")
	put("app/deep/b", "3")
	s.awaitEvent("web", "t", `Filtered: ACLs may have left entries out of ls "app"`)
	wantIn(t, eventLog(s.awaitEvent("web", "t", `Refused: key "late"`), "t"), "Permission denied", `policy "nomad-tasks"`, "to allow")
}

func TestAnIdentityLogsInOnlyWhileItsAllocationLives(t *testing.T) {
	t.Parallel()
	s, c := startBoth(t)
	s.submit("web", service, sh("t", idle, "identity {\nname = \"own\"\naud = [\"consul.io\"]\nttl = \"1h\"\nfile = true\n}\nidentity { file = true }"))
	a := s.reaches("web", "running")
	login := func(jwt string) consul.ACLLoginParams {
		return consul.ACLLoginParams{AuthMethod: "nomad-workloads", BearerToken: jwt}
	}
	c.Do("", "POST", "/v1/acl/login", login(s.read(a, "t/secrets/nomad_token"))).Want(http.StatusForbidden, "aud")
	jwt := s.read(a, "t/secrets/nomad_own.jwt")
	var token consul.ACLToken
	c.Do("", "POST", "/v1/acl/login", login(jwt)).Into(&token)
	c.Do(token.SecretID, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, "nomad-tasks")
	// Base64 skips line ends, so this is the same identity at another length.
	padded := strings.Replace(jwt, ".", strings.Repeat("\n", 17<<10)+".", 1)
	c.Do("", "POST", "/v1/acl/login", login(padded)).Want(http.StatusOK)
	s.stop("web")
	s.ends("web", "complete")
	c.Do(token.SecretID, "GET", "/v1/acl/token/self", nil).Want(http.StatusForbidden)
	wantEqual(t, "tokens left", len(logins(c)), 0)
	for _, bearer := range []string{jwt, padded} {
		c.Do("", "POST", "/v1/acl/login", login(bearer)).Want(http.StatusForbidden, "allocation has ended")
	}
}

func TestAnUpstreamKeepsItsDatacenter(t *testing.T) {
	t.Parallel()
	s, c := startBoth(t)
	for name, datacenter := range map[string]string{"near": "dc1", "far": "dc2"} {
		s.submit(name, service, once, sh("t", idle), `network { mode = "host" }`, fmt.Sprintf(`service {
			name = %q
			port = "8080"
			connect {
				sidecar_service {
					proxy {
						upstreams {
							destination_name = "db"
							datacenter = %q
						}
					}
				}
			}
		}`, name, datacenter))
	}
	// A sidecar reaches the catalog a moment after its service.
	var sidecars string
	s.eventually("far's sidecar", func() bool {
		sidecars = c.Do(agenttest.Root, "GET", "/v1/catalog/connect/far", nil).Body
		return strings.Contains(sidecars, "far-sidecar-proxy")
	})
	wantIn(t, sidecars, `"DestinationName": "db"`, `"Datacenter": "dc2"`)
	s.listed(c, "near", 1)
}

// The test holds the upstream's port, so the proxy cannot listen before the test lets it.
func TestATaskStartsOnlyOnceItsSidecarListens(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	s, _ := startBoth(t)
	s.submit("web", service, once, sh("t", idle), `network { mode = "host" }`, fmt.Sprintf(`service {
		name = "web"
		port = "8080"
		connect {
			sidecar_service {
				proxy {
					upstreams {
						destination_name = "db"
						local_bind_port = %d
					}
				}
			}
		}
	}`, taken.Addr().(*net.TCPAddr).Port))
	web := s.awaitEvent("web", "t", "until the sidecar proxy listens")
	wantEqual(t, "the task's state", web.TaskStates["t"].State, "pending")

	must(t, taken.Close())
	s.await("web", "the task to run", func(a *api.Allocation) bool { return a.TaskStates["t"].State == "running" })
	upstream, err := net.Dial("tcp", taken.Addr().String())
	must(t, err)
	must(t, upstream.Close())
}

func TestASeparateConsulThroughARestartOfTheClient(t *testing.T) {
	t.Parallel()
	c := agenttest.Start(t, agenttest.Deny).API
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t, `consul { service_identity { aud = ["consul.io"] } }`)
	client := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API), fmt.Sprintf(`consul { address = %q }`, c.URL()))
	client.Start()
	s.nomad = server.Nomad("")
	s.submit("web", service, soon, `service { name = "web" }`, sh("t", idle))
	wantIn(t, eventLog(s.awaitEvent("web", "t", "Refused"), "t"), `register the service "web"`, "nomad-workloads", "no auth method has that name")

	acls := c.Client(agenttest.Root).ACL()
	_, _, err := acls.AuthMethodCreate(&consul.ACLAuthMethod{Name: "nomad-workloads", Type: "jwt", Config: map[string]any{
		"JWKSURL": server.URL() + "/.well-known/jwks.json", "BoundAudiences": []string{"consul.io"}, "ClaimMappings": map[string]string{"nomad_service": "nomad_service"},
	}}, nil)
	must(t, err)
	_, _, err = acls.BindingRuleCreate(&consul.ACLBindingRule{
		AuthMethod: "nomad-workloads", Selector: `"nomad_service" in value`, BindType: "service", BindName: "${value.nomad_service}",
	}, nil)
	must(t, err)
	s.await("web", "healthy", isHealthy)
	s.listed(c, "web", 1)

	client.Kill()
	s.stop("web")
	client.Start()
	s.listed(c, "web", 0)
	s.eventually("the logout", func() bool { return len(logins(c)) == 0 })
}

func TestAServiceInConsulWaitsForANodeThatHasOne(t *testing.T) {
	t.Parallel()
	ports := agenttest.ReservePorts(t)
	s := start(t, fmt.Sprintf(`consul { address = %q, token = %q }`, agenttest.Loopback(ports.HTTP), agenttest.Root))
	s.submit("web", service, `service { name = "web" }`, sh("t", idle))
	s.eventually("the reason", func() bool { return strings.Contains(s.get("/v1/job/web/evaluations").Body, "attr.consul.version") })
	c := agenttest.RunAs(t, config.Consul, ports, "-dev", "-hcl", ports.HCL(), "-hcl", agenttest.Deny)
	s.listed(c.API, "web", 1) // with consul.token, as it has no identity
}

func TestTemplatesRenderAnEmptyListAsOne(t *testing.T) {
	t.Parallel()
	s, _ := startBoth(t)
	calls := []string{
		`ls "none"`, `ls ""`, `tree "none"`, `service "none"`, `service ""`, `service "consul|critical"`, `connect "none"`, `(node "none").Services`,
		`nomadService "none"`, `nomadService 1 "key" "none"`, `nomadServices`, `nomadVarList "nomad/jobs/web/none"`,
	}
	data := "{{ " + strings.Join(calls, " | toJSON }}{{ ") + " | toJSON }} {{ datacenters true | toJSON }}"
	s.submit("web", service, sh("t", idle, "consul {}", fmt.Sprintf("template {\ndestination = \"local/out\"\ndata = %q\n}", data)))
	s.holds(s.reaches("web", "running"), "t/local/out", strings.Repeat("[]", len(calls))+` ["dc1"]`)
}

func TestAStopDoesNotWaitForAnotherLoginThatConsulLeavesUnanswered(t *testing.T) {
	t.Parallel()
	var begun, abandoned atomic.Bool
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/acl/login" {
			fmt.Fprint(w, `{"Config": {"Version": "1.21.0", "Datacenter": "dc1"}}`)
			return
		}
		begun.Store(true)
		_, _ = io.Copy(io.Discard, r.Body) // the server notices a closed connection only after this
		<-r.Context().Done()
		abandoned.Store(true)
	}))
	t.Cleanup(silent.Close)
	s := start(t, fmt.Sprintf("consul {\naddress = %q\nservice_identity { aud = [\"consul.io\"] }\n}", silent.URL))
	s.submit("web", service, `service { name = "web" }`,
		sh("first", "until [ -e local/go ]; do sleep 0.05; done", `lifecycle { hook = "prestart" }`), sh("main", idle, "consul {}"))
	a := s.awaitEvent("web", "first", "Started")
	s.eventually("the service's login", begun.Load)
	must(t, os.WriteFile(s.path(a, "first/local/go"), nil, 0o644))
	s.awaitEvent("web", "main", api.TaskBuildingTaskDir)

	s.stop("web")
	s.ends("web", "complete")
	wantEqual(t, "the service's login timed out first", abandoned.Load(), false)
}
