package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

func (svc *Service) evalFor(trigger string, priority int) (api.Evaluation, error) {
	if limit := svc.MaxPriority; priority < 0 || priority > limit {
		return api.Evaluation{}, wire.BadRequest("Eval priority must be between 1 and %d inclusively", limit)
	}
	return api.Evaluation{TriggeredBy: trigger, Priority: priority}, nil
}

func (svc *Service) register(r *route.Request) (any, error) {
	var body api.JobRegisterRequest
	if err := DecodeAndAuthorize(r, registerPermissions, &body, &body.Job); err != nil {
		return nil, err
	}
	eval, err := svc.evalFor(state.TriggerJobRegister, body.EvalPriority)
	// A version is deployed only once, so it takes a new one to try a failed deployment again.
	newVersion, badSwitch := r.Bool("new_version")
	if err = cmp.Or(err, badSwitch, checkRegistrationEnabled(r)); err != nil {
		return nil, err
	}
	var warnings []string
	ref := state.JobRef{Namespace: *body.Job.Namespace, ID: *cmp.Or(body.Job.ID, new(string))}
	result, err := svc.revise(r, ref, func(current *state.JobVersion) (c state.JobRevision, err error) {
		spec := jobspec.Clone(body.Job)
		if warnings, err = svc.Prepare(r, spec); err != nil {
			return c, InvalidJob(err, body.Submission)
		}
		if body.EnforceIndex {
			if err := enforceIndex(current, body.JobModifyIndex); err != nil {
				return c, err
			}
		}
		if current != nil && (body.PreserveCounts || body.PreserveResources) {
			preserve(spec, jobspec.Clone(current.Spec), body.PreserveCounts, body.PreserveResources)
			if _, err = svc.Prepare(r, spec); err != nil {
				return c, InvalidJob(err, body.Submission)
			}
		}
		if c.Submitter, err = svc.Authorize(r, spec, acl.Permission.On); err != nil {
			return c, err
		}
		rightsWarnings, err := svc.SubmitterWarnings(r, spec, c.Submitter)
		if err != nil {
			return c, err
		}
		warnings = append(warnings, rightsWarnings...)
		c.Eval = eval
		if current == nil || newVersion || !jobspec.Same(current.Spec, spec) {
			assignPolicyIDs(spec, current)
			c.Next = &state.JobVersion{Spec: spec, Submission: body.Submission}
			if s := body.Submission; s != nil && (svc.MaxSourceSize == 0 || submissionSize(s) > int(svc.MaxSourceSize)) {
				c.Next.Submission = nil
				warnings = append(warnings, fmt.Sprintf("the job's source is not kept: it is over job_max_source_size, %d bytes", svc.MaxSourceSize))
			}
		}
		return c, svc.writeGateways(r, spec)
	})
	if err != nil {
		return nil, err
	}
	result.Warnings = Warnings(warnings)
	return result, nil
}

func submissionSize(s *api.JobSubmission) int {
	size := len(s.Source) + len(s.Variables) + len(s.Format)
	for name, value := range s.VariableFlags {
		size += len(name) + len(value)
	}
	return size
}

// enforceIndex makes the check of `job run -check-index`. The CLI looks for the first words of its errors.
func enforceIndex(current *state.JobVersion, index uint64) error {
	const prefix = api.RegisterEnforceIndexErrPrefix
	switch {
	case current == nil && index != 0:
		return wire.ChangedSince("%s %d: job does not exist", prefix, index)
	case current != nil && index == 0:
		return wire.ChangedSince("%s 0: job already exists", prefix)
	case current != nil && *current.Spec.JobModifyIndex != index:
		return wire.ChangedSince("%s %d: job exists with conflicting job modify index: %d", prefix, index, *current.Spec.JobModifyIndex)
	}
	return nil
}

// preserve copies the counts or resources of old into spec, for -preserve-counts and -preserve-resources.
func preserve(spec, old *api.Job, counts, resources bool) {
	for _, group := range spec.TaskGroups {
		was := old.LookupTaskGroup(*group.Name)
		if was == nil {
			continue
		}
		if counts {
			group.Count = was.Count
		}
		for _, task := range group.Tasks {
			if i := slices.IndexFunc(was.Tasks, func(t *api.Task) bool { return t.Name == task.Name }); i >= 0 && resources {
				task.Resources = was.Tasks[i].Resources
			}
		}
	}
}

func (svc *Service) validate(r *route.Request) (any, error) {
	var body api.JobValidateRequest
	if err := decodeJob(r, readJob, &body, &body.Job); err != nil {
		return nil, err
	}
	if err := authz.RequireAny(r, *body.Job.Namespace, readJob...); err != nil {
		return nil, err
	}
	warnings, err := svc.Prepare(r, body.Job)
	if err == nil {
		warnings = append(warnings, svc.serviceWarnings(r, body.Job)...)
	}
	reply := api.JobValidateResponse{DriverConfigValidated: true, Warnings: Warnings(warnings)}
	if faults, ok := errors.AsType[jobspec.Faults](err); ok {
		reply.Error = err.Error()
		reply.ValidationErrors = faults.Lines()
	} else if err != nil {
		reply.Error = err.Error()
		reply.ValidationErrors = []string{err.Error()}
	}
	return reply, nil
}

func (svc *Service) deregister(r *route.Request) (any, error) {
	purge, badPurge := r.Bool("purge")
	noShutdownDelay, badDelay := r.Bool("no_shutdown_delay")
	priority, badPriority := r.Uint("eval_priority")
	eval, err := svc.evalFor(state.TriggerJobDeregister, int(min(priority, 1<<30)))
	if err = cmp.Or(badPurge, badDelay, badPriority, err); err != nil {
		return nil, err
	}
	ref := RefInPath(r)
	enough := authz.SubmitJobOr("purge-job")
	if !purge {
		enough = append(enough, acl.NomadNamespace.To("deregister-job"))
	}
	if err := authz.RequireAny(r, ref.Namespace, enough...); err != nil {
		return nil, err
	}
	if purge {
		return state.PurgeJob.Run(r.Context(), r, state.JobRevision{JobRef: ref, Eval: eval, NoShutdownDelay: noShutdownDelay})
	}
	result, err := svc.revise(r, ref, func(current *state.JobVersion) (state.JobRevision, error) {
		c := state.JobRevision{Eval: eval, NoShutdownDelay: noShutdownDelay}
		if current == nil {
			return c, state.ErrJobNotFound
		}
		if !*current.Spec.Stop {
			c.Next = &state.JobVersion{Spec: new(*current.Spec), Submission: current.Submission}
			c.Next.Spec.Stop = new(true)
		}
		return c, nil
	})
	if errors.Is(err, state.ErrJobNotFound) { // as in Nomad, so that a stop may be repeated
		r.SetQueryHeaders(r.State.Index)
		return state.JobWriteResult{Index: r.State.Index}, nil
	}
	return result, err
}
