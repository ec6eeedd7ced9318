package agent

import (
	"context"

	"muster/internal/consul/watch"
	"muster/internal/nomad/client/consul"
)

// runWatches runs the configuration's watches, and follows its reloads. The agent's router must be complete.
func (a *Agent) runWatches() {
	own, serve := consul.InProcess(a.router.OwnRequests())
	a.essential(serve)
	a.background(func(ctx context.Context) {
		runner := watch.Runner{Transport: own.Transport(), Logger: a.logger.Named("watch")}
		defer runner.Set(nil)
		for ctx.Err() == nil {
			runner.Set(a.config.Load().Watches)
			select {
			case <-a.consul.reloaded:
			case <-ctx.Done():
			}
		}
	})
}
