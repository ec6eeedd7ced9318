package gossip_test

import (
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestAgentsReportCoordinatesWithoutAToken(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader, agenttest.Deny)
	const deny = `acl { enabled = true, default_policy = "deny" }`
	newNode(t, "charlie").start(joining(alpha), deny, "disable_coordinates = true")
	bravo := newNode(t, "bravo").start(joining(alpha), deny)
	client := bravo.Client(agenttest.Root)
	var entries []*api.CoordinateEntry
	agenttest.Eventually(t, "two coordinates and three nodes", func() bool {
		entries, _, _ = client.Coordinate().Nodes(nil)
		nodes, _, _ := client.Catalog().Nodes(nil)
		return len(entries) >= 2 && len(nodes) == 3
	})
	if len(entries) != 2 || entries[0].Node != "alpha" || entries[1].Node != "bravo" {
		t.Errorf("coordinates of %+v", entries)
	}
	for _, n := range []*node{alpha, bravo} { // the same URL, through two agents
		var nodes []api.Node
		n.Do(agenttest.Root, "GET", "/v1/catalog/nodes?near=_agent", nil).Into(&nodes)
		if nodes[0].Node != n.name || nodes[2].Node != "charlie" {
			t.Errorf("near %s: %+v", n.name, nodes)
		}
	}
	bravo.Do(agenttest.Root, "GET", "/v1/coordinate/datacenters", nil).Want(http.StatusOK, `"Coordinates":[{"Node":"alpha"`)

	if err := bravo.running.Leave(); err != nil {
		t.Fatal(err)
	}
	agenttest.Eventually(t, "bravo's coordinate to go", func() bool {
		return alpha.Do(agenttest.Root, "GET", "/v1/coordinate/node/bravo", nil).Status == http.StatusNotFound
	})
}
