package catalogsync

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/consul/catalog"
	"muster/internal/kube/inject"
)

var everything = Rules{Services: Scope{Allow: []string{"*"}, Deny: []string{"kube-system"}}, Default: true, NamespaceSuffix: true, Mesh: Scope{Allow: []string{"shop"}}, ACLs: true}

func decode[T any](t testing.TB, format string, args ...any) *T {
	value := new(T)
	if err := json.Unmarshal(fmt.Appendf(nil, format, args...), value); err != nil {
		t.Fatal(err)
	}
	return value
}

// pod returns a ready pod under the account web. It has a sidecar if claim names a service.
func pod(t testing.TB, namespace, claim string) *inject.Pod {
	p := decode[inject.Pod](t, `{"metadata": {"namespace": %q, "name": "web-1", "labels": {"app": "web", "tier": "front"}},
		"spec": {"serviceAccountName": "web", "containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]},
		"status": {"podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}`, namespace)
	if claim != "" {
		p.Spec.InitContainers = []inject.Container{{Name: "muster-proxy", Args: []string{"-service=" + claim, "-service-port=8080", "-upstreams=db:1234"}}}
	}
	return p
}

func webService(t testing.TB, annotations ...string) *service {
	s := decode[service](t, `{"metadata": {"namespace": "shop", "name": "web", "annotations": {}}, "spec": {"selector": {"app": "web", "tier": "front"},
		"ports": [{"name": "main", "port": 80, "targetPort": "http"}, {"name": "admin", "port": 81, "targetPort": 8081}]}}`)
	for pair := range slices.Chunk(annotations, 2) {
		s.Meta.Annotations[inject.Prefix+pair[0]] = pair[1]
	}
	return s
}

func (w *desiredState) String() string {
	var lines []string
	for _, r := range w.rows {
		if i := r.instance; i != nil {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s:%d %s", i.Service, i.Address, i.Port, r.health.status)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func TestWhatIsRegistered(t *testing.T) {
	external, other, done := webService(t), webService(t), pod(t, "shop", "web")
	external.Spec.ExternalName, other.Spec.Selector["tier"], done.Status.Phase = "db.example.com", "back", "Succeeded"
	for _, c := range []struct {
		pod           *inject.Pod
		service       *service
		want, problem string
	}{
		{pod(t, "shop", ""), webService(t), "web-shop 10.0.0.1:8080 passing", ""},
		{pod(t, "shop", ""), webService(t, keyName, "front", keyPort, "admin"), "front 10.0.0.1:8081 passing", ""},
		{pod(t, "shop", ""), webService(t, keyPort, "80"), "web-shop 10.0.0.1:8080 passing", ""},
		{pod(t, "shop", ""), webService(t, keyPort, "9000"), "web-shop 10.0.0.1:9000 passing", ""},
		{pod(t, "shop", ""), webService(t, keySync, "false"), "", ""},
		{pod(t, "shop", ""), webService(t, keyPort, "nope"), "", "service-port"},
		{pod(t, "shop", ""), webService(t, keyName, "consul"), "", "the servers' own"},
		{pod(t, "shop", ""), webService(t, "service-weight", "2"), "web-shop 10.0.0.1:8080 passing", "service-weight: not supported"},
		{pod(t, "shop", ""), external, "web-shop db.example.com:80", ""},
		{pod(t, "shop", "web"), other, "web 10.0.0.1:8080 passing, web-sidecar-proxy 10.0.0.1:20000 passing", ""},
		{pod(t, "shop", "db"), other, "", "differs from the pod's service account"},
		{pod(t, "elsewhere", "web"), webService(t), "", ""},
		{done, webService(t), "", ""},
	} {
		w := everything.desired([]*inject.Pod{c.pod}, []*service{c.service})
		if w.String() != c.want || (c.problem == "") != (w.problems == nil) || !strings.Contains(fmt.Sprint(w.problems), c.problem) {
			t.Errorf("%+v and %+v give %q and %v, want %q and %q", c.pod, c.service, w, w.problems, c.want, c.problem)
		}
	}
}

// storedBy returns what the HTTP API would list after changes.
func storedBy(t testing.TB, changes []change) (instances []*catalog.Service, checks []*catalog.Check) {
	for _, c := range changes {
		text, _ := json.Marshal(c.put)
		put := decode[registration](t, "%s", text)
		if err := put.Service.Normalize(); err != nil {
			t.Fatal(err)
		}
		if instances = append(instances, put.Service); put.Check != nil {
			checks = append(checks, put.Check)
		}
	}
	return instances, checks
}

func TestOnlyMarkedInstancesAreRemoved(t *testing.T) {
	changes := plan("node", nil, []*catalog.Service{{ID: "theirs"}, {ID: "ours", Meta: map[string]string{ownerKey: "pod"}}}, nil)
	if !slices.Equal(changes, []change{{id: "ours"}}) {
		t.Errorf("got %+v", changes)
	}
}

func TestABadAnnotationKeepsTheInstanceAndItsCheckCurrent(t *testing.T) {
	pods := []*inject.Pod{pod(t, "shop", "")}
	instances, checks := storedBy(t, plan("node", everything.desired(pods, []*service{webService(t)}).rows, nil, nil))
	pods[0].Status.Conditions = nil
	changes := plan("node", everything.desired(pods, []*service{webService(t, keyPort, "nope")}).rows, instances, checks)
	if len(changes) != 1 || changes[0].put == nil || changes[0].put.Service.Port != 8080 || changes[0].put.Check.Status != catalog.Critical {
		t.Errorf("got %+v", changes)
	}
}

// Whatever the annotations, the catalog takes the rows, and a second pass changes nothing.
func FuzzServiceAnnotations(f *testing.F) {
	f.Add("true", "", "", "")
	f.Add("T", "front", "admin", `a\,b, c`)
	f.Add("maybe", "a/b", "-1", ",")
	f.Fuzz(func(t *testing.T, sync, name, port, tags string) {
		s := webService(t, keySync, sync, keyName, name, keyPort, port, "service-tags", strings.ToValidUTF8(tags, "")) // as JSON has it
		rows := func() map[string]row {
			return everything.desired([]*inject.Pod{pod(t, "shop", "web")}, []*service{s}).rows
		}
		instances, checks := storedBy(t, plan("node", rows(), nil, nil))
		if again := plan("node", rows(), instances, checks); len(instances) < 2 || again != nil {
			t.Errorf("after storing %d instances, a second pass makes %+v", len(instances), again)
		}
	})
}
