package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxPayload = 16 << 10 // of a dispatch, as in Nomad

func (svc *Service) dispatch(r *route.Request) (any, error) {
	var body api.JobDispatchRequest
	if err := cmp.Or(r.Decode(&body), checkBodyTarget(r), checkRegistrationEnabled(r)); err != nil {
		return nil, err
	}
	return svc.dispatchWith(r, body)
}

func (svc *Service) dispatchPayload(r *route.Request) (any, error) {
	payload, err := r.Bytes()
	if err = cmp.Or(err, checkRegistrationEnabled(r)); err != nil {
		return nil, err
	}
	return svc.dispatchWith(r, api.JobDispatchRequest{Payload: payload})
}

func (svc *Service) dispatchWith(r *route.Request, body api.JobDispatchRequest) (any, error) {
	parent := state.GetJob(r.State, RefInPath(r))
	switch {
	case parent == nil:
		return nil, wire.NotFound("parameterized job not found")
	case !parent.Parameterized:
		return nil, wire.BadRequest("Specified job %q is not a parameterized job", parent.ID)
	case parent.Stopped:
		return nil, wire.BadRequest("Specified job %q is stopped", parent.ID)
	case len(body.IdPrefixTemplate) > 128 || strings.ContainsFunc(body.IdPrefixTemplate, func(c rune) bool { return c <= ' ' || c == '/' }):
		return nil, wire.BadRequest("IdPrefixTemplate must be at most 128 bytes, with no space, slash or control character")
	}
	spec := parent.Current(r.State).Spec
	_, badPriority := svc.evalFor(state.TriggerJobRegister, body.Priority)
	if err := cmp.Or(badPriority, checkDispatch(spec.ParameterizedJob, body), checkCapabilities(r.State, spec)); err != nil {
		return nil, err
	}
	if body.IdPrefixTemplate != "" {
		body.IdPrefixTemplate += "-"
	}
	return state.DispatchJob.Run(r.Context(), r, state.DispatchRequest{
		JobRef: parent.JobRef, Prior: parent.SpecIndex, Suffix: fmt.Sprintf("/dispatch-%s%d-%.8s", body.IdPrefixTemplate, time.Now().Unix(), uuid.NewString()),
		Payload: body.Payload, Meta: body.Meta, Priority: body.Priority, IdempotencyToken: r.Query.Get("idempotency_token"),
	})
}

func checkDispatch(takes *api.ParameterizedJobConfig, body api.JobDispatchRequest) error {
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(body.Meta)), func(key string) bool {
		return slices.Contains(takes.MetaRequired, key) || slices.Contains(takes.MetaOptional, key)
	})
	missing := slices.DeleteFunc(slices.Clone(takes.MetaRequired), func(key string) bool {
		_, given := body.Meta[key]
		return given
	})
	switch {
	case takes.Payload == "required" && len(body.Payload) == 0:
		return wire.BadRequest("Payload is not provided but required by parameterized job")
	case takes.Payload == "forbidden" && len(body.Payload) > 0:
		return wire.BadRequest("Payload provided but forbidden by parameterized job")
	case len(body.Payload) > maxPayload:
		return wire.BadRequest("Payload exceeds maximum size; %d > %d", len(body.Payload), maxPayload)
	case len(unknown) > 0:
		return wire.BadRequest("Dispatch request included unpermitted metadata keys: %.128q", unknown)
	case len(missing) > 0:
		return wire.BadRequest("Dispatch did not provide required meta keys: %q", missing)
	}
	return nil
}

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
	for _, cron := range append([]string{*spec.Periodic.Spec}, spec.Periodic.Specs...) { // one by one: one that has run out must not hide the rest
		next, _ := (&api.PeriodicConfig{SpecType: new(api.PeriodicSpecCron), Spec: &cron}).Next(from.In(zone))
		first = wait.Sooner(first, next)
	}
	return first
}

// LeaderTask launches periodic jobs when they are due. Launches that fell into a time without a leader are made up with one.
func (svc *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "periodic jobs", Run: func(ctx context.Context) error {
		return svc.Server.Repeat(ctx, func(s *store.Snapshot) (again time.Time, _ error) {
			for j := range state.JobsByKind.Find(s, state.PeriodicKind) {
				due := NextLaunch(j.Current(s).Spec, time.Unix(0, j.LaunchTime))
				if due.IsZero() || due.After(time.Now()) {
					again = wait.Sooner(again, due)
				} else if _, err := state.LaunchPeriodicJob.Run(ctx, svc.Server, state.LaunchRequest{j.JobRef, due, j.LaunchTime}); err != nil {
					return again, err
				}
			}
			return again, nil
		}, store.Exactly(state.LaunchTopic))
	}}
}
