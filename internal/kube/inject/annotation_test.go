package inject

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// webPod returns a pod under the account web, with annotations given as keys and values in turn.
func webPod(t testing.TB, annotations ...string) *Pod {
	pod := new(Pod)
	if err := json.Unmarshal([]byte(`{"metadata": {"annotations": {}}, "spec": {"serviceAccountName": "web", "containers": [{"name": "app", "ports": [
		{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 8080}, {"name": "admin", "containerPort": 8081}]}]}}`), pod); err != nil {
		t.Fatal(err)
	}
	pod.Meta.Annotations[Prefix+keyInject] = "true"
	for pair := range slices.Chunk(annotations, 2) {
		pod.Meta.Annotations[Prefix+pair[0]] = pair[1]
	}
	return pod
}

// injectedAs returns what the sync would read from the sidecar in changes.
func injectedAs(t testing.TB, changes patch) *Member {
	var pod Pod
	for _, op := range changes {
		if op.Path == "/spec/initContainers" {
			if err := json.Unmarshal(op.Value, &pod.Spec.InitContainers); err != nil {
				t.Fatal(err)
			}
		}
	}
	m, err := Injected(&pod)
	if m == nil {
		t.Fatalf("no sidecar in %s: %v", changes, err)
	}
	return m
}

func TestMetricsNeedAFreePortAndKeepThePodsOwnAnnotations(t *testing.T) {
	for _, bad := range [][2]string{{keyMetricsPort, "20000"}, {keyMetricsPort, "x"}, {keyMetricsPath, "/stats"}} {
		if _, _, err := new(Injector).mutate(webPod(t, keyMetrics, "true", bad[0], bad[1])); err == nil || !strings.Contains(err.Error(), bad[0]) {
			t.Errorf("%q gives %v", bad, err)
		}
	}
	pod := webPod(t, keyMetrics, "true")
	pod.Meta.Annotations["prometheus.io/port"] = "9000"
	changes, warnings, err := new(Injector).mutate(pod)
	if err != nil || len(warnings) != 1 || strings.Contains(changes[len(changes)-1].Path, "prometheus") {
		t.Errorf("a pod with its own port gets %s, %q and %v", changes, warnings, err)
	}
}

func TestAnnotationsDescribeTheMember(t *testing.T) {
	for _, c := range []struct {
		annotations []string
		want        Member
	}{
		{nil, Member{Service: "web", Port: 8080}},
		{[]string{keyInject, "TRUE", keyService, "shop\n", keyPort, "admin"}, Member{Service: "shop", Port: 8081}},
		{[]string{keyPort, " 9000", keyTransparent, "false"}, Member{Service: "web", Port: 9000}},
		{[]string{keyUpstreams, "db:1234,\r\n db : 1235 : dc2, prepared_query:near:1236,\n"}, Member{"web", 8080, []Upstream{
			{Name: "db", Port: 1234}, {Name: "db", Port: 1235, Datacenter: "dc2"}, {Name: "near", Port: 1236, IsQuery: true},
		}}},
	} {
		changes, warnings, err := new(Injector).mutate(webPod(t, c.annotations...))
		if err != nil || warnings != nil {
			t.Errorf("%q: %v, %q", c.annotations, err, warnings)
		} else if got := injectedAs(t, changes); !reflect.DeepEqual(got, &c.want) {
			t.Errorf("%q gives %+v, want %+v", c.annotations, got, c.want)
		}
	}
}

func TestBadAnnotationsAreRefusedByName(t *testing.T) {
	var many []string
	for i := range maxUpstreams + 1 {
		many = append(many, fmt.Sprint("db:", 10000+i))
	}
	for _, c := range [][3]string{
		{keyInject, "yes", `neither "true" nor "false"`},
		{keyService, "db", `differs from the pod's service account "web"`},
		{keyService, "Consul", "the servers' own"},
		{keyService, "db-sidecar-proxy", "kept for proxies"},
		{keyService, "$(POD_IP)", "is not a name"},
		{keyService, "web,admin", "one service with one port"},
		{keyPort, "http", "nor the name of a container's port"},
		{keyPort, "65536", "not a port"},
		{keyUpstreams, "db", "want NAME:PORT"},
		{keyUpstreams, "prepared_query:1234", "want NAME:PORT"},
		{keyUpstreams, "db:0", "not a port"},
		{keyUpstreams, "db:1:", "not a name"},
		{keyUpstreams, "db:1,cache:1", "two upstreams have the port 1"},
		{keyUpstreams, "db:8081", "already listens on port 8081"},
		{keyUpstreams, "db:20000", "already listens on port 20000"},
		{keyUpstreams, "db.svc.east.peer:1", "no namespaces, partitions or peers"},
		{keyUpstreams, strings.Join(many, ","), "more than 1024"},
		{keyTags, strings.Repeat("a,", maxTags+1), "limit 256"},
		{keyTransparent, "true", "no transparent proxy"},
		{"sidecar-proxy-cpu-limit", "lots", "not a quantity"},
		{"envoy-extra-args", "-l debug", "not supported"},
		{"connect-service-upstream", "db:1", "nearest that is supported is connect-service-upstreams"},
	} {
		changes, _, err := (&Injector{AuthMethod: "pods"}).mutate(webPod(t, c[0], c[1]))
		if changes != nil || err == nil || !strings.Contains(err.Error(), Prefix+c[0]) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: %.40q gives %v, want its name and %q", c[0], c[1], err, c[2])
		}
	}
}

func TestPodsThatCannotJoin(t *testing.T) {
	for want, edit := range map[string]func(*Pod){
		"hostNetwork":                  func(p *Pod) { p.Spec.HostNetwork = true },
		`service account "default"`:    func(p *Pod) { p.Spec.ServiceAccountName = "default" },
		"20000, which is the proxy's":  func(p *Pod) { p.Spec.Containers[0].Ports[2].Number = ProxyPort },
		`service metadata key "a.dot"`: func(p *Pod) { p.Meta.Annotations[Prefix+keyMeta+"a.dot"] = "" },
		"16388 variables, limit 16384": func(p *Pod) {
			p.Meta.Annotations[Prefix+keyUpstreams], p.Spec.InitContainers = "db:1,cache:2", make([]Container, 4096)
		},
	} {
		pod := webPod(t)
		edit(pod)
		if _, _, err := (&Injector{AuthMethod: "pods"}).mutate(pod); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHarmlessAnnotationsWarn(t *testing.T) {
	changes, warnings, err := new(Injector).mutate(webPod(t, "enable-metrics-merging", "true"))
	if err != nil || changes == nil || len(warnings) != 1 || !strings.Contains(warnings[0], "enable-metrics-merging is ignored") {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestAPodThatOptsOutIsNotJudged(t *testing.T) {
	if changes, _, err := (&Injector{Default: true}).mutate(webPod(t, keyInject, "False", keyUpstreams, "nonsense")); changes != nil || err != nil {
		t.Errorf("got %s, %v", changes, err)
	}
}

func TestOpenShiftPicksTheIDs(t *testing.T) {
	for _, openShift := range []bool{false, true} {
		changes, _, err := (&Injector{OpenShift: openShift}).mutate(webPod(t))
		text := fmt.Sprintf("%s", changes)
		if fixed := strings.Contains(text, "runAsUser") || strings.Contains(text, "runAsGroup"); err != nil || fixed == openShift {
			t.Errorf("OpenShift=%v gives %s, %v", openShift, text, err)
		}
	}
}

func TestTagsAndMetadata(t *testing.T) {
	tags, meta, err := Annotations(webPod(t, keyTags, `v1, a\,b,,`, keyMeta+"team", "shop").Meta.Annotations).Describe()
	if err != nil || !slices.Equal(tags, []string{"v1", "a,b"}) || !reflect.DeepEqual(meta, map[string]string{"team": "shop"}) {
		t.Errorf("got %q, %q, %v", tags, meta, err)
	}
}

// Whatever is admitted reaches the proxy and the sync as it was read, with nothing for the kubelet to expand.
func FuzzAnnotations(f *testing.F) {
	f.Add("web", "admin", "db:1234:dc2, prepared_query:near:1235", `a\,b,c`)
	f.Add("", "", "prepared_query:prepared_query:1", "")
	f.Add("$(X)", "+80", "a:1:$(X),:,", "\x00")
	f.Fuzz(func(t *testing.T, service, port, upstreams, tags string) {
		pod := webPod(t, keyService, service, keyPort, port, keyUpstreams, upstreams, keyTags, tags)
		changes, _, err := new(Injector).mutate(pod)
		if err != nil {
			return
		}
		want, _ := readMember(pod)
		if got := injectedAs(t, changes); !reflect.DeepEqual(got, &want) || strings.Contains(fmt.Sprint(got.args()), "$") {
			t.Errorf("the sidecar runs as %+v, want %+v", got, want)
		}
	})
}
