package route

import (
	"context"

	"muster/internal/cluster"
)

// A Feature is what one part of Muster adds to an agent. Any field may be empty.
type Feature struct {
	// Routes go in the table before the agent serves.
	Routes []Route
	// LeaderTasks run while the agent is the leader. They are prepared in order.
	LeaderTasks []cluster.LeaderTask
	// Background functions run, each in a goroutine of its own, until their context ends with the agent.
	Background []func(context.Context)
	// Close is called after those have returned.
	Close func() error
}
