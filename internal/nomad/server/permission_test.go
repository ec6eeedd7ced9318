package server_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

const readNodes = `node { policy = "read" }` + "\n"

// shared returns a cluster whose one node runs catalogue in storefront and payroll in treasury, and payroll's allocation.
func shared(t *testing.T) (*servertest.Cluster, *state.Alloc) {
	c := start(t, "busy")
	for name, id := range map[string]string{"storefront": "catalogue", "treasury": "payroll"} {
		c.Do(root, "PUT", "/v1/namespace/"+name, "{}").Want(200)
		c.Run(id, `namespace = "`+name+`"`, task(400, 150, "s3cret"))
	}
	return c, state.AllocsByJob.First(c.State(), state.JobRef{Namespace: "treasury", ID: "payroll"}.Key())
}

func wantNothingRevealed(t *testing.T, reply routetest.Response) {
	t.Helper()
	var whole strings.Builder
	_ = reply.Header.Write(&whole)
	if text := whole.String() + reply.Body; strings.Contains(text, "treasury") || strings.Contains(text, "payroll") {
		t.Fatalf("the reply names something hidden: %s", text)
	}
}

func TestABusyNodeNeverLooksIdle(t *testing.T) {
	c, _ := shared(t)
	id := c.Nodes["busy"].ID
	for rules, visible := range map[string]int{"": 0, `namespace "storefront" { capabilities = ["read-job"] }`: 1, `namespace "*" { policy = "read" }`: 2} {
		token := c.Token(readNodes + rules)
		reply := c.Do(token, "GET", "/v1/node/"+id+"/allocations", nil)
		var rows []api.Allocation
		reply.Into(&rows)
		want(t, "rows", len(rows), visible)
		want(t, "marked", reply.Header.Get(wire.NomadFilteredHeader) == "true", visible < 2)
		if visible < 2 {
			want(t, "missing", reply.Header.Get(wire.MissingHeader), "nomad.namespace:read-job")
			wantNothingRevealed(t, reply)
		}
		var totals alloc.Totals
		c.Do(token, "GET", alloc.TotalsPath(id), nil).Into(&totals)
		want(t, "totals", totals.Allocated, nodeapi.Load{CPU: 800, MemoryMB: 300, DiskMB: 600, Allocs: 2})
		var all map[string]alloc.Totals
		c.Do(token, "GET", "/v1/muster/nodes/totals", nil).Into(&all)
		want(t, "its totals among all", all[id].Allocated, totals.Allocated)
	}
}

func TestAHiddenRowAndAnAbsentOneGetTheSameReply(t *testing.T) {
	c, hidden := shared(t)
	for _, rules := range []string{readNodes, `namespace "storefront" { policy = "write" }`} {
		token := c.Token(rules)
		for request, id := range map[string]string{
			"GET /v1/allocation/ID": hidden.ID, "PUT /v1/allocation/ID/stop": hidden.ID, "GET /v1/evaluation/ID": hidden.EvalID,
			"GET /v1/evaluation/ID/allocations": hidden.EvalID, "GET /v1/deployment/ID": hidden.DeploymentID,
			"GET /v1/deployment/allocations/ID": hidden.DeploymentID, "PUT /v1/deployment/fail/ID": hidden.DeploymentID,
			"GET /v1/allocations?namespace=*&prefix=ID": hidden.ID, "GET /v1/evaluations?namespace=*&prefix=ID": hidden.EvalID,
			"GET /v1/jobs?namespace=*&prefix=ID": "payroll", "GET /v1/namespaces?prefix=ID": "treasury",
		} {
			ask := func(id string) string {
				method, path, _ := strings.Cut(strings.Replace(request, "ID", id, 1), " ")
				reply := c.Do(token, method, path, nil)
				wantNothingRevealed(t, reply)
				body, _, _ := strings.Cut(reply.Body, "decision: ")
				return strings.Join([]string{body, reply.Index(), reply.Header.Get(wire.NomadFilteredHeader), reply.Header.Get(wire.MissingHeader)}, "|")
			}
			want(t, request, ask(id), ask(uuid.NewString()))
		}
	}
}

func TestARefusalNamesTheRuleAndTheFix(t *testing.T) {
	c, hidden := shared(t)
	token := c.Token("namespace \"*\" { policy = \"write\" }\nnamespace \"treasury\" { capabilities = [\"read-job\"] }")
	body := api.JobRegisterRequest{Job: servertest.Job(t, "payroll", `namespace = "treasury"`, two)}
	c.Do(token, "PUT", "/v1/jobs", body).Want(403, `lacks permission 'nomad.namespace:submit-job' on "treasury"`,
		`policy "test" line 2, namespace "treasury", is the closest match`, `to allow: namespace "treasury" { capabilities = ["submit-job"] }`)
	// The row's own namespace decides, whatever the request names.
	c.Do(token, "PUT", "/v1/allocation/"+hidden.ID+"/stop?namespace=storefront", nil).Want(403, `'nomad.namespace:alloc-lifecycle' on "treasury"`)
	c.Do(token, "PUT", "/v1/jobs?namespace=storefront", body).Want(200)
	want(t, "treasury's job", state.GetJob(c.State(), hidden.Job).SpecIndex, hidden.SpecIndex)
}

func TestANarrowCapabilityAllowsItsOneAction(t *testing.T) {
	c, hidden := shared(t)
	token := c.Token(`namespace "treasury" { capabilities = ["deregister-job", "pause-deployment"] }`)
	c.Do(token, "PUT", "/v1/deployment/pause/"+hidden.DeploymentID, `{"Pause": true}`).Want(200)
	c.Do(token, "PUT", "/v1/deployment/fail/"+hidden.DeploymentID, nil).Want(403, "submit-job")
	c.Do(token, "PUT", "/v1/job/payroll/evaluate?namespace=treasury", nil).Want(403, "submit-job")
	c.Do(token, "DELETE", "/v1/job/payroll?namespace=treasury&purge=true", nil).Want(403, "submit-job")
	c.Do(token, "DELETE", "/v1/job/payroll?namespace=treasury", nil).Want(200)
}

func TestAPlanCountsOnlyTheVictimsThatItsCallerMaySee(t *testing.T) {
	c, _ := shared(t)
	body := api.JobPlanRequest{Job: servertest.Job(t, "probe", system+"\npriority = 90", task(4000, 100, ""))}
	c.Do(root, "PUT", "/v1/job/probe/plan", body).Want(200, `"Preemptions":2`, "payroll")
	wantNothingRevealed(t, c.Do(c.Token(`namespace "default" { policy = "write" }`), "PUT", "/v1/job/probe/plan", body).Want(200, `"Preemptions":0`))
}

func TestListingJobsDoesNotRevealTheirTasksThroughAFilter(t *testing.T) {
	c, _ := shared(t)
	path := "/v1/jobs?namespace=treasury&filter=" + url.QueryEscape(`TaskGroups.Tasks.Env.RELEASE == "s3cret"`)
	c.Do(root, "GET", path, nil).Want(200, "payroll")
	want(t, "rows", c.Do(c.Token(`namespace "*" { capabilities = ["list-jobs"] }`), "GET", path, nil).Want(200).Body, "[]")
}

func TestANodeSpeaksForItselfAlone(t *testing.T) {
	c, hidden := shared(t)
	other := c.AddNode("other")
	c.Must(nodeapi.SendReports(t.Context(), other.Link, []nodeapi.AllocReport{{ID: hidden.ID, Status: "failed"}}))
	want(t, "status", state.Allocs.Get(c.State(), hidden.ID).Status, "pending")

	other.Link.NodeName = hidden.NodeID
	_, err := nodeapi.WatchAssignments(t.Context(), other.Link, nodeapi.Assignments{})
	want(t, "reading with another's ID is refused", err != nil && strings.Contains(err.Error(), "another node secret"), true)
	want(t, "so is registering with it", other.Register(t) != nil, true)
	c.Do(root, "GET", "/v1/muster/node/allocations", nil).Want(404)
	want(t, "the digest is shown", strings.Contains(c.Do(root, "GET", "/v1/node/"+hidden.NodeID, nil).Want(200).Body, "Digest"), false)
}
