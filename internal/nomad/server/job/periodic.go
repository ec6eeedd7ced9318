package job

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func forceLaunch(r *route.Request) (any, error) {
	return state.LaunchPeriodicJob.Run(r.Context(), r, state.LaunchRequest{JobRef: RefInPath(r), At: time.Now()})
}

// NextLaunch returns the first time after from at which a prepared job is due, or zero if there is none.
func NextLaunch(spec *api.Job, from time.Time) time.Time {
	if spec.Periodic == nil || !*spec.Periodic.Enabled {
		return time.Time{}
	}
	zone, err := spec.Periodic.GetLocation()
	if err != nil {
		return time.Time{}
	}
	var first time.Time
	for _, cron := range append([]string{*spec.Periodic.Spec}, spec.Periodic.Specs...) { // singly, so that one with no next time does not hide the rest
		next, _ := (&api.PeriodicConfig{SpecType: new(api.PeriodicSpecCron), Spec: &cron}).Next(from.In(zone))
		first = wait.Sooner(first, next)
	}
	return first
}

// LeaderTask launches periodic jobs when they are due. However many launches were missed while there was no leader, one makes up for them.
func (svc *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "periodic jobs", Run: func(ctx context.Context) error {
		return svc.Server.Repeat(ctx, func(s *store.Snapshot) (again time.Time, _ error) {
			for j := range state.JobsByKind.Find(s, state.PeriodicKind) {
				due := NextLaunch(j.Current(s).Spec, time.Unix(0, j.LaunchTime))
				if due.IsZero() || due.After(time.Now()) {
					again = wait.Sooner(again, due)
					continue
				}
				launch := state.LaunchRequest{JobRef: j.JobRef, At: due, After: j.LaunchTime}
				if _, err := state.LaunchPeriodicJob.Run(ctx, svc.Server, launch); err != nil {
					return again, err
				}
			}
			return again, nil
		}, store.Exactly(state.LaunchTopic))
	}}
}
