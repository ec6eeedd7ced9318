//go:build linux

package client_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// endpoint serves a task's port for it. It returns the network block, and the switch that makes it sick.
func endpoint(t *testing.T) (string, *atomic.Bool) {
	sick := new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); sick.Load() || fmt.Sprintf("%s %s %s %s", r.Method, r.Host, r.URL, body) != "POST example /health?of=g ping" {
			http.Error(w, "sick", http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("network {\nport \"http\" { static = %d }\n}", server.Listener.Addr().(*net.TCPAddr).Port), sick
}

func web(settings, check string) string {
	return fmt.Sprintf(`service {
		name = "web"
		provider = "nomad"
		port = "http"
		%s
		check {
			name = "alive"
			type = "http"
			method = "POST"
			path = "/health?of=${NOMAD_GROUP_NAME}"
			body = "ping"
			header { host = ["example"] }
			interval = "1s"
			timeout = "10s"
			%s
		}
	}`, settings, check)
}

func (s *site) tags(name string) string {
	var found []*api.ServiceRegistration
	s.get("/v1/service/" + name).Into(&found)
	var all []string
	for _, r := range found {
		all = append(all, strings.Join(r.Tags, ","))
	}
	return strings.Join(all, " ")
}

func healthDecided(a *api.Allocation) bool {
	return a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil
}

func TestHealthIsJudgedAnewForEachDeployment(t *testing.T) {
	t.Parallel()
	s := start(t)
	network, sick := endpoint(t)
	deploy := func(tag, deadline, check string) *api.Allocation {
		s.submit("j", service, network, "update {\nmin_healthy_time = \"1200ms\"\nhealthy_deadline = \""+deadline+"\"\n}", web(`tags = ["`+tag+`"]`, check), sh("main", idle))
		s.eventually("the tag "+tag, func() bool { return s.tags("web") == tag })
		return s.await("j", "judged", healthDecided)
	}
	first := deploy("one", "5m", "")
	wantEqual(t, "healthy", *first.DeploymentStatus.Healthy, true)
	s.get("/v1/client/allocation/"+first.ID+"/checks").Want(200, `"Status":"success"`, `"Check":"alive"`, `"Group":"j.g[0]"`)

	sick.Store(true)
	s.eventually("the check to fail", func() bool {
		return strings.Contains(s.get("/v1/client/allocation/"+first.ID+"/checks").Body, `"StatusCode":500`)
	})
	second := deploy("two", "1500ms", "")
	wantEqual(t, "the allocation", second.ID, first.ID)
	wantEqual(t, "healthy", *second.DeploymentStatus.Healthy, false)
	wantIn(t, eventLog(second, "main"), `Alloc Unhealthy: Check "alive" not passing by healthy_deadline of 1.5s`)

	wantEqual(t, "healthy though its check fails", *deploy("three", "5m", `on_update = "ignore"`).DeploymentStatus.Healthy, true)
}

func TestAFailingCheckRestartsItsTaskByThePolicy(t *testing.T) {
	t.Parallel()
	s := start(t)
	network, sick := endpoint(t)
	sick.Store(true)
	s.submit("j", service, network, once, sh("main", idle, web("", "check_restart {\nlimit = 2\ngrace = \"0s\"\n}")))
	wantIn(t, eventLog(s.ends("j", "failed"), "main"), `Restart Signaled: healthcheck: check "alive" unhealthy`, "Policy allows no restarts")
}

func TestServicesGoBeforeTheShutdownDelayAndTemplatesFollowThem(t *testing.T) {
	t.Parallel()
	s := start(t)
	const offer = "service {\nname = \"db\"\nprovider = \"nomad\"\naddress = \"db.example\"\nport = 5432\ntags = [\"${NOMAD_JOB_NAME}\"]\n}\n"
	s.submit("group", service, offer, `shutdown_delay = "10m"`, sh("main", idle))
	s.submit("task", service, sh("main", idle, offer, `shutdown_delay = "10m"`))
	s.submit("hurried", service, offer, `shutdown_delay = "10m"`, sh("main", idle, `shutdown_delay = "10m"`))
	s.submit("reader", service, sh("main", idle, template("local/out",
		`{{ range nomadService "task.db" }}{{ .Address }}:{{ .Port }}{{ end }} {{ len (nomadService 2 "key" "db") }} {{ range nomadServices }}{{ .Tags }}{{ end }}`, `change_mode = "noop"`)))
	reader := s.reaches("reader", "running")
	s.holds(reader, "main/local/out", "db.example:5432 2 [group hurried task]")

	for _, job := range []string{"group", "task"} {
		s.reaches(job, "running")
		s.stop(job)
		wantEqual(t, "status", s.awaitEvent(job, "main", "Waiting for shutdown_delay of 10m0s").ClientStatus, "running")
	}
	s.holds(reader, "main/local/out", " 1 [hurried]")
	_, _, err := s.nomad.Jobs().DeregisterOpts("hurried", &api.DeregisterOptions{NoShutdownDelay: true}, nil)
	must(t, err)
	s.ends("hurried", "complete")
	s.holds(reader, "main/local/out", " 0 ")
}

func TestAServiceWhoseNameComesOutWrongFailsItsTask(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, once, sh("main", idle, "service {\nname = \"${NOMAD_ALLOC_NAME}\"\nprovider = \"nomad\"\n}"))
	wantIn(t, eventLog(s.ends("j", "failed"), "main"), "Setup Failure", `not "j.g[0]"`)
}
