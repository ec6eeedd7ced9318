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
	"muster/internal/store"
)

const maxPayload = 16 << 10 // of a dispatch, as in Nomad

// child returns a copy of a parent's spec, as the job with that ID which it launches.
func child(parent *api.Job, id string) *api.Job {
	spec := *parent
	spec.ID, spec.Name, spec.ParentID, spec.TaskGroups = &id, &id, parent.ID, nil
	for _, group := range parent.TaskGroups {
		group = new(*group)
		group.Scaling = nil // the parent's own
		spec.TaskGroups = append(spec.TaskGroups, group)
	}
	return &spec
}

type dispatching struct {
	Ref
	Prior            uint64 // the SpecIndex of the parent that the rest was checked against
	Suffix           string // of the child's ID
	Payload          []byte
	Meta             map[string]string
	Priority         int
	IdempotencyToken string
}

var dispatch = store.NewCommand("job-dispatch", func(tx *store.Tx, c dispatching) (*api.JobDispatchResponse, error) {
	parent := Get(tx.Snapshot, c.Ref)
	if parent == nil || parent.SpecIndex != c.Prior {
		return nil, errRaced
	}
	if c.IdempotencyToken != "" {
		for j := range byParent.Find(tx.Snapshot, c.Key()) {
			if j.IdempotencyToken == c.IdempotencyToken {
				return &api.JobDispatchResponse{DispatchedJobID: j.ID, JobCreateIndex: j.CreateIndex}, nil
			}
		}
	}
	spec := child(parent.Current(tx.Snapshot).Spec, c.ID+c.Suffix)
	if Get(tx.Snapshot, RefOf(spec)) != nil {
		return nil, errRaced
	}
	meta := map[string]string{}
	for _, key := range spec.ParameterizedJob.MetaOptional {
		meta[key] = ""
	}
	maps.Copy(meta, spec.Meta)
	maps.Copy(meta, c.Meta)
	spec.Meta, spec.Dispatched, spec.Payload, spec.DispatchIdempotencyToken = meta, true, c.Payload, &c.IdempotencyToken
	spec.Priority = new(cmp.Or(c.Priority, *spec.Priority))
	addVersion(tx, Version{Spec: spec, Submitter: parent.Current(tx.Snapshot).Submitter}, 0)
	reply := &api.JobDispatchResponse{DispatchedJobID: *spec.ID, JobCreateIndex: tx.Index}
	if !spec.IsPeriodic() {
		reply.EvalID, reply.EvalCreateIndex = Evaluate(tx, RefOf(spec), api.Evaluation{TriggeredBy: Registered}).ID, tx.Index
	}
	return reply, nil
})

func (svc *Service) dispatch(r *route.Request) (any, error) {
	var body api.JobDispatchRequest
	if err := cmp.Or(r.Decode(&body), checkAddressed(r), checkOpen(r)); err != nil {
		return nil, err
	}
	return svc.launchWith(r, body)
}

func (svc *Service) dispatchPayload(r *route.Request) (any, error) {
	payload, err := r.Bytes()
	if err = cmp.Or(err, checkOpen(r)); err != nil {
		return nil, err
	}
	return svc.launchWith(r, api.JobDispatchRequest{Payload: payload})
}

func (svc *Service) launchWith(r *route.Request, body api.JobDispatchRequest) (any, error) {
	parent := Get(r.State, Named(r))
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
	_, badPriority := svc.evalFor(Registered, body.Priority)
	if err := cmp.Or(badPriority, checkDispatch(spec.ParameterizedJob, body), checkCapabilities(r.State, spec)); err != nil {
		return nil, err
	}
	if body.IdPrefixTemplate != "" {
		body.IdPrefixTemplate += "-"
	}
	return dispatch.Run(r.Context(), r, dispatching{
		Ref: parent.Ref, Prior: parent.SpecIndex, Suffix: fmt.Sprintf("/dispatch-%s%d-%.8s", body.IdPrefixTemplate, time.Now().Unix(), uuid.NewString()),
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

type launching struct {
	Ref
	At time.Time
	// After is the LaunchTime that At was worked out from, or 0 for a forced launch, which nothing holds back.
	After int64
}

var launch = store.NewCommand("job-launch", func(tx *store.Tx, c launching) (*outcome, error) {
	parent, result := Get(tx.Snapshot, c.Ref), &outcome{Index: tx.Index}
	switch forced := c.After == 0; {
	case !forced && (parent == nil || parent.LaunchTime != c.After):
		return result, nil
	case parent == nil:
		return nil, errNotFound
	case !parent.Periodic || parent.Parameterized || parent.Stopped:
		return nil, wire.BadRequest("can't force launch a job that is stopped, not periodic, or must be dispatched first")
	case !forced:
		Change(tx, c.Ref, func(j *Job) { j.LaunchTime = max(tx.Now.UnixNano(), c.At.UnixNano()) })
		if *parent.Current(tx.Snapshot).Spec.Periodic.ProhibitOverlap &&
			slices.ContainsFunc(slices.Collect(byParent.Find(tx.Snapshot, c.Key())), func(j *Job) bool { return j.Status != Dead }) {
			return result, nil
		}
	}
	spec := child(parent.Current(tx.Snapshot).Spec, fmt.Sprintf("%s/periodic-%d", c.ID, c.At.Unix()))
	if spec.Periodic = nil; Get(tx.Snapshot, RefOf(spec)) == nil {
		addVersion(tx, Version{Spec: spec, Submitter: parent.Current(tx.Snapshot).Submitter}, 0)
	}
	result.evaluated(Evaluate(tx, RefOf(spec), api.Evaluation{TriggeredBy: Launched}))
	return result, nil
})

func forceLaunch(r *route.Request) (any, error) {
	return launch.Run(r.Context(), r, launching{Ref: Named(r), At: time.Now()})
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

// launchTopic is touched when a periodic job's next launch may have moved.
const launchTopic = "job-launches"

func init() {
	Table.OnChange("20-launch-topic", func(tx *store.Tx, before, after *Job) {
		if after != nil && after.Periodic && (before == nil || before.LaunchTime != after.LaunchTime) {
			tx.Touch(launchTopic)
		}
	})
}

// LeaderTask launches periodic jobs when they are due. Launches that fell into a time without a leader are made up with one.
func (svc *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "periodic jobs", Run: func(ctx context.Context) error {
		return svc.Server.Repeat(ctx, func(s *store.Snapshot) (again time.Time, _ error) {
			for j := range ByKind.Find(s, periodicKind) {
				due := NextLaunch(j.Current(s).Spec, time.Unix(0, j.LaunchTime))
				if due.IsZero() || due.After(time.Now()) {
					again = wait.Sooner(again, due)
				} else if _, err := launch.Run(ctx, svc.Server, launching{j.Ref, due, j.LaunchTime}); err != nil {
					return again, err
				}
			}
			return again, nil
		}, store.Exactly(launchTopic))
	}}
}
