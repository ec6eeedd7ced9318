package job

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

const (
	maxScalingEvents = 20       // kept for each group
	maxScalingBody   = 64 << 10 // its message and metadata are stored
)

// A scalingLog is a job's recent scaling events, by group and newest first.
type scalingLog struct {
	Ref
	Events map[string][]api.ScalingEvent
}

var scalings = store.NewTable("job-scaling-events", func(l *scalingLog) string { return l.Key() })

// ScalingEvents returns a group's recent scaling events, newest first.
func ScalingEvents(s *store.Snapshot, ref Ref, group string) []api.ScalingEvent {
	return cmp.Or(scalings.Get(s, ref.Key()), new(scalingLog)).Events[group]
}

type scalingRecord struct {
	Group string
	Event api.ScalingEvent
}

func (c scalingRecord) record(tx *store.Tx, ref Ref, evalID string) {
	if c.Event.Time, c.Event.CreateIndex = uint64(tx.Now.UnixNano()), tx.Index; evalID != "" {
		c.Event.EvalID = &evalID
	}
	log := &scalingLog{ref, map[string][]api.ScalingEvent{}}
	maps.Copy(log.Events, cmp.Or(scalings.Get(tx.Snapshot, ref.Key()), log).Events)
	events := slices.Concat([]api.ScalingEvent{c.Event}, log.Events[c.Group])
	log.Events[c.Group] = events[:min(len(events), maxScalingEvents)]
	scalings.Put(tx, log)
	ref.Touch(tx)
}

// Deploying reports whether a job's deployment is under way. The package that keeps those sets it, in init.
var Deploying func(*store.Snapshot, Ref) bool

func (svc *Service) scale(r *route.Request) (any, error) {
	ref := Named(r)
	var body api.ScalingRequest
	if err := cmp.Or(r.Decode(&body), checkAddressed(r), checkOpen(r)); err != nil {
		return nil, err
	}
	name := body.Target["Group"]
	switch {
	case name == "":
		return nil, wire.BadRequest("missing task group name for scaling action")
	case body.Count != nil && body.Error:
		return nil, wire.BadRequest("scaling action should not contain count if error is true")
	}
	return svc.change(r, ref, func(current *Version) (c revision, err error) {
		if current == nil {
			return c, wire.NotFound("job %q not found", ref.ID)
		}
		group := current.Spec.LookupTaskGroup(name)
		if group == nil {
			return c, wire.BadRequest("task group %.128q specified for scaling does not exist in job", name)
		}
		c.Scaling = &scalingRecord{name, api.ScalingEvent{
			Count: body.Count, PreviousCount: int64(*group.Count), Error: body.Error, Message: body.Message, Meta: body.Meta,
		}}
		if body.Count == nil {
			return c, nil
		}
		if body.JobModifyIndex != 0 {
			if err := enforceIndex(current, body.JobModifyIndex); err != nil {
				return c, err
			}
		}
		if Deploying(r.State, ref) {
			return c, wire.BadRequest("job scaling blocked due to active deployment")
		}
		if c.Eval.TriggeredBy = Scaled; int64(*group.Count) != *body.Count {
			c.Next = &Version{Spec: jobspec.Clone(current.Spec)}
			c.Next.Spec.LookupTaskGroup(name).Count = new(int(*body.Count))
			_, err = jobspec.Prepare(c.Next.Spec, svc.Limits)
		}
		return c, Refusal(err, nil)
	})
}

// namePolicies gives each scaling policy of a job its ID and target. It keeps its ID from version to version.
func namePolicies(spec *api.Job, current *Version) {
	for _, group := range spec.TaskGroups {
		policy := group.Scaling
		if policy == nil {
			continue
		}
		policy.ID, policy.Namespace, policy.CreateIndex, policy.ModifyIndex = uuid.NewString(), *spec.Namespace, 0, 0
		policy.Target = map[string]string{"Namespace": *spec.Namespace, "Job": *spec.ID, "Group": *group.Name}
		if current != nil {
			if was := current.Spec.LookupTaskGroup(*group.Name); was != nil && was.Scaling != nil {
				policy.ID = was.Scaling.ID
			}
		}
	}
}

// Policies returns the job's scaling policies as clients see them. A stopped job's are not enabled.
func (j *Job) Policies(s *store.Snapshot) (policies []*api.ScalingPolicy) {
	if len(j.PolicyIDs) == 0 {
		return nil
	}
	for _, group := range j.Current(s).Spec.TaskGroups {
		if group.Scaling != nil {
			policy := *group.Scaling
			policy.CreateIndex, policy.ModifyIndex, policy.Enabled = j.CreateIndex, j.SpecIndex, new(*policy.Enabled && !j.Stopped)
			policies = append(policies, &policy)
		}
	}
	return policies
}

func listPolicies(r *route.Request) (any, error) {
	permission := acl.ListScalingPolicies
	if ns := r.Namespace(); !r.Allows(permission.On(ns)) && r.Allows(acl.ListJobs.On(ns)) && r.Allows(acl.ReadJob.On(ns)) {
		permission = acl.ReadJob
	}
	r.FilterBy(permission)
	sight, err := authz.ListScope(r, permission)
	if err != nil {
		return nil, err
	}
	var stubs []*api.ScalingPolicyListStub
	for j := range Table.Scan(r.State, sight.Prefix("")) {
		for _, p := range j.Policies(r.State) {
			if sight.Includes(j.Namespace) && cmp.Or(r.Query.Get("job"), j.ID) == j.ID &&
				strings.HasPrefix(p.Type, r.Query.Get("type")) && strings.HasPrefix(p.ID, r.Query.Get("prefix")) {
				stubs = append(stubs, &api.ScalingPolicyListStub{
					ID: p.ID, Enabled: *p.Enabled, Type: p.Type, Target: p.Target, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
				})
			}
		}
	}
	return route.Filter(r, stubs)
}

func readPolicy(r *route.Request) (any, error) {
	id := r.PathValue("id")
	j := cmp.Or(byPolicy.First(r.State, id), new(Job))
	if err := authz.RequireForRow(r, "policy", j.Namespace, acl.ReadScalingPolicy, acl.ReadJob); err != nil {
		return nil, err
	}
	return j.Policies(r.State)[slices.Index(j.PolicyIDs, id)], nil
}
