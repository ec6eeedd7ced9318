package job

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/nomad/server/namespace"
	"muster/internal/nomad/server/pool"
	"muster/internal/store"
)

// A revision is a change to a job, worked out from one state of it. Comparing
// jobs stays outside Apply, where two builds might not agree.
type revision struct {
	Ref
	Prior uint64   // the SpecIndex that the job had, or 0 if there was none
	Next  *Version `cbor:",omitempty"` // nil leaves the job as it is
	Keep  int      // versions in the history
	// Eval is asked for, unless it has no trigger or the job only launches others.
	Eval    api.Evaluation `cbor:",omitzero"`
	Scaling *scalingRecord `cbor:",omitempty"`
	Hurry   bool           `cbor:",omitempty"` // allocations skip their shutdown delay
	// Submitter is set if the caller submits the job or reverts it. Other changes keep the current version's.
	Submitter *identity.Submitter `cbor:",omitempty" level:"2"`
}

var errRaced = wire.Conflict("the job changed during the request; nothing was written, so try again")

// An outcome is what every write to a job replies with.
type outcome struct {
	EvalID                          string
	EvalCreateIndex, JobModifyIndex uint64
	Warnings                        string
	Index                           uint64
}

func (o *outcome) evaluated(e *api.Evaluation) { o.EvalID, o.EvalCreateIndex = e.ID, e.CreateIndex }

var revise = store.NewCommand("job-revise", func(tx *store.Tx, c revision) (*outcome, error) {
	if cmp.Or(Get(tx.Snapshot, c.Ref), new(Job)).SpecIndex != c.Prior {
		return nil, errRaced
	}
	submitter := c.keepSubmitter(tx)
	if c.Next != nil {
		if err := checkPlace(tx.Snapshot, c.Next.Spec); err != nil {
			return nil, err
		}
		next := *c.Next
		next.Submitter = submitter
		addVersion(tx, next, c.Keep)
	} else {
		setSubmitter(tx, c.Ref, submitter)
	}
	j := Get(tx.Snapshot, c.Ref)
	result := &outcome{JobModifyIndex: j.SpecIndex, Index: tx.Index}
	if c.Hurry {
		SkipShutdownDelay(tx, c.Ref)
	}
	if c.Eval.TriggeredBy != "" && !j.IsParent() {
		result.evaluated(Evaluate(tx, c.Ref, c.Eval))
	}
	if c.Scaling != nil {
		c.Scaling.record(tx, c.Ref, result.EvalID)
	}
	return result, nil
})

// What a job's commands do to its allocations. The package that keeps those sets these, in init.
var (
	SkipShutdownDelay func(*store.Tx, Ref)
	ForceReschedule   func(*store.Tx, Ref)
)

// checkPlace refuses a job that is to run in a namespace or a pool that is not there.
func checkPlace(s *store.Snapshot, spec *api.Job) error {
	if *spec.Stop && Get(s, RefOf(spec)) != nil {
		return nil
	}
	if pool.Get(s, *spec.NodePool) == nil {
		return wire.BadRequest("job %q is in nonexistent node pool %q", *spec.ID, *spec.NodePool)
	}
	return namespace.Exists(s, *spec.Namespace)
}

// Successor returns spec as the version that follows the job's current one, at index. It shares all but its top level with spec.
func Successor(s *store.Snapshot, spec *api.Job, index uint64) *api.Job {
	next := *spec
	next.Version, next.CreateIndex, next.JobModifyIndex, next.ModifyIndex = new(uint64), &index, &index, &index
	next.Stable, next.VersionTag, next.Status = new(false), nil, new(Pending)
	if j := Get(s, RefOf(spec)); j != nil {
		next.Version, next.CreateIndex = new(*j.Current(s).Spec.Version+1), new(j.CreateIndex)
	}
	return &next
}

// addVersion makes v the job's current version, and the job itself if there is none.
// A keep of 0 leaves the history to be trimmed by the next change.
func addVersion(tx *store.Tx, v Version, keep int) {
	spec := Successor(tx.Snapshot, v.Spec, tx.Index)
	spec.SubmitTime = new(tx.Now.UnixNano())
	ref := RefOf(spec)
	Versions.Put(tx, &Version{Spec: spec, Submission: v.Submission, Origin: cmp.Or(v.Origin, tx.Index), Submitter: v.Submitter})

	j := *cmp.Or(Get(tx.Snapshot, ref), &Job{Ref: ref})
	j.Stamp, j.SpecIndex, j.SummaryIndex, j.LaunchTime = j.Next(tx), tx.Index, tx.Index, tx.Now.UnixNano()
	j.Type, j.ParentID, j.NodePool, j.Stopped = *spec.Type, *spec.ParentID, *spec.NodePool, *spec.Stop
	j.Periodic, j.Parameterized = spec.IsPeriodic(), spec.IsParameterized()
	j.IdempotencyToken = *cmp.Or(spec.DispatchIdempotencyToken, new(string))
	summary := map[string]api.TaskGroupSummary{}
	for name, counts := range j.Summary {
		if counts != (api.TaskGroupSummary{Queued: counts.Queued}) { // a group that has gone keeps its record
			summary[name] = counts
		}
	}
	j.PolicyIDs = nil
	for _, group := range spec.TaskGroups {
		summary[*group.Name] = j.Summary[*group.Name]
		if group.Scaling != nil {
			j.PolicyIDs = append(j.PolicyIDs, group.Scaling.ID)
		}
	}
	j.Summary = summary
	save(tx, &j)
	if keep > 0 {
		trim(tx, ref, keep)
	}
}

// RevertTo makes a copy of v the job's current version, and returns the evaluation that rolls it out.
func RevertTo(tx *store.Tx, v *Version) *api.Evaluation {
	addVersion(tx, *v, 0)
	return Evaluate(tx, RefOf(v.Spec), api.Evaluation{TriggeredBy: DeploymentRan})
}

// Purge forgets a job. Its versions stay until no allocation needs them.
func Purge(tx *store.Tx, ref Ref) {
	for _, v := range History(tx.Snapshot, ref) {
		retire(tx, v)
	}
	scalings.Delete(tx, ref.Key())
	Table.Delete(tx, ref.Key())
}

var purge = store.NewCommand("job-purge", func(tx *store.Tx, c revision) (*outcome, error) {
	result := &outcome{JobModifyIndex: tx.Index, Index: tx.Index}
	if c.Hurry {
		SkipShutdownDelay(tx, c.Ref)
	}
	if j := Get(tx.Snapshot, c.Ref); j != nil && !j.IsParent() {
		result.evaluated(Evaluate(tx, c.Ref, c.Eval))
	}
	Purge(tx, c.Ref)
	return result, nil
})

const maxAttempts = 32 // of one request, while others change the same job

// change applies what plan makes of a job's current version, which is nil if
// there is no such job. If the job changes meanwhile, it does so again.
func (svc *Service) change(r *route.Request, ref Ref, plan func(current *Version) (revision, error)) (*outcome, error) {
	for range maxAttempts {
		state := svc.Server.Store().Snapshot()
		var current *Version
		j := Get(state, ref)
		if j != nil {
			current = j.Current(state)
		}
		r.State = state
		c, err := plan(current)
		if err != nil {
			return nil, err
		}
		c.Ref, c.Prior, c.Keep = ref, cmp.Or(j, new(Job)).SpecIndex, svc.TrackedVersions
		if result, err := revise.Run(r.Context(), r, c); !errors.Is(err, errRaced) {
			return result, err
		}
	}
	return nil, errRaced
}

// errNotFound is the reply for a job that is not there.
var errNotFound = wire.Errorf(http.StatusNotFound, "job not found")
