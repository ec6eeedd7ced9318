package catalog_test

import "testing"

func TestSummariesCountOnlyWhatTheCallerSees(t *testing.T) {
	s := serve(t)
	const services, nodes = "/v1/muster/catalog/services", "/v1/muster/catalog/nodes"
	s.Do(root, "GET", services, nil).Want(200, `{"Name":"web","Passing":1,"Warning":1,"Critical":0,"Tags":["web-1","web-2"]}`)
	s.Do(root, "GET", nodes, nil).Want(200, `{"Name":"b","Address":"10.0.0.1","Status":"passing","Passing":1,"Warning":1,"Critical":0}`)

	token := s.Token(`service "web" { policy = "read" } node "b" { policy = "read" }`)
	for path, want := range map[string]string{
		services: `[{"Name":"web","Passing":0,"Warning":1,"Critical":0,`,
		nodes:    `[{"Name":"b","Address":"10.0.0.1","Status":"passing","Passing":0,"Warning":1,"Critical":0}]`,
	} {
		if reply := s.Do(token, "GET", path, nil).Want(200, want); reply.Header.Get("X-Muster-Missing-Permission") == "" {
			t.Errorf("%s does not say that it is shortened", path)
		}
	}
}

func TestSummariesFollowANodesCheck(t *testing.T) {
	s := serve(t)
	before := map[string]string{}
	for _, path := range []string{"/v1/muster/catalog/services", "/v1/muster/catalog/nodes"} {
		before[path] = s.Do(root, "GET", path, nil).Index()
	}
	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "a", "SkipNodeUpdate": true, "Check": {"Name": "disk"}}`).Want(200)
	for path, index := range before {
		if s.Do(root, "GET", path, nil).Want(200, `"Critical":1`).Index() == index {
			t.Errorf("%s stays at index %s", path, index)
		}
	}
}
