package server_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/servertest"
)

const root = routetest.Root

func history(c *servertest.Cluster, id string) (numbers string) {
	versions, _, _, err := c.API.Jobs().Versions(id, false, nil)
	c.Must(err)
	for _, v := range versions {
		numbers += fmt.Sprint(*v.Version)
	}
	return numbers
}

// settledIndex returns the state's index once the leader has made its first key, which it does in its own time.
func settledIndex(c *servertest.Cluster) uint64 {
	c.Await("the first key", func() bool { return keys.Active(c.State()) != nil })
	return c.State().Index
}

func TestAFaultyJobIsRefusedWithItsLineAndChangesNothing(t *testing.T) {
	c := start(t, "a")
	before := settledIndex(c)
	source := "job \"shop\" {\n\ngroup \"web\" {\n" + task(100, 1, "") + "}\n}"
	register := func(spec *api.Job) routetest.Response {
		return c.Do(root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: spec, Submission: &api.JobSubmission{Source: source}})
	}
	register(servertest.Job(t, "shop", "", task(100, 1, ""))).Want(400, ":11:", "memory")
	register(servertest.Job(t, "shop", "", block("network", `mode = "overlay"`)+one)).Want(400, "overlay")
	register(servertest.Job(t, "shop", `namespace = "absent"`, one)).Want(400, "nonexistent namespace")
	register(servertest.Job(t, "shop", `node_pool = "absent"`, one)).Want(400, "nonexistent node pool")
	register(servertest.Job(t, "shop", `region = "mars"`, one)).Want(400, "No path to region")
	for _, body := range []string{"", "{", "{}", `{"Job":{}}`, `{"Job":{"ID":"a","TaskGroups":[null]}}`, `{"Job":{"ID":"a","TaskGroups":[{"Name":"g","Tasks":[null]}]}}`} {
		c.Do(root, "POST", "/v1/jobs", body).Want(400)
	}
	want(t, "index", c.State().Index, before)
}

func TestPlanForeseesAndChangesNothing(t *testing.T) {
	c := deployed(t, "count = 2")
	before := settledIndex(c)
	plan := func(group string) *api.JobPlanResponse {
		reply, _, err := c.API.Jobs().Plan(servertest.Job(t, "shop", "", group), true, nil)
		c.Must(err)
		return reply
	}
	want(t, "unchanged", *plan("count = 2" + one).Annotations.DesiredTGUpdates["web"], api.DesiredUpdates{Ignore: 2})
	want(t, "scaled", *plan("count = 3" + one).Annotations.DesiredTGUpdates["web"], api.DesiredUpdates{Place: 1, InPlaceUpdate: 2})
	want(t, "changed", *plan("count = 2" + two).Annotations.DesiredTGUpdates["web"], api.DesiredUpdates{DestructiveUpdate: 1, Ignore: 1})
	want(t, "too large", plan(task(9000, 100, "")).FailedTGAllocs["web"].DimensionExhausted["cpu"], 2)
	want(t, "index", c.State().Index, before)
}

func TestHistoryKeepsSixVersionsAndTheTaggedAndTheStable(t *testing.T) {
	c := deployed(t, "")
	for i := range 9 {
		c.Run("shop", "", task(100, 100, fmt.Sprint(i)))
		if i == 1 {
			_, err := c.API.Jobs().TagVersion("shop", 2, "golden", "", nil)
			c.Must(err)
		}
	}
	want(t, "versions", history(c, "shop"), "98765420")
	_, _, err := c.API.Jobs().Revert("shop", 2, nil, nil, "", "")
	c.Must(err)
	want(t, "release", info(c, "shop").TaskGroups[0].Tasks[0].Env["RELEASE"], "1")
	want(t, "the tag stays behind", info(c, "shop").VersionTag, nil)
}

func TestConcurrentWritersLoseNoVersion(t *testing.T) {
	c := start(t)
	errs := make(chan error)
	for i := range 8 {
		spec := servertest.Job(t, "shop", "", task(100, 100, fmt.Sprint(i)))
		go func() {
			_, _, err := c.API.Jobs().Register(spec, nil)
			errs <- err
		}()
	}
	for range 8 {
		c.Must(<-errs)
	}
	want(t, "version", *info(c, "shop").Version, 7)
}

func TestDispatch(t *testing.T) {
	c := start(t, "a")
	c.Run("resize", batch+block("parameterized", `payload = "required"`, `meta_required = ["size"]`), one)
	dispatch := func(query string, body api.JobDispatchRequest) routetest.Response {
		return c.Do(root, "PUT", "/v1/job/resize/dispatch"+query, body)
	}
	size := map[string]string{"size": "large"}
	dispatch("", api.JobDispatchRequest{Meta: size}).Want(400, "required")
	dispatch("", api.JobDispatchRequest{Payload: []byte("x")}).Want(400, "size")
	dispatch("", api.JobDispatchRequest{Payload: make([]byte, 20<<10), Meta: size}).Want(400, "maximum size")
	var first, again api.JobDispatchResponse
	dispatch("?idempotency_token=once", api.JobDispatchRequest{Payload: []byte("x"), Meta: size}).Into(&first)
	dispatch("?idempotency_token=once", api.JobDispatchRequest{Payload: []byte("x"), Meta: size}).Into(&again)
	want(t, "repeated", again.DispatchedJobID, first.DispatchedJobID)
	c.Settle()
	c.Do(root, "GET", "/v1/job/"+first.DispatchedJobID+"/allocations", nil).Want(200, c.Active(first.DispatchedJobID)[0].ID)
	c.Report("complete", c.Active(first.DispatchedJobID)...)
	c.Do(root, "GET", "/v1/job/resize/summary", nil).Want(200, `"Children":{"Pending":0,"Running":0,"Dead":1}`)
}

func TestPeriodicJobsLaunchOnTimeAndDoNotOverlap(t *testing.T) {
	c := start(t, "a")
	children := func(id string) int {
		jobs, _, err := c.API.Jobs().PrefixList(id + "/periodic-")
		c.Must(err)
		return len(jobs)
	}
	const everySecond = `crons = ["* * * * * * *"]`
	c.Run("careful", batch+block("periodic", everySecond, "prohibit_overlap = true"), one)
	c.Run("off", batch+block("periodic", everySecond, "enabled = false"), one)
	c.Run("eager", batch+block("periodic", everySecond), one)
	c.Await("three launches", func() bool { return children("eager") >= 3 })
	want(t, "launches while one still runs", children("careful"), 1)
	want(t, "launches while disabled", children("off"), 0)
}

func TestListsPage(t *testing.T) {
	c := start(t)
	for _, id := range []string{"b", "a/x", "c\nd"} {
		c.Run(id, batch+block("parameterized"), one)
	}
	for reverse, order := range map[bool]string{false: "a/x b c\nd", true: "c\nd b a/x"} {
		var ids []string
		for q := (&api.QueryOptions{PerPage: 1, Reverse: reverse}); len(ids) == 0 || q.NextToken != ""; {
			page, meta, err := c.API.Jobs().List(q)
			c.Must(err)
			ids, q.NextToken = append(ids, page[0].ID), meta.NextToken
		}
		want(t, "pages", strings.Join(ids, " "), order)
	}
	var found []api.JobListStub
	c.Do(root, "GET", "/v1/jobs?filter="+url.QueryEscape(`ID == "b" and ParameterizedJob is not nil`), nil).Into(&found)
	want(t, "filtered", len(found), 1)
}

func TestNamespacesAndPoolsInUseStay(t *testing.T) {
	c := start(t)
	n := c.AddNode("a", func(n *api.Node) { n.NodePool = "gpu" })
	c.Do(root, "PUT", "/v1/namespace", api.Namespace{Name: "safe", Capabilities: &api.NamespaceCapabilities{DisabledTaskDrivers: []string{"raw_exec"}}}).Want(200)
	c.Do(root, "PUT", "/v1/jobs?namespace=safe", api.JobRegisterRequest{Job: servertest.Job(t, "shop", "", one)}).Want(400, "raw_exec")
	c.Do(root, "PUT", "/v1/namespace/safe", "{}").Want(200)
	c.Run("shop", `namespace = "safe"`+"\n"+`node_pool = "gpu"`, one)
	c.Do(root, "DELETE", "/v1/namespace/safe", nil).Want(400, "jobs")
	c.Do(root, "DELETE", "/v1/job/shop?namespace=safe&purge=true", nil).Want(200)
	c.Do(root, "DELETE", "/v1/namespace/safe", nil).Want(200)
	c.Do(root, "DELETE", "/v1/node/pool/gpu", nil).Want(400, "nodes")
	c.Do(root, "PUT", "/v1/node/"+n.ID+"/purge", nil).Want(200)
	c.Do(root, "DELETE", "/v1/node/pool/gpu", nil).Want(200)
}

func TestANamespaceAllowsSidecarsUnlessItDisablesThem(t *testing.T) {
	c := start(t)
	const meshed = "service {\nname = \"web\"\nconnect {\nsidecar_service {}\n}\n}\n"
	register := func(can api.NamespaceCapabilities, group string) routetest.Response {
		c.Do(root, "PUT", "/v1/namespace", api.Namespace{Name: "safe", Capabilities: &can}).Want(200)
		return c.Do(root, "PUT", "/v1/jobs?namespace=safe", api.JobRegisterRequest{Job: servertest.Job(t, "shop", "", group)})
	}
	can := api.NamespaceCapabilities{EnabledTaskDrivers: []string{"raw_exec"}}
	register(can, meshed+one).Want(200)
	register(can, one+`task "posing" { driver = "connect-proxy" }`).Want(400, "only for the tasks that sidecar_service and gateway add")
	register(api.NamespaceCapabilities{EnabledTaskDrivers: []string{"docker"}}, meshed+one).Want(400, `the driver "raw_exec" is not allowed`)
	can.DisabledTaskDrivers = []string{"connect-proxy"}
	register(can, meshed+one).Want(400, `the driver "connect-proxy" is not allowed`)
}

func TestAClosedClusterTakesJobsFromManagementAlone(t *testing.T) {
	c := start(t)
	configure(c, api.SchedulerConfiguration{RejectJobRegistration: true})
	body := api.JobRegisterRequest{Job: servertest.Job(t, "shop", "", one)}
	c.Do(c.Token(`namespace "*" { policy = "write" }`), "PUT", "/v1/jobs", body).Want(http.StatusServiceUnavailable, "disabled")
	c.Do(root, "PUT", "/v1/jobs", body).Want(200)
}

func TestAValueTooDeepToReadBackIsNotWritten(t *testing.T) {
	c := deployed(t, "")
	for depth, status := range map[int]int{100: 200, 250: 400, 5000: 400} {
		deep := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		c.Do(root, "PUT", "/v1/job/shop/scale", `{"Target": {"Group": "web"}, "Meta": {"x": `+deep+`}}`).Want(status)
	}
}
