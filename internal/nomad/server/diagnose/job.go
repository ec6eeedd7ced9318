package diagnose

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
	"muster/internal/lib/shell"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// The causes that concern a whole job.
const (
	jobStopped  why.Cause = "job-stopped"
	countZero   why.Cause = "count-zero"
	periodicOff why.Cause = "periodic-disabled"
)

// maxCompared bounds the names that an unknown one is compared with.
const maxCompared = 10_000

// A jobInquiry is an inquiry into one job's allocations.
type jobInquiry struct {
	*why.Inquiry
	state *store.Snapshot
	ref   state.JobRef
	now   time.Time
}

// command returns a command of Muster's about something in a namespace.
func command(words, namespace, argument string) string {
	if namespace != api.DefaultNamespace {
		words += " -namespace " + shell.Quote(namespace)
	}
	return "muster " + words + " " + shell.Quote(argument)
}

func (q jobInquiry) command(words string) string { return command(words, q.ref.Namespace, q.ref.ID) }

func explainJob(agent *why.Agent, r *route.Request) (*why.Report, error) {
	if r.Namespace() == authz.AllNamespaces {
		return nil, wire.BadRequest("Name one namespace")
	}
	ref := state.JobRef{Namespace: r.Namespace(), ID: r.PathValue("job")}
	q := jobInquiry{agent.Begin(r, "job", ref.ID), r.State, ref, time.Now()}
	if j := state.GetJob(q.state, ref); j != nil {
		q.explain(j)
	} else {
		q.explainUnknown()
	}
	return q.Report, nil
}

func (q jobInquiry) explainUnknown() {
	f := why.Finding{Cause: why.Unknown, Problem: fmt.Sprintf("The namespace %q has no job %.200q.", q.ref.Namespace, q.ref.ID), Fix: "Submit it with `muster job run`."}
	var known []string
	for j := range state.Jobs.Scan(q.state, store.Key(q.ref.Namespace, "")) {
		if len(known) == maxCompared {
			break
		}
		if j.ParentID == "" {
			known = append(known, j.ID)
		}
	}
	if known != nil {
		nearest := hcltree.Nearest(q.ref.ID, known)
		f.Evidence = append(f.Evidence, fmt.Sprintf("the nearest name is %q", nearest))
		f.Fix += " If you mean the nearest: " + command("why job", q.ref.Namespace, nearest)
	}
	for namespace := range state.Namespaces.Scan(q.state, "") {
		elsewhere := state.JobRef{Namespace: namespace.Name, ID: q.ref.ID}
		if q.Request.Allows(acl.ReadJob.OnStored(namespace.Name)) && state.GetJob(q.state, elsewhere) != nil {
			f.Evidence = append(f.Evidence, fmt.Sprintf("the namespace %q has a job of that name", namespace.Name))
			f.Fix = "muster why job -namespace " + shell.Quote(namespace.Name) + " " + shell.Quote(q.ref.ID)
		}
	}
	q.Find(f)
}

func (q jobInquiry) explain(j *state.Job) {
	spec := j.Current(q.state).Spec
	if j.Stopped {
		q.Find(why.Finding{
			Cause: jobStopped, Problem: "The job has been stopped.", Evidence: []string{fmt.Sprintf("version %d, at %s", *spec.Version, formatTime(time.Unix(0, *spec.SubmitTime)))},
			Fix: q.command("job start"),
		})
		return
	}
	if j.IsParent() {
		q.explainParent(j, spec)
		return
	}
	q.explainCounts(spec)
	scheduler.Explain(q.state, j, q.Report, q.Sees)
	for e := range state.OpenEvals.Find(q.state, store.Key(api.EvalStatusPending, j.Key())) {
		if !e.WaitUntil.After(q.now) {
			q.Skip(why.Gap{Part: "placement", Reason: "the scheduler has yet to act on the latest change"})
		}
	}
	failed := q.explainDeployment(j, spec)

	var current, troubled []*state.Alloc
	for a := range state.AllocsByJob.Find(q.state, j.Key()) {
		if a.JobCreateIndex != j.CreateIndex {
			continue
		}
		if a.Active() {
			current = append(current, a)
		}
		if q.matters(a, failed) {
			troubled = append(troubled, a)
		}
	}
	q.explainAllocs(troubled)
	q.explainServices(current)
	if j.Status == state.JobDead && len(q.Findings) == 0 {
		q.Note("The job has finished.")
	}
}

// matters reports whether a fault of an allocation would still be one of its job. failed is a failed deployment's ID, or "".
func (q jobInquiry) matters(a *state.Alloc, failed string) bool {
	switch {
	case a.Active():
		return true
	case failed != "" && a.DeploymentID == failed && a.Health != nil && !a.Health.Healthy:
		return true
	case a.Status != api.AllocClientStatusFailed && a.Status != api.AllocClientStatusLost:
		return false
	case a.Next == "":
		return !a.Stopped || a.Status == api.AllocClientStatusLost && q.lacksAllocs(a)
	}
	// Its replacement may be about to fail in the same way.
	next := state.Allocs.Get(q.state, a.Next)
	return a.Status == api.AllocClientStatusFailed && next.Active() && !next.Healthy() && next.SpecIndex == a.SpecIndex && q.now.Sub(time.Unix(0, next.CreateTime)) < settleTime
}

func (q jobInquiry) lacksAllocs(a *state.Alloc) bool {
	return state.GetJob(q.state, a.Job).Summary[a.Group].Queued > 0
}

func (q jobInquiry) explainCounts(spec *api.Job) {
	var idle []string
	for _, group := range spec.TaskGroups {
		if *group.Count == 0 {
			idle = append(idle, *group.Name)
			q.Note("The group %q has count = 0.", *group.Name)
		}
	}
	if len(idle) == len(spec.TaskGroups) {
		q.Find(why.Finding{Cause: countZero, Problem: "Every group has count = 0, so nothing runs.", Fix: q.command("job scale") + " " + shell.Quote(idle[0]) + " 1"})
	}
}

// explainParent looks at the latest launch of a periodic or parameterized job.
func (q jobInquiry) explainParent(j *state.Job, spec *api.Job) {
	if isPeriodicOff(spec) {
		q.Find(why.Finding{Cause: periodicOff, Problem: "Its periodic block has enabled = false, so it is not launched.", Fix: "Remove that setting, and run the job again."})
	}
	latest := latestLaunch(q.state, j)
	if latest == nil {
		q.Note("It has no launch, or none that has not been garbage collected.")
		return
	}
	q.Note("This is about its latest launch, %q.", latest.ID)
	q.ref = latest.JobRef
	q.explain(latest)
}

func isPeriodicOff(spec *api.Job) bool {
	return spec.Periodic != nil && spec.Periodic.Enabled != nil && !*spec.Periodic.Enabled
}

// latestLaunch returns the newest job that parent has launched, or nil.
func latestLaunch(s *store.Snapshot, parent *state.Job) (latest *state.Job) {
	for child := range state.Jobs.Scan(s, store.Key(parent.Namespace, parent.ID+"/")) {
		if child.ParentID == parent.ID && (latest == nil || child.CreateIndex > latest.CreateIndex) {
			latest = child
		}
	}
	return latest
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
