//go:build browser

package console_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestAVariableIsHiddenMergedAndDeleted(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	const route = "/v1/var/app/db"
	b := browse(t, consul.API)
	b.signIn(root)
	b.click("Variables")
	b.click("New variable")
	b.fill("Path", "app/db")
	b.click("Add an item")
	b.fill("Name", "password")
	b.fill("Value", "hunter2")
	b.confirm("Add")
	b.click("Create")
	b.sees("h1", "app/db")
	b.sees("main", "password")
	b.sees("main, input, textarea", "!hunter2")

	b.click("Show password")
	b.fill("password", "mine")
	put(nomad, route, `{"Items": {"password": "theirs", "user": "shop", "ca": "one\r\ntwo"}}`)
	b.sees("main", "Someone else has changed this", "theirs")
	b.screenshot("variable")
	b.click("Keep mine")
	b.click("Show ca")
	b.fill("ca", "one\nthree")
	b.click("Save")
	b.sees("main", "Saved.")
	nomad.Do(root, "GET", route, nil).Want(http.StatusOK, `"mine"`, `"shop"`, `one\r\nthree`)

	b.click("Delete")
	b.sees("dialog", "3 items")
	put(nomad, route, `{"Items": {"new": "since the question"}}`)
	b.confirm("Delete")
	b.confirm("Cancel", "Nothing was deleted")
	b.sees("main", "new", "!password")
	b.click("Delete")
	b.confirm("Delete", "1 item will be lost: new")
	b.sees("main", "There are no variables")

	put(nomad, route, `{"Items": {"a": "b"}}`)
	b.signIn(nomad.NomadToken("reader", `namespace "default" { variables { path "app/*" { capabilities = ["read"] } } }`))
	b.click("Variables")
	b.click("app/db")
	b.sees("main", "may not change it or delete it", "nomad.variables:write", "nomad.variables:destroy")
}

func TestAVolumeIsDeletedOnlyWhenNothingUsesIt(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	var created api.HostVolumeCreateResponse
	agenttest.Eventually(t, "a client for the volume", func() bool {
		reply := nomad.Do(root, "PUT", "/v1/volume/host/create", `{"Volume": {"Name": "uploads", "PluginID": "mkdir"}}`)
		if reply.Status == http.StatusOK {
			reply.Into(&created)
		}
		return reply.Status == http.StatusOK
	})
	runJob(nomad, `job "user" { group "g" { volume "v" { type = "host", source = "uploads" }, `+task("sleep 1000")+` } }`)
	b.click("Volumes")
	b.seesRow("uploads", "ready", "mkdir")
	b.screenshot("volumes")
	b.click("uploads")
	b.sees(panel("Used by"), "user", "running")
	b.screenshot("volume")
	b.click("Delete")
	b.confirm("Delete", "All the data in "+created.Volume.HostPath)
	b.sees("dialog [role=alert]", "in use")
	nomad.StopJobs(root)
	b.confirm("Delete")
	b.sees(panel("Dynamic host volumes"), "There are none")
	if _, err := os.Stat(created.Volume.HostPath); !os.IsNotExist(err) {
		t.Errorf("its directory: %v", err)
	}
}
