package scheduler

import (
	"errors"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func port(lines ...string) string { return block("network", block(`port "http"`, lines...)) }

var (
	staticPort = port("static = 8080")
	sharedPort = port("static = 8080", "ignore_collision = true")
)

func dynamicRange(first, last int) func(*api.Node) {
	return func(n *api.Node) {
		n.NodeResources.MinDynamicPort = first
		n.NodeResources.MaxDynamicPort = last
	}
}

func reserve(ports string) func(*api.Node) {
	return func(n *api.Node) { n.ReservedResources.Networks.ReservedHostPorts = ports }
}

func TestPorts(t *testing.T) {
	const collision = "network: reserved port collision http=8080"
	const noDynamic = "network: dynamic port selection failed"
	holdPort := func(f *fixture) { f.run("other", "", staticPort+small) }
	public := func(n *api.Node) {
		n.NodeResources.Networks = append(n.NodeResources.Networks, &api.NetworkResource{Hostname: "public", IP: "192.0.2.1"})
	}
	publicPort := port("static = 8080", `host_network = "public"`)
	checkPlans(t, []planCase{
		{name: "a static port once on each node", nodes: nodes(node("a"), node("b")), group: count(3) + staticPort + small, want: summary{placed: "a,b", queued: 1, causes: collision}},
		{name: "another job holds it", before: holdPort, group: staticPort + small, want: summary{queued: 1, causes: collision}},
		{name: "the node reserves it", nodes: nodes(node("a", reserve("8000-8100"))), group: staticPort + small, want: summary{queued: 1, causes: collision}},
		{name: "ignore_collision", header: `type = "system"`, before: holdPort, group: sharedPort + small, want: summary{placed: "a"}},
		{name: "the same number on another address", nodes: nodes(node("a", public)), before: holdPort, group: publicPort + small, want: summary{placed: "a"}},
		{name: "no such host network", group: publicPort + small, want: summary{queued: 1, causes: `missing host network "public" for port "http"`}},
		{
			name: "dynamic ports avoid those that are held or reserved", nodes: nodes(node("a", dynamicRange(8079, 8082), reserve("8081"))), before: holdPort,
			group: count(3) + port() + small, want: summary{placed: "a,a", queued: 1, causes: noDynamic},
		},
		{
			name:   "a replacement takes its predecessor's port",
			before: func(f *fixture) { f.run("shop", "", staticPort+small) },
			group:  staticPort + task("two", 100, 100), want: summary{placed: "a", stopped: reasonUpdating},
		},
	})
}

func TestApplyChecksTheFitAgain(t *testing.T) {
	for name, c := range map[string]struct {
		first, second string
		want          error
	}{
		"both fit":                {small, small, nil},
		"cpu is gone":             {task("one", 600, 100), task("one", 600, 100), errStale},
		"a static port is taken":  {staticPort + small, staticPort + small, errStale},
		"a dynamic port is taken": {staticPort + small, port() + small, errStale},
		"a shared port is taken":  {staticPort + small, sharedPort + small, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			apply(f, putNode, node("a", dynamicRange(8080, 8080)))
			first := f.plan(f.submit("first", `type = "system"`, c.first), 0)
			second := f.plan(f.submit("second", `type = "system"`, c.second), 0)
			if len(first.Places) != 1 || len(second.Places) != 1 {
				t.Fatalf("the plans place %d and %d allocations, want one each", len(first.Places), len(second.Places))
			}
			apply(f, commit, first)
			if _, err := commit.Run(t.Context(), f, second); !errors.Is(err, c.want) {
				t.Errorf("the second plan: got %v, want %v", err, c.want)
			}
		})
	}
}
