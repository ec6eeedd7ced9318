package federation_test

import (
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestGlobalUsageCountsEachDatacenter(t *testing.T) {
	t.Parallel()
	one, two := agenttest.ReservePorts(t), agenttest.ReservePorts(t)
	dc1 := server(t, one, "dc1", "alpha", nil, "-bootstrap")
	dc2 := server(t, two, "dc2", "alpha", []agenttest.Ports{one}, "-bootstrap")
	dc1.AwaitLeader()
	dc2.AwaitLeader()
	dc2.Do("", "PUT", "/v1/catalog/register", api.CatalogRegistration{Node: "host", Address: "10.0.0.1", Service: &api.AgentService{Service: "db"}}).Want(http.StatusOK)
	operator := client(t, dc1, "dc1").Client("").Operator()
	agenttest.Eventually(t, "the counts of both", func() bool {
		all, _, err := operator.Usage(&api.QueryOptions{Global: true})
		return err == nil && len(all.Usage) == 2 && all.Usage["dc1"].BillableServiceInstances == 0 && all.Usage["dc2"].BillableServiceInstances == 1
	})
	if own, _, err := operator.Usage(nil); err != nil || len(own.Usage) != 1 {
		t.Errorf("without ?global: got %+v, %v", own, err)
	}
}
