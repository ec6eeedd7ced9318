package coordinate

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	vivaldi "github.com/hashicorp/serf/coordinate"

	"muster/internal/api/route/routetest"
	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
)

const root = routetest.Root

// at returns a coordinate that many milliseconds along one axis.
func at(ms float64) *vivaldi.Coordinate {
	c := origin.Clone()
	c.Vec[0] = ms / 1000
	return c
}

// start serves web, with a check and a proxy, on a (at 0 ms), b (nowhere), c (at 30), d (nowhere) and e (at 20).
func start(t *testing.T, config Config) *routetest.Server {
	s := routetest.New(t)
	s.Serve(slices.Concat(catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}), New(config).Routes(), query.Routes(routetest.Datacenter, s.Resolver, s.Decisions)))
	for _, node := range []string{"a", "b", "c", "d", "e"} {
		s.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: node, Address: "127.0.0.9", Service: &api.AgentService{Service: "web", Connect: &api.AgentServiceConnect{Native: true}},
			Check: &api.AgentCheck{CheckID: "web", ServiceID: "web", Status: "passing"},
		}).Want(http.StatusOK)
	}
	if !config.Disabled {
		for node, ms := range map[string]float64{"a": 0, "c": 30, "e": 20} {
			move(s, node, ms)
		}
	}
	return s
}

func move(s *routetest.Server, node string, ms float64) {
	s.Do(root, "PUT", "/v1/coordinate/update", api.CoordinateEntry{Node: node, Coord: at(ms)}).Want(http.StatusOK)
}

// order returns the one-letter names of the nodes in a reply.
func order(s *routetest.Server, secret, path string) string {
	var rows []struct{ Node any }
	s.Do(secret, "GET", path, nil).Into(&rows)
	var names strings.Builder
	for _, row := range rows {
		if node, nested := row.Node.(map[string]any); nested {
			row.Node = node["Node"]
		}
		fmt.Fprint(&names, row.Node)
	}
	return names.String()
}

func TestNearSorts(t *testing.T) {
	s := start(t, Config{})
	withoutC := s.Token(`node_prefix "" { policy = "read" } node "c" { policy = "deny" } service "web" { policy = "read" }`)
	for _, path := range []string{
		"catalog/nodes", "catalog/service/web", "catalog/connect/web", "health/service/web", "health/connect/web", "health/checks/web", "health/state/any",
	} {
		want := func(secret, near, want string) {
			t.Helper()
			if got := order(s, secret, "/v1/"+path+"?near="+near); got != want {
				t.Errorf("%s near %q: %s, want %s", path, near, got, want)
			}
		}
		move(s, "e", 20)
		for near, nodes := range map[string]string{"a": "aecbd", "C": "ceabd", "d": "dabce", "nobody": "abcde", "": "abcde"} {
			want(root, near, nodes)
		}
		want(withoutC, "c", "abde")
		move(s, "e", 90) // no topic of these routes changes
		want(root, "a", "acebd")
	}
}

func TestPreparedQueriesSort(t *testing.T) {
	s := start(t, Config{})
	s.Do(root, "POST", "/v1/query", api.PreparedQueryDefinition{Name: "web", Token: root, Service: api.ServiceQuery{Service: "web", Near: "a"}}).Want(http.StatusOK)
	nearest := func(secret, parameters string) (names string) {
		var result api.PreparedQueryExecuteResponse
		s.Do(secret, "GET", "/v1/query/web/execute?limit=3"+parameters, nil).Into(&result)
		for _, entry := range result.Nodes {
			names += entry.Node.Node
		}
		return names
	}
	powerless, orders := s.Token(""), map[string]bool{}
	for range 30 {
		if stored, asked := nearest(powerless, ""), nearest(root, "&near=c"); stored != "aec" || asked != "cea" {
			t.Fatalf("near a: %s; near c: %s", stored, asked)
		}
		orders[nearest(powerless, "&near=c")] = true
	}
	if len(orders) == 1 {
		t.Errorf("a caller who may not read c sorted by it: %v", orders)
	}
}

func TestReadsAreFilteredAndBlock(t *testing.T) {
	s := start(t, Config{})
	onlyA := s.Token(`node "a" { policy = "read" } node "C" { policy = "read" }`)
	if got := order(s, onlyA, "/v1/coordinate/nodes"); got != "a" {
		t.Errorf("a reader of a sees %s", got)
	}
	s.Do(onlyA, "GET", "/v1/coordinate/node/c", nil).Want(http.StatusForbidden)
	s.Do(onlyA, "GET", "/v1/coordinate/node/C", nil).Want(http.StatusNotFound)
	s.Do(onlyA, "PUT", "/v1/coordinate/update", api.CoordinateEntry{Node: "a", Coord: at(1)}).Want(http.StatusForbidden)

	index := s.Do(root, "GET", "/v1/coordinate/node/a", nil).Want(http.StatusOK).Index()
	move(s, "c", 1)
	if got := s.Do(root, "GET", "/v1/coordinate/node/a?wait=10ms&index="+index, nil).Index(); got != index {
		t.Errorf("c's move took a's index from %s to %s", index, got)
	}
	woken := make(chan routetest.Response)
	go func() { woken <- s.Do(root, "GET", "/v1/coordinate/node/a?index="+index, nil) }()
	s.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "a"}`).Want(http.StatusOK)
	(<-woken).Want(http.StatusNotFound)
	if got := order(s, root, "/v1/coordinate/nodes"); got != "ce" {
		t.Errorf("after a has gone: %s", got)
	}
}

func TestBadUpdates(t *testing.T) {
	s := start(t, Config{})
	for _, entry := range []api.CoordinateEntry{
		{Node: "a"}, {Coord: at(1)}, {Node: "a", Coord: at(1e300)}, {Node: "a", Coord: at(1), Segment: "x"},
		{Node: "a", Coord: &vivaldi.Coordinate{Vec: []float64{1}}}, {Node: "a", Coord: &vivaldi.Coordinate{Vec: origin.Vec, Height: -1}},
	} {
		s.Do(root, "PUT", "/v1/coordinate/update", entry).Want(http.StatusBadRequest)
	}
	for _, node := range []string{"nobody", "A"} {
		s.Do(root, "PUT", "/v1/coordinate/update", api.CoordinateEntry{Node: node, Coord: at(1)}).Want(http.StatusNotFound)
	}
	start(t, Config{Disabled: true}).Do(root, "GET", "/v1/coordinate/nodes", nil).Want(http.StatusUnauthorized)
}

func TestOnlyNoticeableMovesAreStored(t *testing.T) {
	for move, want := range map[[2]float64]bool{{0.5, 0.5}: false, {0.5, 0.55}: false, {0.5, 0.7}: true, {40, 41}: false, {40, 44}: true} {
		if got := movedEnough(&catalog.NodeCoordinate{Coord: at(move[0])}, at(move[1])); got != want {
			t.Errorf("from %v to %v ms: noticeable = %v", move[0], move[1], got)
		}
	}
}
