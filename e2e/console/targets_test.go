//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

const idleJob = `job "shop" { group "web" { count = 0, task "main" { driver = "raw_exec", config { command = "true" } } } }`

// browseNomad starts both APIs without a client, and signs in as root.
func browseNomad(t *testing.T) (*browser, agenttest.API) {
	_, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	b := browse(t, nomad)
	b.signIn(root)
	return b, nomad
}

func TestTheJobEditorShowsTheFormThatItNames(t *testing.T) {
	t.Parallel()
	b, nomad := browseNomad(t)
	runJob(nomad, idleJob)
	b.open("edit-job/shop@default")
	b.sees("textarea", `job "shop"`)
	b.click("Edit it as JSON instead")
	b.sees("textarea", `"ID": "shop"`)
	b.click("Edit the job file instead")
	b.sees("textarea", `job "shop"`)
}

func TestAJobThatWasStartedSinceTheQuestionIsNotPurged(t *testing.T) {
	t.Parallel()
	b, nomad := browseNomad(t)
	runJob(nomad, idleJob)
	nomad.Do(root, "DELETE", "/v1/job/shop", nil).Want(http.StatusOK)
	b.open("jobs/shop")
	b.click("Purge")
	b.sees("dialog[open]", "Purge shop?")
	runJob(nomad, idleJob)
	b.confirm("Purge")
	b.confirm("Cancel", "Nothing was purged")
	nomad.Do(root, "DELETE", "/v1/job/shop", nil).Want(http.StatusOK)
	b.click("Purge")
	b.confirm("Purge")
	b.sees("main", "No job has been submitted")
}

func TestADraftStaysInItsNamespace(t *testing.T) {
	t.Parallel()
	b, nomad := browseNomad(t)
	put(nomad, "/v1/namespace", `{"Name": "prod"}`)
	put(nomad, "/v1/var/db", `{"Items": {"user": "shop"}}`)
	put(nomad, "/v1/var/db?namespace=prod", `{"Items": {"user": "shop", "host": "far"}}`)
	b.open("variable/db?namespace=default")
	b.click("Show user")
	b.fill("user", "typed")
	b.open("sign-in")
	b.sees("main", "What you typed is kept")
	b.open("variable/db?namespace=prod")
	b.click("Show user")
	b.sees("main", "host", "!Not saved yet")
	b.open("variable/db?namespace=default")
	b.sees("main", "Not saved yet")
	b.click("Show user")
	b.sees("textarea", "typed")
}

func TestAnItemOfAnyNameIsMerged(t *testing.T) {
	t.Parallel()
	b, nomad := browseNomad(t)
	put(nomad, "/v1/var/app", `{"Items": {"constructor": "old"}}`)
	b.open("variable/app")
	b.click("Show constructor")
	b.fill("constructor", "mine")
	put(nomad, "/v1/var/app", `{"Items": {"constructor": "old", "added": "theirs"}}`)
	b.sees("main", "added", "!Someone else")
	b.click("Save")
	b.sees("main", "Saved.")
	nomad.Do(root, "GET", "/v1/var/app", nil).Want(http.StatusOK, "mine", "theirs")
}
