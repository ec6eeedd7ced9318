//go:build browser

package console_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// runShop submits a job whose tasks print what is added to a file.
func runShop(nomad agenttest.API, file string, version int) {
	put(nomad, "/v1/jobs", fmt.Sprintf(`{"Job": {"ID": "shop", "TaskGroups": [{"Name": "web", "Count": 2,
		"Update": {"Canary": 1, "MaxParallel": 2, "MinHealthyTime": 1000000},
		"Tasks": [{"Name": "server", "Driver": "raw_exec", "Env": {"VERSION": "%d"}, "Resources": {"CPU": 150, "MemoryMB": 32},
			"Config": {"command": "tail", "args": ["-f", %q]}}]}]}}`, version, file))
}

// runJob submits a job file, in which ", " may stand for a new line.
func runJob(nomad agenttest.API, file string) {
	nomad.T.Helper()
	file = strings.NewReplacer(", ", "\n", "{ ", "{\n", " }", "\n}").Replace(file)
	var job json.RawMessage
	put(nomad, "/v1/jobs/parse", api.JobsParseRequest{JobHCL: file}).Into(&job)
	put(nomad, "/v1/jobs", object{"Job": job, "Submission": api.JobSubmission{Source: file, Format: "hcl2"}})
}

// task is a task for runJob that runs a shell command.
func task(script string) string {
	return fmt.Sprintf(`task "main" { driver = "raw_exec", config { command = "sh", args = ["-c",%q] }, resources { cpu = 20, memory = 16 } }`, script)
}

const quickUpdate = `update { min_healthy_time = "10ms", max_parallel = 5 }`

// browseJobs starts both APIs with a client, and signs in as root.
func browseJobs(t *testing.T) (*browser, agenttest.API) {
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	t.Cleanup(func() { nomad.StopJobs(root) })
	b := browse(t, consul.API)
	b.signIn(root)
	return b, nomad
}

// seesRow is sees for the row of a table that has a link with that text.
func (b *browser) seesRow(link string, fragments ...string) {
	b.Helper()
	b.until(func() error {
		text := eval[string](b, `return [...document.querySelectorAll('td a')].find(a => a.textContent === arguments[0])?.closest('tr').innerText ?? ''`, link)
		return holds(text, fragments)
	})
}

func TestADeploymentIsPromotedAndAnotherIsReverted(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	b.click("Jobs")
	b.sees("main", "No job has been submitted")
	shop := func(version int) {
		runJob(nomad, `job "shop" { group "web" { count = 2, update { canary = 1, auto_revert = true, min_healthy_time = "10ms" }, `+task(fmt.Sprint("sleep 100", version))+` } }`)
	}
	shop(0)
	b.click("shop")
	b.sees(panel("Deployment"), "successful", "2 of 2 healthy")
	shop(1)
	b.sees(panel("Deployment"), "1 of 2 healthy", "not promoted")
	b.sees(panel("Job"), "deploying", "wait to be promoted")
	b.click("Promote the canaries")
	b.confirm("Promote", "version 1 of shop")
	b.sees(".announcement", "Promoted version 1.")
	b.sees(panel("Deployment"), "successful", "Version 1")
	b.sees(panel("Events"), "Started")

	shop(2)
	b.sees(panel("Deployment"), "Version 2", "!Promoted")
	b.click("Fail the deployment")
	b.confirm("Fail the deployment", "last stable version")
	b.sees(panel("Deployment"), "Version 2 failed", "reverted Version 3, the automatic revert", "!successful", "!Marked")
	b.sees(panel("Job"), "reverted")
	b.sees(panel("Why"), "Version 2 failed")
	b.screenshot("job-reverted")
}

func TestAJobInTroubleIsNotShownAsRunning(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	runJob(nomad, `job "agent" { type = "system", constraint { attribute = "${attr.kernel.name}", value = "plan9" }, group "g" { `+task("sleep 1000")+` } }`)
	runJob(nomad, `job "crasher" { group "g" { restart { attempts = 1000, delay = "200ms", interval = "1h" }, `+task("exit 3")+` } }`)
	runJob(nomad, `job "once" { group "g" { restart { attempts = 0 }, reschedule { delay = "10m", delay_function = "constant" }, `+task("exit 4")+` } }`)
	runJob(nomad, `job "fine" { group "g" { `+quickUpdate+", "+task("sleep 1000")+` } }`)
	runJob(nomad, `job "done" { type = "batch", group "g" { `+task("true")+` } }`)
	b.click("Jobs")
	b.seesRow("agent", "failing", "runs on no client", "!running")
	b.seesRow("crasher", "failing", "restarts", "!running")
	b.seesRow("fine", "1 running")
	b.seesRow("done", "complete")
	b.screenshot("jobs")
	b.fill("Filter jobs", "failing")
	b.sees("tbody", "agent", "crasher", "!fine")
	b.click("agent")
	b.sees(panel("Why"), "plan9")
	b.open("jobs/once")
	b.sees(panel("Job"), "Next reschedule\nin 9 min")
	b.resize(360)
	b.open("jobs/crasher")
	b.sees(panel("Events"), "Exit Code: 3")
	b.sees(panel("Why"), "3")
	b.screenshot("job-narrow")
	b.open("")
	b.sees(panel("Jobs"), "failing", "1 running")

	// A token that may only list jobs cannot know how they are.
	b.signIn(nomad.NomadToken("lister", `namespace "default" { capabilities = ["list-jobs"] }`))
	b.click("Jobs")
	b.seesRow("agent", "active", "!running", "!no client")
	b.sees("main", "nomad.namespace:read-job", "may not run a job")
}

func TestAJobIsWrittenPlannedRunAndEdited(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	const file = `variable "nap" {}
job "shop" {
group "web" {
update { min_healthy_time = "10ms" }
task "main" {
driver = "raw_exec"
config {
command = "sleep"
args = [var.nap]
}
resources { memory = %d }
}
}
}`
	b.click("Jobs")
	b.click("Run a job")
	b.fill("Job file", strings.Replace(fmt.Sprintf(file, 16), "driver", "drivr", 1))
	b.fill("Variables file", `nap = "1000"`)
	b.click("Plan")
	b.sees("main [role=alert]", "drivr", ":6")
	b.fill("Job file", fmt.Sprintf(file, 999999))
	b.click("Plan")
	b.confirm("Cancel", "cannot be placed", "memory")
	b.fill("Job file", fmt.Sprintf(file, 16))
	b.click("Plan")
	b.confirm("Run", "Run shop in the namespace default?", "1 placed")
	b.sees(panel("Deployment"), "successful")

	b.click("Scale")
	b.fill("Count", "2")
	b.confirm("Scale", "places 1 more allocation")
	b.sees(panel("Job"), "2 running", "!deploying")
	b.click("Edit")
	b.sees("main", "This is the file of version 0")
	b.fill("Variables file", `nap = "2000"`)
	b.screenshot("job-editor")
	b.click("Plan")
	b.sees("dialog", `Count: "2" → "1"`, `"1000" → "2000"`, "1 replaced", "1 stopped")
	b.screenshot("job-plan")
	put(nomad, "/v1/job/shop/scale", `{"Target": {"Group": "web"}, "Count": 3}`)
	b.confirm("Run")
	b.confirm("Cancel", "Nothing was run")
	b.sees("textarea", "2000")
	b.sees("main", "of version 0")
	b.click("Plan")
	b.confirm("Run", `Count: "3" → "1"`)
	b.sees(panel("Job"), "web ×1")
	nomad.Do(root, "GET", "/v1/job/shop/submission?version=3", nil).Want(http.StatusOK, "2000", "var.nap")

	b.click("Versions")
	b.sees(panel("Compare"), `"1000" → "2000"`)
	b.screenshot("job-versions")
	b.click("Revert to version 1")
	b.confirm("Revert", `"2000" → "1000"`, `Count: "1" → "2"`)
	b.sees(panel("Versions")+" tbody tr:first-child", "4", "current")

	b.click("shop")
	b.sees(panel("Job"), "2 running", "!deploying", "!stopping")
	b.click("Stop")
	b.sees("dialog[open]", "Stop shop?")
	b.press(escape)
	b.sees("button:focus", "Stop")
	b.press(enter)
	b.confirm("Stop", "Stop shop?", "Its 2 allocations")
	b.sees(panel("Job"), "stopped")
	b.click("Start")
	b.confirm("Start")
	b.sees(panel("Job"), "2 running")
	b.click("Stop")
	b.click("Purge it too")
	b.confirm("Stop and purge", "cannot be started again")
	b.sees("main", "No job has been submitted")
}

func TestAnEditKeepsVariableFlagsAndLargeNumbers(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	const source = "variable \"zones\" { type = list(string) }\njob \"flags\" {\ndatacenters = var.zones\ngroup \"g\" {\ntask \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\n}\n}\n}"
	flags := map[string]string{"zones": `["far", "away"]`}
	var job json.RawMessage
	put(nomad, "/v1/jobs/parse", object{"JobHCL": source, "VariableFlags": flags}).Into(&job)
	put(nomad, "/v1/jobs", object{"Job": job, "Submission": api.JobSubmission{Source: source, Format: "hcl2", VariableFlags: flags}})
	b.open("edit-job/flags@default")
	b.click("Plan")
	b.confirm("Cancel", "There is no difference")
	b.fill("-var zones", `["far"]`)
	b.click("Plan")
	b.confirm("Run", "away")
	b.sees("h1", "flags", "!Edit")

	put(nomad, "/v1/jobs", `{"Job": {"ID": "plain", "Datacenters": ["far"], "TaskGroups": [{"Name": "g", "RestartPolicy": {"Interval": 9007199254740993},
		"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}}`)
	b.open("edit-job/plain@default")
	b.sees("main", "keep no job file")
	b.click("Plan")
	b.confirm("Cancel", "There is no difference")
}

func TestLaunchesAreThoseOfOneJob(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	put(nomad, "/v1/namespace", `{"Name": "other"}`)
	for _, job := range []string{`"backup" { `, `"db-backup" { `, `"backup" { namespace = "other", `} {
		runJob(nomad, "job "+job+`type = "batch", periodic { crons = ["0 3 1 1 *"], time_zone = "Europe/Paris" }, group "g" { `+task("true")+` } }`)
	}
	put(nomad, "/v1/job/db-backup/periodic/force", nil)
	put(nomad, "/v1/job/backup/periodic/force?namespace=other", nil)
	b.open("jobs/backup")
	b.sees(panel("Job"), "0 3 1 1 * (Europe/Paris)", "Next launch")
	b.screenshot("job-periodic")
	b.click("Its launches")
	b.sees(panel("Launches"), "It has no launch")
	b.click("backup")
	b.click("Launch now")
	b.confirm("Launch")
	b.click("Its launches")
	b.sees(panel("Launches"), "backup/periodic-", "complete", "!db-backup")

	runJob(nomad, `job "render" { type = "batch", parameterized { meta_required = ["scene"], meta_optional = ["size"] }, group "g" { `+task("true")+` } }`)
	b.open("jobs/render")
	b.click("Dispatch")
	b.fill("scene", "forest")
	b.fill("Payload (optional)", "café")
	b.confirm("Dispatch")
	b.sees("dialog a", "render/dispatch-")
	id := b.text("dialog a")
	b.click(id)
	b.sees(panel("Job"), "complete")
	nomad.Do(root, "GET", "/v1/job/"+url.PathEscape(id), nil).Want(http.StatusOK, "forest", base64.StdEncoding.EncodeToString([]byte("café")))
}

func TestAnActionSaysBeforehandWhatItsTokenLacks(t *testing.T) {
	t.Parallel()
	b, nomad := browseJobs(t)
	runJob(nomad, `job "shop" { group "web" { `+quickUpdate+", "+task("sleep 1000")+` } }`)
	scaler := nomad.NomadToken("scaler", `namespace "default" { capabilities = ["read-job", "list-jobs", "scale-job"] }`)
	b.signIn(scaler)
	b.open("jobs/shop")
	b.sees(panel("Job"), "This token may not edit or stop.", "nomad.namespace:submit-job")
	b.screenshot("job-locked")
	b.click("Stop")
	b.click("What would allow it")
	b.sees("dialog", "may not stop", "submit-job")
	b.confirm("Close")
	b.sees(panel("Deployment"), "successful")
	b.click("Scale")
	b.fill("Count", "0")
	b.confirm("Scale", "This stops 1 allocation.")
	b.sees(panel("Job"), "idle")

	// On Nomad's API an unknown token and a missing permission have the same status and first line.
	self, _, err := nomad.Nomad(scaler).ACLTokens().Self(nil)
	if err != nil {
		t.Fatal(err)
	}
	nomad.Do(root, "DELETE", "/v1/acl/token/"+self.AccessorID, nil).Want(http.StatusOK)
	for _, address := range []string{"jobs", "jobs/shop", "nodes", "variables", "volumes", ""} {
		b.open(address)
		b.sees("main", "Sign in again", "!Missing", "!Loading")
	}
}

func TestTheConsolesPollingLeavesARefusalInView(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	loseLeader(consul.API)
	register(consul.API, "n1", "db", "critical", "")
	runJob(nomad, `job "hidden" { group "g" { `+task("true")+` } }`)
	app := consul.Token("app", `key_prefix "app/" { policy = "read" }`)
	consul.Do(app, "PUT", "/v1/kv/app/port", "1").Want(http.StatusForbidden)
	b := browse(t, consul.API)
	b.signIn(app)
	recorded := func() (n int) {
		var records []struct{ Count int }
		consul.Do(root, "GET", "/v1/muster/decisions?limit=10000&filter="+url.QueryEscape(`Request == "GET /v1/muster/catalog/services"`), nil).Into(&records)
		for _, record := range records {
			n += record.Count
		}
		return n
	}
	for range 10 {
		b.click("Services")
		b.sees(panel("In the catalog"), "Missing")
		b.click("Overview")
		b.sees(panel("Latest denials")+" tbody tr:first-child", "PUT /v1/kv/app/port")
	}
	if n := recorded(); n < 1 || n > 4 { // with and without the token, on each leader
		t.Errorf("the log has that request %d times", n)
	}
}
