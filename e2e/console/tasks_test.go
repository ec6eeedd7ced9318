//go:build browser

package console_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// shellTask is a task of the driver raw_exec that runs a script.
func shellTask(name, script string) object {
	return object{
		"Name": name, "Driver": "raw_exec", "Resources": object{"CPU": 50, "MemoryMB": 32},
		"Config": object{"command": "/bin/sh", "args": []string{"-c", script}},
	}
}

const idleScript = "exec sleep 600"

// runGroup submits a job with one group. Each of more replaces fields of the job.
func runGroup(nomad agenttest.API, id string, group object, more ...object) {
	nomad.T.Helper()
	group["Name"] = "main"
	job := object{"ID": id, "TaskGroups": []object{group}}
	for _, fields := range more {
		maps.Copy(job, fields)
	}
	put(nomad, "/v1/jobs", object{"Job": job})
}

// awaitAllocations returns the IDs of a job's allocations with that status, once there are n.
func awaitAllocations(nomad agenttest.API, job, status string, n int) (ids []string) {
	nomad.T.Helper()
	agenttest.Eventually(nomad.T, fmt.Sprint(n, " ", status, " allocations of ", job), func() bool {
		var all []api.AllocationListStub
		nomad.Do(root, "GET", "/v1/allocations?namespace=*", nil).Want(http.StatusOK).Into(&all)
		ids = nil
		for _, a := range all {
			if a.JobID == job && a.ClientStatus == status {
				ids = append(ids, a.ID)
			}
		}
		return len(ids) >= n
	})
	slices.Sort(ids)
	return ids
}

// runScript runs a job with one task named "work", and returns its allocation's ID.
func runScript(nomad agenttest.API, job, script string) string {
	nomad.T.Helper()
	runGroup(nomad, job, object{"Tasks": []object{shellTask("work", script)}})
	return awaitAllocations(nomad, job, "running", 1)[0]
}

// startScheduler runs an agent with both APIs, ACLs and a client, and signs in on Consul's port.
func startScheduler(t *testing.T) (*browser, agenttest.API) {
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	b := browse(t, consul.API)
	b.signIn(root)
	return b, nomad
}

// fitsBothWidths checks that the page and any dialog fit a phone, and takes a picture at each width, one in each theme.
func (b *browser) fitsBothWidths(name string) {
	b.Helper()
	scheme := func(value string) {
		b.devTools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": value}}}, nil)
	}
	b.resize(360)
	scheme("dark")
	if extra := eval[int](b, `return Math.max(...[...document.querySelectorAll('html, dialog')].map(e => e.scrollWidth - e.clientWidth))`); extra > 0 {
		b.Errorf("%s is %d pixels too wide", name, extra)
	}
	b.screenshot(name + "-360")
	b.resize(1280)
	scheme("light")
	b.screenshot(name + "-1280")
}

// pickInDialog chooses an option of a dialog's list by its label.
func (b *browser) pickInDialog(label string) {
	b.Helper()
	b.act(fmt.Sprintf(`//dialog//option[normalize-space()='%s']`, label), "click", object{})
}
