package job

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/route"
	"muster/internal/store"
	"muster/internal/workload/jobspec"
	"muster/internal/workload/namespace"
	"muster/internal/workload/settings"
)

// MaxBody is the largest request that carries a job, with its source.
const MaxBody = 16 << 20

// Submitting returns submit-job, and the narrower capabilities that are enough in its place for one action.
func Submitting(narrower ...acl.Access) []acl.Permission {
	permissions := []acl.Permission{acl.SubmitJob}
	for _, access := range narrower {
		permissions = append(permissions, acl.NomadNamespace.To(access))
	}
	return permissions
}

var registering = Submitting("register-job")

// Admit reads a request that carries a job into body, whose Job field is *spec, and requires one of
// permissions in the job's namespace, and the right to mount its volumes. ?namespace overrides the job's own.
func Admit(r *route.Request, permissions []acl.Permission, body any, spec **api.Job) error {
	if err := receive(r, permissions, body, spec); err != nil {
		return err
	}
	return r.Require(append([]acl.Need{anyOf(r, *(*spec).Namespace, permissions)}, mountNeeds(r, *spec, acl.Permission.On)...)...)
}

// anyOf returns the one of permissions that the caller holds in a namespace, or else the first.
func anyOf(r *route.Request, name string, permissions []acl.Permission) acl.Need {
	return permissions[max(slices.IndexFunc(permissions, func(p acl.Permission) bool { return r.Allows(p.On(name)) }), 0)].On(name)
}

// receive is Admit without its last check.
func receive(r *route.Request, permissions []acl.Permission, body any, spec **api.Job) error {
	somewhere := func(p acl.Permission) bool { return r.Allows(p.Over(acl.Somewhere, "")) }
	if !slices.ContainsFunc(permissions, somewhere) { // no body can help, so none is read
		if err := namespace.RequireAny(r, r.Namespace(), permissions...); err != nil {
			return err
		}
	}
	if err := r.Decode(body); err != nil {
		return err
	}
	j := *spec
	if j == nil {
		return route.BadRequest("Job must be specified")
	}
	if named := r.PathValue("job"); named != "" && (j.ID == nil || *j.ID != named) {
		return route.BadRequest("Job ID does not match name")
	}
	j.Namespace = new(cmp.Or(r.Query.Get("namespace"), *cmp.Or(j.Namespace, new(string)), route.DefaultNamespace))
	return nil
}

// Prepare fills in and checks a job that Admit has passed, and drops what only the servers may say of it.
func (svc *Service) Prepare(r *route.Request, spec *api.Job) (warnings []string, err error) {
	// Clients write "global" where the user named no region.
	if region := *cmp.Or(spec.Region, new(string)); region != api.GlobalRegion {
		if err := r.CheckRegion(region); err != nil {
			return nil, err
		}
	}
	if spec.Dispatched {
		return nil, route.BadRequest("a job cannot be submitted with Dispatched set")
	}
	spec.Region, spec.ParentID, spec.Payload, spec.DispatchIdempotencyToken, spec.NomadTokenID = &svc.Region, nil, nil, nil, nil
	spec.StatusDescription = nil
	if warnings, err = jobspec.Prepare(spec, svc.Limits); err != nil {
		return nil, err
	}
	if j := Get(r.State, RefOf(spec)); j != nil {
		if err := j.checkKind(spec); err != nil {
			return nil, err
		}
	}
	return warnings, cmp.Or(checkPlace(r.State, spec), checkCapabilities(r.State, spec))
}

// checkKind refuses an update that would make the job another kind of thing.
func (j *Job) checkKind(spec *api.Job) error {
	var change string
	switch {
	case j.Type != *spec.Type:
		change = fmt.Sprintf("from type %q to %q", j.Type, *spec.Type)
	case j.Periodic != spec.IsPeriodic():
		change = "to or from being periodic"
	case j.Parameterized != spec.IsParameterized():
		change = "to or from being parameterized"
	case j.ParentID != "":
		change = "that another job launched"
	default:
		return nil
	}
	return route.BadRequest("cannot update a job %s: purge it first", change)
}

// checkCapabilities holds a job to what its namespace allows.
func checkCapabilities(s *store.Snapshot, spec *api.Job) error {
	n := namespace.Get(s, *spec.Namespace)
	if n == nil || n.Capabilities == nil {
		return nil
	}
	barred := func(name string, enabled, disabled []string) bool {
		return slices.Contains(disabled, name) || len(enabled) > 0 && !slices.Contains(enabled, name)
	}
	for _, group := range spec.TaskGroups {
		if len(group.Networks) > 0 && barred("host", n.Capabilities.EnabledNetworkModes, n.Capabilities.DisabledNetworkModes) {
			return route.BadRequest("group %q: the network mode \"host\" is not allowed in namespace %q", *group.Name, n.Name)
		}
		for _, task := range group.Tasks {
			enabled := n.Capabilities.EnabledTaskDrivers
			if task.Driver == jobspec.ProxyDriver { // which no user names, so only the disabled list bars it
				enabled = nil
			}
			if barred(task.Driver, enabled, n.Capabilities.DisabledTaskDrivers) {
				return route.BadRequest("task %q: the driver %q is not allowed in namespace %q", task.Name, task.Driver, n.Name)
			}
		}
	}
	return nil
}

// Refusal turns Prepare's error into a reply. With the job's source, faults get their lines.
func Refusal(err error, submission *api.JobSubmission) error {
	faults, ok := errors.AsType[jobspec.Faults](err)
	if !ok {
		return err
	}
	if submission != nil && submission.Source != "" {
		faults = faults.Locate("job file", []byte(submission.Source))
	}
	return route.BadRequest("%v", faults)
}

// Warnings words warnings for a reply.
func Warnings(warnings []string) string {
	if len(warnings) == 0 {
		return ""
	}
	return "* " + strings.Join(warnings, "\n* ")
}

// checkOpen refuses new work while the operator has closed the cluster to it.
func checkOpen(r *route.Request) error {
	manager := r.Caller.Accessor != "" && r.Caller.Authorizer.Allows(acl.ACLWrite.Need())
	if settings.Get(r.State).RejectJobRegistration && !manager {
		return route.Errorf(http.StatusServiceUnavailable, "job registration, dispatch, and scale are disabled by the scheduler configuration")
	}
	return nil
}

func (svc *Service) evalFor(trigger string, priority int) (api.Evaluation, error) {
	if limit := cmp.Or(svc.Limits.MaxPriority, 100); priority < 0 || priority > limit {
		return api.Evaluation{}, route.BadRequest("Eval priority must be between 1 and %d inclusively", limit)
	}
	return api.Evaluation{TriggeredBy: trigger, Priority: priority}, nil
}

func (svc *Service) register(r *route.Request) (any, error) {
	var body api.JobRegisterRequest
	if err := Admit(r, registering, &body, &body.Job); err != nil {
		return nil, err
	}
	eval, err := svc.evalFor(Registered, body.EvalPriority)
	if err = cmp.Or(err, checkOpen(r)); err != nil {
		return nil, err
	}
	var warnings []string
	result, err := svc.change(r, Ref{*body.Job.Namespace, *cmp.Or(body.Job.ID, new(string))}, func(current *Version) (c revision, err error) {
		spec := jobspec.Clone(body.Job)
		if warnings, err = svc.Prepare(r, spec); err != nil {
			return c, Refusal(err, body.Submission)
		}
		if body.EnforceIndex {
			if err := enforceIndex(current, body.JobModifyIndex); err != nil {
				return c, err
			}
		}
		if current != nil && (body.PreserveCounts || body.PreserveResources) {
			preserve(spec, jobspec.Clone(current.Spec), body.PreserveCounts, body.PreserveResources)
			if _, err = svc.Prepare(r, spec); err != nil {
				return c, Refusal(err, body.Submission)
			}
		}
		if c.Eval = eval; current == nil || !jobspec.Same(current.Spec, spec) {
			namePolicies(spec, current)
			c.Next = &Version{Spec: spec, Submission: body.Submission}
			if s := body.Submission; s != nil && submissionSize(s) > svc.MaxSourceSize {
				c.Next.Submission = nil
				warnings = append(warnings, fmt.Sprintf("the job's source is not kept: it is over job_max_source_size, %d bytes", svc.MaxSourceSize))
			}
		}
		return c, nil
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

// enforceIndex is -check-index. The CLI looks for the first words of its errors.
func enforceIndex(current *Version, index uint64) error {
	const prefix = api.RegisterEnforceIndexErrPrefix
	switch {
	case current == nil && index != 0:
		return route.Conflict("%s %d: job does not exist", prefix, index)
	case current != nil && index == 0:
		return route.Conflict("%s 0: job already exists", prefix)
	case current != nil && *current.Spec.JobModifyIndex != index:
		return route.Conflict("%s %d: job exists with conflicting job modify index: %d", prefix, index, *current.Spec.JobModifyIndex)
	}
	return nil
}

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
	if err := receive(r, readJob, &body, &body.Job); err != nil {
		return nil, err
	}
	if err := namespace.RequireAny(r, *body.Job.Namespace, readJob...); err != nil {
		return nil, err
	}
	warnings, err := svc.Prepare(r, body.Job)
	reply := api.JobValidateResponse{DriverConfigValidated: true, Warnings: Warnings(warnings)}
	if faults, ok := errors.AsType[jobspec.Faults](err); ok {
		reply.Error, reply.ValidationErrors = err.Error(), faults.Lines()
	} else if err != nil {
		reply.Error, reply.ValidationErrors = err.Error(), []string{err.Error()}
	}
	return reply, nil
}

func (svc *Service) deregister(r *route.Request) (any, error) {
	forget, badPurge := r.Bool("purge")
	hurry, badHurry := r.Bool("no_shutdown_delay")
	priority, badPriority := r.Uint("eval_priority")
	eval, err := svc.evalFor(Deregistered, int(min(priority, 1<<30)))
	if err = cmp.Or(badPurge, badHurry, badPriority, err); err != nil {
		return nil, err
	}
	ref, enough := Named(r), Submitting("purge-job")
	if !forget {
		enough = append(enough, acl.NomadNamespace.To("deregister-job"))
	}
	if err := namespace.RequireAny(r, ref.Namespace, enough...); err != nil {
		return nil, err
	}
	if forget {
		return purge.Run(r.Context(), r, revision{Ref: ref, Eval: eval, Hurry: hurry})
	}
	result, err := svc.change(r, ref, func(current *Version) (revision, error) {
		c := revision{Eval: eval, Hurry: hurry}
		if current == nil {
			return c, errNotFound
		}
		if !*current.Spec.Stop {
			c.Next = &Version{Spec: new(*current.Spec), Submission: current.Submission}
			c.Next.Spec.Stop = new(true)
		}
		return c, nil
	})
	if errors.Is(err, errNotFound) { // as in Nomad, so that a stop may be repeated
		r.Stamp(r.State.Index)
		return outcome{Index: r.State.Index}, nil
	}
	return result, err
}

type evaluation struct {
	Ref
	Force bool // failed allocations are rescheduled whatever their policy
}

var evaluate = store.NewCommand("job-evaluate", func(tx *store.Tx, c evaluation) (*outcome, error) {
	j := Get(tx.Snapshot, c.Ref)
	if j == nil {
		return nil, errNotFound
	} else if j.IsParent() {
		return nil, route.BadRequest("can't evaluate a periodic or parameterized job")
	}
	if c.Force {
		ForceReschedule(tx, c.Ref)
	}
	result := &outcome{JobModifyIndex: j.SpecIndex, Index: tx.Index}
	result.evaluated(Evaluate(tx, c.Ref, api.Evaluation{TriggeredBy: Registered}))
	return result, nil
})

func evaluateJob(r *route.Request) (any, error) {
	var body api.JobEvaluateRequest
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	return evaluate.Run(r.Context(), r, evaluation{Named(r), body.EvalOptions.ForceReschedule})
}
