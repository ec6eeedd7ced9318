package catalog_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"testing"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

// changeAtRandom registers or removes something, among few enough names that they often meet.
func changeAtRandom(random *rand.Rand) (path, body string) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	node := pick("a", "A", "b", "c")
	id := pick("1", "2", "3")
	status := pick("passing", "warning", "critical")
	switch random.IntN(10) {
	case 0:
		return "deregister", fmt.Sprintf(`{"Node": %q}`, node)
	case 1:
		return "deregister", fmt.Sprintf(`{"Node": %q, "ServiceID": %q}`, node, id)
	case 2, 3:
		return "register", fmt.Sprintf(`{"Node": %q, "Address": "10.0.0.%s", "Check": {"Name": "disk", "Status": %q}}`, node, id, status)
	}
	service := pick(`"web"`, `"Web"`, `"web2"`, `"db"`, `"web-sidecar-proxy"`,
		`"web-sidecar-proxy", "Kind": "connect-proxy", "Proxy": {"DestinationServiceName": "web"}`)
	tags := pick(``, `"a"`, `"a", "b"`, `"ab"`, `"a\u0000b"`, `""`)
	return "register", fmt.Sprintf(`{"Node": %q, "Address": "10.0.0.1", "SkipNodeUpdate": true,
		"Service": {"ID": %q, "Service": %s, "Tags": [%s], "Port": 80}, "Check": {"CheckID": %[2]q, "ServiceID": %[2]q, "Status": %[5]q}}`,
		node, id, service, tags, status)
}

func TestTheIndexedListsAgreeWithAScanOfEveryRow(t *testing.T) {
	s := serve(t)
	const all = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
	reader := s.Token(all)
	// Nothing is hidden from this token, but only a visit to each row can tell.
	scanner := s.Token(all + `node "unused" { policy = "deny" }`)
	narrow := []string{
		s.Token(`service "web" { policy = "read" }`),
		s.Token(all + `node "b" { policy = "deny" }`),
		s.Token(all + `service "web" { policy = "deny" }`),
		s.Token(all + `service "web-sidecar-proxy" { policy = "deny" } service "Web" { policy = "deny" }`),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 150 {
		path, body := changeAtRandom(random)
		s.Do(root, "PUT", "/v1/catalog/"+path, body).Want(200)
		agree := func(fastToken, fastPath, slowToken, slowPath string) {
			fast := s.Do(fastToken, "GET", fastPath, nil).Want(200)
			slow := s.Do(slowToken, "GET", slowPath, nil).Want(200)
			if fast.Body != slow.Body || fast.Index() != slow.Index() || fast.Header.Get(wire.FilteredHeader) != slow.Header.Get(wire.FilteredHeader) {
				t.Fatalf("step %d, %s: got %s %v, want %s %v", step, fastPath, fast.Body, fast.Header, slow.Body, slow.Header)
			}
		}
		for _, path := range []string{"/v1/muster/catalog/services", "/v1/muster/catalog/nodes"} {
			agree(reader, path+"?fast", scanner, path+"?slow") // the two must not share a reply
		}
		for _, token := range append(narrow, reader) {
			agree(token, "/v1/catalog/services", token, "/v1/catalog/services?filter=ServicePort+!%3D+1")
			for _, status := range []string{"critical", "warning"} {
				agree(token, "/v1/health/state/"+status, token, "/v1/health/state/any?filter=Status+%3D%3D+"+status)
			}
		}
		for _, narrowing := range []string{`"a" in ServiceTags`, `Node == "b"`, `not (ServiceName == "db" or ServiceID == "1")`} {
			query := "?filter=" + url.QueryEscape(narrowing)
			got, want := map[string][]string{}, map[string][]string{}
			s.Do(reader, "GET", "/v1/catalog/services"+query, nil).Want(200).Into(&got)
			for _, name := range []string{"web", "web2", "db", "web-sidecar-proxy"} {
				var instances []catalog.ServiceNode
				s.Do(reader, "GET", "/v1/catalog/service/"+name+query, nil).Want(200).Into(&instances)
				for _, i := range instances {
					want[i.ServiceName] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(want[i.ServiceName], i.ServiceTags))))
				}
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Fatalf("step %d, %s: got %q, want %q", step, narrowing, got, want)
			}
		}
	}
}
