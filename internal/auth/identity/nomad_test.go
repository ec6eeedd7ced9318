package identity

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route/routetest"
	"muster/internal/store"
)

const nomadRoot = "22222222-2222-4222-8222-222222222222"

func serveNomad(t *testing.T, workloads WorkloadLookup) *routetest.Server {
	s := routetest.NewNomad(t, func(*store.Snapshot, string, acl.Secret) error { return nil })
	service, err := New(Config{Enabled: true, Link: s.Link, NodeName: routetest.NodeName, Logger: s.Logger, Workloads: workloads}, s.Cluster)
	if err != nil {
		t.Fatal(err)
	}
	s.Resolver = service.Nomad
	s.Serve(service.NomadRoutes(), service.LeaderTask())
	s.Do("", "PUT", "/v1/acl/bootstrap", `{"BootstrapSecret": "`+nomadRoot+`"}`).Want(http.StatusOK)
	return s
}

func bind(s *routetest.Server, name string, to JobACL) {
	s.Do(nomadRoot, "PUT", "/v1/acl/policy/"+name, struct {
		Name   string
		JobACL JobACL
	}{name, to}).Want(http.StatusOK)
}

func TestPoliciesBindToExactlyTheirWorkloads(t *testing.T) {
	s := serveNomad(t, nil)
	for name, to := range map[string]JobACL{
		"a-namespace": {"prod", "", "", ""}, "b-job": {"prod", "web", "", ""}, "c-group": {"prod", "web", "g", ""}, "d-task": {"prod", "web", "g", "t"},
		"unbound": {}, "longer-job": {"prod", "web2", "", ""}, "longer-task": {"prod", "web", "g", "t2"}, "elsewhere": {"pro", "", "", ""},
	} {
		bind(s, name, to)
	}
	for task, want := range map[JobACL]string{
		{"prod", "web", "g", "t"}: "[a-namespace b-job c-group d-task]",
		{"prod", "web", "g", ""}:  "[a-namespace b-job c-group]",
		{"prod", "we", "g", "t"}:  "[a-namespace]",
		{"dev", "web", "g", "t"}:  "[]",
	} {
		var names []string
		for _, p := range BoundPolicies(s.State(), task) {
			names = append(names, p.Name)
		}
		if fmt.Sprint(names) != want {
			t.Errorf("%v has %v, want %s", task, names, want)
		}
	}
}

func TestAWorkloadIsLookedUpAtEveryRequest(t *testing.T) {
	var stopped atomic.Bool
	s := serveNomad(t, func(s *store.Snapshot, jwt acl.Secret, _ time.Time) (Rights, error) {
		if stopped.Load() {
			return Rights{}, &guard.UnknownTokenError{Reason: "its allocation has stopped"}
		}
		job, _, _ := strings.Cut(jwt.Reveal(), ".")
		return Rights{Accessor: job, Sources: []RuleSource{BoundPolicies(s, JobACL{"prod", job, "g", "t"})[0].Source()}}, nil
	})
	bind(s, "bound", JobACL{Namespace: "prod", JobID: "web"})
	s.Do("web.claims.signature", "GET", "/v1/acl/policy/self", nil).Want(http.StatusOK, `"Name":"bound"`)
	stopped.Store(true)
	s.Do("web.claims.signature", "GET", "/v1/acl/policy/self", nil).Want(http.StatusForbidden)
}

func TestAClientAsksOverItsNomadLink(t *testing.T) {
	s := serveNomad(t, nil)
	client, err := New(Config{Enabled: true, Link: s.Link, NodeName: "client", Logger: s.Logger, TokenTTL: time.Minute}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var following sync.WaitGroup
	following.Go(func() { client.Follow(t.Context()) })
	t.Cleanup(following.Wait)
	await := func(secret acl.Secret, want bool) {
		t.Helper()
		for { // the test's timeout is the limit
			caller, err := client.Nomad.Resolve(t.Context(), secret)
			if err != nil || caller.Anonymous != (secret == "") {
				t.Fatalf("got %+v, %v", caller, err)
			}
			if caller.Authorizer.Allows(acl.NomadNodeRead.Need()) == want {
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	await(nomadRoot, true)
	await("", false)
	s.Do(nomadRoot, "PUT", "/v1/acl/policy/anonymous", `{"Name": "anonymous", "Rules": "node { policy = \"read\" }"}`).Want(http.StatusOK)
	await("", true)
	s.Do(nomadRoot, "DELETE", "/v1/acl/policy/anonymous", nil).Want(http.StatusOK)
	await("", false)
	if _, err := client.Nomad.Resolve(t.Context(), "unknown"); err == nil {
		t.Error("an unknown secret was resolved")
	}
}
