package server_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/audit"
)

func (l auditLog) count(path string) (n int) {
	for _, line := range l.lines() {
		if strings.HasPrefix(line.Path, path) && line.Method == http.MethodGet {
			n++
		}
	}
	return n
}

func TestTheAuditLogLeavesOutOwnPollingAndWhatFiltersMatch(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the task is a Unix command")
	}
	log := newAuditLog(t)
	filter := func(endpoint, operation string) string {
		return fmt.Sprintf(`audit { filter "f" { type = "HTTPEvent", endpoints = [%q], stages = ["*"], operations = [%q] } }`, endpoint, operation)
	}
	a, scheduler := agenttest.StartBoth(t, log.hcl()+"\n"+filter("/v1/kv/noise/*", "GET"), filter("/v1/regions", "*"))
	a.Do("", "PUT", "/v1/kv/setting", "one").Want(http.StatusOK)
	scheduler.Do("", "PUT", "/v1/var/shop", `{"Items": {"v": "one"}}`).Want(http.StatusOK)

	task := nomad.NewTask("t", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"})
	task.Services = []*nomad.Service{{Name: "shop"}}
	task.Templates = []*nomad.Template{{DestPath: new("local/x"), ChangeMode: new("noop"), EmbeddedTmpl: new(`{{ key "setting" }} {{ with nomadVar "shop" }}{{ .v }}{{ end }}`)}}
	job := nomad.NewServiceJob("shop", "shop", "global", 50).AddTaskGroup(nomad.NewTaskGroup("g", 1).AddTask(task))
	if _, _, err := scheduler.Nomad("").Jobs().Register(job, nil); err != nil {
		t.Fatal(err)
	}
	defer scheduler.StopJobs("")
	rendered := func(want string) {
		agenttest.Eventually(t, want, func() bool {
			allocs, _, _ := scheduler.Nomad("").Allocations().List(nil)
			return len(allocs) == 1 && scheduler.Do("", "GET", "/v1/client/fs/cat/"+allocs[0].ID+"?path=t/local/x", nil).Body == want
		})
	}
	rendered("one one")
	a.Do("", "PUT", "/v1/kv/setting", "two").Want(http.StatusOK)
	scheduler.Do("", "PUT", "/v1/var/shop", `{"Items": {"v": "two"}}`).Want(http.StatusOK)
	rendered("two two")
	agenttest.Eventually(t, "the agent to poll the service's health", func() bool { return strings.Contains(a.Log.String(), "GET /v1/agent/health/service/") })

	// An outside caller that looks like the agent is audited.
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, a.URL()+"/v1/agent/health/service/name/none?index=1", nil)
	request.Host = "consul"
	request.Header.Set("X-Muster-Purpose", "")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	_ = reply.Body.Close()
	a.Do("", "GET", "/v1/kv/noise/a?recurse", nil)
	scheduler.Do("", "GET", "/v1/regions", nil)
	a.Do("", "PUT", "/v1/kv/noise/a", "x")
	log.want(audit.Line{API: "consul", Method: "PUT", Path: "/v1/kv/noise/a", Status: http.StatusOK})

	for path, want := range map[string]int{
		"/v1/kv/setting": 1, "/v1/var/shop": 1, "/v1/agent/health/service/name/none": 1,
		"/v1/agent/health/service/id/": 0, "/v1/agent/services": 0, "/v1/kv/noise/": 0, "/v1/regions": 0,
	} {
		if got := log.count(path); got != want {
			t.Errorf("%d lines for GET %s, want %d", got, path, want)
		}
	}
}
