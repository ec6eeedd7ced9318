package stream_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/servertest"
	"muster/internal/store"
)

const root = routetest.Root

var task = servertest.Task(100, 100, "one")

func start(t *testing.T) *servertest.Cluster {
	t.Parallel()
	c := servertest.New(t)
	c.Do(root, "PUT", "/v1/namespace/prod", "{}").Want(http.StatusOK)
	return c
}

type subscription struct {
	t      *testing.T
	header http.Header
	lines  *bufio.Reader
}

func subscribe(t *testing.T, c *servertest.Cluster, secret, query string) subscription {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, c.URL+"/v1/event/stream?"+query, nil)
	request.Header.Set("X-Nomad-Token", secret)
	reply, err := http.DefaultClient.Do(request)
	c.Must(err)
	t.Cleanup(func() { cancel(); _ = reply.Body.Close() })
	return subscription{t, reply.Header, bufio.NewReader(reply.Body)}
}

// until returns the events before the first with that key.
func (s subscription) until(key string) (events []api.Event) {
	s.t.Helper()
	for {
		var frame api.Events
		if line, _ := s.lines.ReadBytes('\n'); json.Unmarshal(line, &frame) != nil {
			s.t.Fatalf("the stream sent %q", line)
		}
		for _, e := range frame.Events {
			if e.Key == key {
				return events
			}
			events = append(events, e)
		}
	}
}

// ends requires that the stream break off, saying why, and send no event first.
func (s subscription) ends(why string) {
	s.t.Helper()
	if rest, err := io.ReadAll(s.lines); err == nil || !bytes.Contains(rest, []byte(why)) || bytes.Contains(rest, []byte("Events")) {
		s.t.Errorf("the stream ended with %q, %v", rest, err)
	}
}

func keys(events []api.Event) string {
	var keys []string
	for _, e := range events {
		keys = append(keys, e.Key)
	}
	return strings.Join(slices.Compact(keys), " ")
}

func TestAJobsLifeAsTheClientDecodesIt(t *testing.T) {
	c := start(t)
	n := c.AddNode("a")
	c.Run("shop", "", "count = 2\n"+task)
	allocs := c.Allocs("shop")
	c.Report(servertest.Healthy, allocs...)
	c.Must(nodeapi.ReplaceServices(t.Context(), n.Link, []nodeapi.AllocServices{{AllocID: allocs[0].ID, Instances: []nodeapi.ServiceInstance{{ID: nodeapi.ServiceIDPrefix(allocs[0].ID), Name: "web"}}}}))
	c.Do(root, "DELETE", "/v1/job/shop", nil).Want(http.StatusOK)
	c.Settle()
	c.Report(api.AllocClientStatusComplete, allocs...)
	c.Do(root, "DELETE", "/v1/job/shop?purge=true", nil).Want(http.StatusOK)
	c.Settle()
	c.Do(root, "PUT", "/v1/node/"+n.ID+"/eligibility", `{"Eligibility": "ineligible"}`).Want(http.StatusOK)
	c.Do(root, "PUT", "/v1/node/"+n.ID+"/purge", nil).Want(http.StatusOK)
	c.Do(root, "PUT", "/v1/node/pool/gpu", "{}").Want(http.StatusOK)
	c.Do(root, "DELETE", "/v1/node/pool/gpu", nil).Want(http.StatusOK)
	c.Do(root, "PUT", "/v1/node/pool/end", "{}").Want(http.StatusOK)

	got := map[api.Topic][]string{}
	for _, e := range subscribe(t, c, root, "").until("end") {
		_, _, err := e.DeregisteredJob() // it decodes whatever the payload holds
		c.Must(err)
		row, what := e.Payload[string(e.Topic)].(map[string]any), e.Type
		for _, field := range []string{"Status", "DesiredStatus", "ClientStatus"} {
			if row[field] != nil {
				what += fmt.Sprint("/", row[field])
			}
		}
		if e.Payload["Deleted"] == true {
			what += "/purged"
		}
		if row["ID"] != e.Key && row["Name"] != e.Key || row["Job"] != nil || row["SecretDigest"] != nil {
			t.Errorf("event %+v", e)
		}
		got[e.Topic] = append(got[e.Topic], what)
	}
	for topic, want := range map[api.Topic]string{
		api.TopicJob:        "JobRegistered/pending PlanResult/running JobDeregistered/running EvaluationUpdated/dead JobDeregistered/dead/purged",
		api.TopicAllocation: "PlanResult/run/pending AllocationUpdated/run/running PlanResult/stop/running AllocationUpdated/stop/complete",
		api.TopicDeployment: "PlanResult/running DeploymentAllocHealth/running DeploymentStatusUpdate/successful",
		api.TopicService:    "ServiceRegistration ServiceDeregistration",
		api.TopicNode:       "NodeRegistration/ready NodeDrain/ready NodeDeregistration/ready",
		api.TopicNodePool:   "NodePoolUpserted NodePoolDeleted",
	} {
		if topic != api.TopicJob {
			got[topic] = slices.Compact(got[topic])
		}
		if got := strings.Join(got[topic], " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", topic, got, want)
		}
	}
	if evals := strings.Join(got[api.TopicEvaluation], " "); !strings.HasPrefix(evals, "JobRegistered/pending EvaluationUpdated/complete") {
		t.Errorf("Evaluation: %s", evals)
	}
}

func TestSubscribersGetWhatTheyAskForAndMaySee(t *testing.T) {
	c := start(t)
	c.AddNode("a")
	c.Run("first", "", task)
	c.Run("secret", `namespace = "prod"`, task)
	index := c.State().Index + 1
	c.Run("second", "", task)
	c.Run("end", "", task)
	reader := c.Token(`namespace "default" { policy = "read" }`)
	for _, test := range []struct{ secret, query, want, missing string }{
		{root, "topic=Job", "first second", ""},
		{root, "topic=Job&namespace=*", "first secret second", ""},
		{root, fmt.Sprint("topic=Job&index=", index), "second", ""},
		{root, "topic=Allocation:first&topic=Job:end", c.Allocs("first")[0].ID, ""},
		{reader, "topic=Job", "first second", ""},
		{reader, "topic=Job&namespace=*", "first second", "nomad.namespace:read-job"},
		{reader, "topic=*:end&topic=*:secret&topic=*:" + c.Nodes["a"].ID, "", "nomad.node:read, nomad.node_pool:read, nomad.variables:list, acl:write"},
	} {
		s := subscribe(t, c, test.secret, test.query)
		got, missing := keys(s.until("end")), s.header.Get(wire.MissingHeader)
		if got != test.want || missing != test.missing || (missing == "") != (s.header.Get(wire.NomadFilteredHeader) == "") {
			t.Errorf("?%s: got %q missing %q, want %q missing %q", test.query, got, missing, test.want, test.missing)
		}
	}
	for _, query := range []string{"topic=Node", "topic=Job&topic=NodePool", "topic=Job&namespace=prod", "namespace=prod"} {
		c.Do(reader, "GET", "/v1/event/stream?"+query, nil).Want(http.StatusForbidden, "to allow")
	}
	c.Do("", "GET", "/v1/event/stream?namespace=*", nil).Want(http.StatusForbidden)
	for _, query := range []string{"topic=Job:a:b", "topic=job", "topic=Operator", "topic=CSIPlugin", "topic=", "index=x"} {
		c.Do(root, "GET", "/v1/event/stream?"+query, nil).Want(http.StatusBadRequest)
	}
}

func TestARevokedTokenGetsNothingMore(t *testing.T) {
	c := start(t)
	reader := c.Token(`namespace "default" { policy = "read" }`)
	s := subscribe(t, c, reader, "topic=Job")
	c.Revoke(reader)
	c.Run("shop", "", task)
	s.ends("ACL not found")
}

func TestARestoreEndsStreams(t *testing.T) {
	c := start(t)
	c.Run("shop", "", task)
	var saved bytes.Buffer
	c.Must(c.State().Encode(&saved))
	restored, err := store.Decode(&saved)
	c.Must(err)
	s := subscribe(t, c, root, "topic=Node")
	c.Must(c.Cluster.Restore(t.Context(), restored))
	s.ends("restored")

	s = subscribe(t, c, root, "topic=Job&index=2")
	c.Run("end", "", task)
	if events := s.until("end"); events != nil || !strings.Contains(s.header.Get("X-Muster-Warning"), "no longer held") {
		t.Errorf("after the restore: %v, %v", events, s.header)
	}
}

func TestTheBrokerCanBeOff(t *testing.T) {
	c := servertest.New(t, func(s *server.Settings) { s.EnableBroker = false })
	c.Do(root, "GET", "/v1/event/stream", nil).Want(http.StatusBadRequest, "enable_event_broker")
}
