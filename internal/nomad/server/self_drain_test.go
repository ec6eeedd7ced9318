package server_test

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
)

func TestANodeUndoesOnlyTheDrainOfItsOwnLastShutdown(t *testing.T) {
	nothing := func(*servertest.Cluster) {}
	disable := func(c *servertest.Cluster) {
		_, err := c.API.Nodes().ToggleEligibility(row(c, "a").ID, false, nil)
		c.Must(err)
	}
	operatorDrain := func(c *servertest.Cluster) { drain(c, "a", api.DrainSpec{Deadline: time.Hour}) }
	first, second := uuid.NewString(), uuid.NewString()
	for name, test := range map[string]struct {
		before, after func(*servertest.Cluster)
		undoneBy      string
		want          string
	}{
		"by the next run": {nothing, nothing, second, api.NodeSchedulingEligible},
		"by the same run": {nothing, nothing, first, api.NodeSchedulingIneligible},
		"disabled before": {disable, nothing, second, api.NodeSchedulingIneligible},
		"disabled after":  {nothing, disable, second, api.NodeSchedulingIneligible},
		"drained before":  {operatorDrain, nothing, second, api.NodeSchedulingIneligible},
		"drained after":   {nothing, operatorDrain, second, api.NodeSchedulingIneligible},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, "a")
			node := c.Nodes["a"]
			test.before(c)
			c.Must(nodeapi.StartDrain(t.Context(), node.Link, first, api.DrainSpec{Deadline: time.Minute}))
			test.after(c)
			c.Must(nodeapi.UndoDrain(t.Context(), node.Link, test.undoneBy))
			want(t, "the eligibility", row(c, "a").SchedulingEligibility, test.want)
		})
	}
}
