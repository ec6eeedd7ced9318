package deploy

import (
	"context"
	"time"

	"muster/internal/cluster"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// reportGrace is how long nodes have to report the progress that they made while there was no leader.
const reportGrace = 15 * time.Second

// overdue reports whether a progress deadline has been missed, for a leader that has been taking reports since listeningSince.
func overdue(due, listeningSince, now time.Time) bool {
	if due.IsZero() {
		return false
	}
	if due.Before(listeningSince) {
		due = listeningSince.Add(reportGrace)
	}
	return due.Before(now)
}

// LeaderTask fails the deployments that pass their progress deadline.
func LeaderTask(server *cluster.Server) cluster.LeaderTask {
	const lookEvery = time.Second // not at each change, of which a large rollout has thousands
	return cluster.LeaderTask{Name: "deployment deadlines", Run: func(ctx context.Context) error {
		listeningSince := time.Now()
		lost := server.Clock().Lost()
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			if total := server.Clock().Lost(); total != lost {
				listeningSince = time.Now()
				lost = total
			}
			for d := range state.RunningDeployments.Find(s, "") {
				if overdue(d.ProgressDeadline(), listeningSince, time.Now()) {
					if _, err := state.UpdateDeployment.Run(ctx, server, state.DeploymentUpdate{ID: d.ID, Action: state.ActionExpire}); err != nil {
						return time.Time{}, err
					}
				}
			}
			return time.Now().Add(lookEvery), nil
		})
	}}
}
