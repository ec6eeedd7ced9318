package service_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/service"
	"muster/internal/nomad/server/state"
)

const root = routetest.Root

// cluster runs count allocations of the job "shop", each with an instance of "web" that is tagged with its index.
func cluster(t *testing.T, count int) (*servertest.Cluster, []*state.Alloc) {
	c := servertest.New(t)
	n := c.AddNode("east")
	c.Run("shop", "", fmt.Sprint("count = ", count, servertest.Task(10, 10, "one")))
	allocs := c.Allocs("shop")
	for _, a := range allocs {
		c.Must(nodeapi.ReplaceServices(t.Context(), n.Link, offer(a, "web", "all", fmt.Sprint("n", a.Index))))
	}
	return c, allocs
}

func offer(a *state.Alloc, name string, tags ...string) []nodeapi.AllocServices {
	return []nodeapi.AllocServices{{AllocID: a.ID, Instances: []nodeapi.ServiceInstance{{ID: nodeapi.ServiceIDPrefix(a.ID) + name, Name: name, Tags: tags, Address: "127.0.0.1", Port: 80}}}}
}

func found(c *servertest.Cluster, path string) (ids []string) {
	var rows []*api.ServiceRegistration
	c.Do(root, "GET", path, nil).Into(&rows)
	for _, row := range rows {
		ids = append(ids, row.AllocID)
	}
	return ids
}

func TestReadingServices(t *testing.T) {
	c, allocs := cluster(t, 5)
	c.Do(root, "GET", "/v1/services", nil).Want(200, `[{"Namespace":"default","Services":[{"ServiceName":"web","Tags":["all","n0","n1","n2","n3","n4"]}]}]`)
	c.Do(root, "GET", "/v1/service/web?namespace=*", nil).Want(200, `"JobID":"shop"`, `"Datacenter":"dc1"`, `"NodeID":"`+c.Nodes["east"].ID)
	for path, want := range map[string]int{
		"/v1/service/web": 5, "/v1/service/we": 0, "/v1/service/we?namespace=*": 0, "/v1/services?prefix=x": 0, "/v1/service/web?per_page=2": 2,
		"/v1/service/web?filter=Tags+contains+n3": 1, "/v1/job/shop/services": 5, "/v1/allocation/" + allocs[0].ID + "/services": 1,
	} {
		if got := len(found(c, path)); got != want {
			t.Errorf("%s lists %d, want %d", path, got, want)
		}
	}
	c.Do(root, "GET", "/v1/job/absent/services", nil).Want(404)
	c.Do(root, "GET", "/v1/service/web?choose=2", nil).Want(400, "COUNT|KEY")

	lister := c.Token(`namespace "default" { capabilities = ["list-jobs"] }`)
	for _, path := range []string{"/v1/services", "/v1/service/web", "/v1/job/shop/services", "/v1/allocation/" + allocs[0].ID + "/services"} {
		c.Do(lister, "GET", path, nil).Want(403, "read-job")
	}
	if body := c.Do(c.Token(`namespace "other" { policy = "read" }`), "GET", "/v1/services?namespace=*", nil).Want(200).Body; body != "[]" {
		t.Errorf("a reader of another namespace sees %s", body)
	}
}

func TestTheListOfNamesHasWhatEveryRegistrationWouldGive(t *testing.T) {
	c, allocs := cluster(t, 12)
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"w", "web", "web-a", "webs"}
	for range 60 {
		tags := slices.DeleteFunc([]string{"a", "b", "a b", ""}, func(string) bool { return random.IntN(2) == 0 })
		c.Must(nodeapi.ReplaceServices(t.Context(), c.Nodes["east"].Link, offer(allocs[random.IntN(len(allocs))], names[random.IntN(len(names))], tags...)))
		for _, prefix := range append(names, "") {
			want := map[string][]string{}
			for s := range service.Table.Scan(c.State(), "") {
				if strings.HasPrefix(s.ServiceName, prefix) {
					want[s.ServiceName] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(want[s.ServiceName], s.Tags))))
				}
			}
			for _, namespace := range []string{"default", "*"} {
				var list []api.ServiceRegistrationListStub
				c.Do(root, "GET", "/v1/services?prefix="+prefix+"&namespace="+namespace, nil).Want(200).Into(&list)
				got := map[string][]string{}
				for _, space := range list {
					for _, s := range space.Services {
						got[s.ServiceName] = s.Tags
					}
				}
				if !maps.EqualFunc(got, want, slices.Equal) {
					t.Fatalf("with the prefix %q in %s: got %q, want %q", prefix, namespace, got, want)
				}
			}
		}
	}
}

func TestAChoiceOutlastsTheInstancesThatWereNotChosen(t *testing.T) {
	c, allocs := cluster(t, 6)
	const path = "/v1/service/web?choose=2|key"
	chosen := found(c, path)
	for _, a := range allocs {
		if !slices.Contains(chosen, a.ID) {
			c.Do(root, "DELETE", "/v1/service/web/"+nodeapi.ServiceIDPrefix(a.ID)+"web", nil).Want(200)
			c.Do(root, "DELETE", "/v1/service/web/"+nodeapi.ServiceIDPrefix(a.ID)+"web", nil).Want(404)
		}
		if now := found(c, path); len(now) != 2 || !slices.Equal(now, chosen) {
			t.Fatalf("the choice went from %v to %v", chosen, now)
		}
	}
}

func TestANodeWritesOnlyForItsOwnLiveAllocations(t *testing.T) {
	c, allocs := cluster(t, 3)
	east, west := c.Nodes["east"], c.AddNode("west")
	index := c.Do(root, "GET", "/v1/service/web", nil).Index()
	c.Must(nodeapi.ReplaceServices(t.Context(), west.Link, offer(allocs[0], "web", "stolen")))
	c.Must(nodeapi.ReplaceServices(t.Context(), east.Link, offer(allocs[0], "web", "all", "n0")))
	if now := c.Do(root, "GET", "/v1/service/web", nil).Index(); now != index {
		t.Errorf("a stranger's offer and a repeated one moved the index from %s to %s", index, now)
	}
	forged := offer(allocs[0], "web")
	forged[0].AllocID = allocs[1].ID
	if err := nodeapi.ReplaceServices(t.Context(), east.Link, forged); !strings.Contains(fmt.Sprint(err), "names its allocation") {
		t.Errorf("another allocation's ID gave %v", err)
	}

	c.Must(nodeapi.ReplaceServices(t.Context(), east.Link, offer(allocs[0], "renamed")))
	c.Report("complete", allocs[1])
	c.Must(nodeapi.ReplaceServices(t.Context(), east.Link, offer(allocs[1], "web")))
	if got := found(c, "/v1/service/web"); !slices.Equal(got, []string{allocs[2].ID}) {
		t.Errorf("after a rename and an end, web has %v", got)
	}
	c.Do(root, "PUT", "/v1/node/"+east.ID+"/purge", nil).Want(200)
	if n := service.Table.Len(c.State()); n != 0 {
		t.Errorf("%d registrations outlast their node", n)
	}
}
