package nomadcmd

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var jobStatus = &command.Command{
	Name:     "status",
	Args:     "[JOB]",
	Summary:  "List jobs, or describe one",
	Examples: []string{"shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|formats|paged, func(f *command.Flags) action {
		var r jobReport
		f.BoolVar(&r.short, "short", false, "Print only the job's own fields")
		f.BoolVar(&r.evals, "evals", false, "List the job's evaluations too")
		f.BoolVar(&r.allAllocs, "all-allocs", false, "Include allocations of an earlier job with the same ID")
		return func(c *call) error {
			one := c.Arg(0) != ""
			err := cmp.Or(
				needs(f, one, "a job", "evals", "all-allocs"),
				exclusive(f, "short", "evals"),
				needs(f, !one, "a list, not a job", "filter", "per-page", "page-token"),
			)
			if err != nil {
				return err
			}
			if one {
				return onJob(r.print)(c)
			}
			if c.formatted() {
				return r.formatAll(c)
			}
			return jobView(c).list(c, c.api.Jobs().List)
		}
	}),
}

func jobView(c *call) view[*api.JobListStub] {
	return view[*api.JobListStub]{
		empty:  "No running jobs",
		header: "ID|Type|Priority|Status|Submit Date",
		row: func(j *api.JobListStub) row {
			kind := j.Type
			if j.Periodic {
				kind += "/periodic"
			}
			if j.ParameterizedJob {
				kind += "/parameterized"
			}
			return row{j.ID, kind, j.Priority, statusText(j.Status, j.Stop), nanos(j.SubmitTime)}
		},
	}.with(c.everyNamespace(), 1, "Namespace", func(j *api.JobListStub) any { return j.Namespace })
}

func statusText(status string, stopped bool) string {
	if stopped {
		return status + " (stopped)"
	}
	return status
}

// A jobReport holds the flags of job status.
type jobReport struct{ short, evals, allAllocs bool }

// A jobState is what job status prints as JSON.
type jobState struct {
	Summary          *api.JobSummary
	Allocations      []*api.AllocationListStub
	LatestDeployment *api.Deployment
	Evaluations      []*api.Evaluation
}

func (r jobReport) fetch(c *call, id string) (s jobState, err error) {
	jobs := c.api.Jobs()
	if s.Summary, _, err = jobs.Summary(id, nil); err != nil {
		return s, err
	}
	if s.Allocations, _, err = jobs.Allocations(id, r.allAllocs, nil); err != nil {
		return s, err
	}
	if s.LatestDeployment, _, err = jobs.LatestDeployment(id, nil); err != nil {
		return s, err
	}
	s.Evaluations, _, err = jobs.Evaluations(id, nil)
	return s, err
}

func (r jobReport) formatAll(c *call) error {
	return view[jobState]{}.list(c, func(q *api.QueryOptions) ([]jobState, *api.QueryMeta, error) {
		jobs, meta, err := c.api.Jobs().List(q)
		states := make([]jobState, len(jobs))
		for i := 0; i < len(jobs) && err == nil; i++ {
			c.useNamespace(jobs[i].Namespace)
			states[i], err = r.fetch(c, jobs[i].ID)
		}
		return states, meta, err
	})
}

func (r jobReport) print(c *call, id string) error {
	job, _, err := c.api.Jobs().Info(id, nil)
	if err != nil {
		return err
	}
	state, err := r.fetch(c, id)
	if err != nil || c.formatted() {
		return show(c, []jobState{state}, err, nil)
	}
	parameterized := job.IsParameterized()
	about := row{
		"ID", id,
		"Name", value(job.Name),
		"Submit Date", nanos(value(job.SubmitTime)),
		"Type", value(job.Type),
		"Priority", value(job.Priority),
		"Datacenters", job.Datacenters,
		"Namespace", value(job.Namespace),
		"Node Pool", value(job.NodePool),
		"Status", statusText(value(job.Status), value(job.Stop)),
		"Periodic", job.IsPeriodic(),
		"Parameterized", parameterized,
	}
	if next, ok := nextLaunch(job); ok {
		about = append(about, "Next Periodic Launch", next)
	}
	c.fields(about...)
	switch {
	case r.short:
		return nil
	case parameterized:
		p := job.ParameterizedJob
		c.heading("Parameterized Job")
		c.fields("Payload", p.Payload, "Required Metadata", p.MetaRequired, "Optional Metadata", p.MetaOptional)
		return printChildren(c, state.Summary, "Parameterized Job Summary", "Dispatched Jobs")
	case job.IsPeriodic():
		return printChildren(c, state.Summary, "Children Job Summary", "Previously Launched Jobs")
	}
	r.printState(c, state)
	return nil
}

func (r jobReport) printState(c *call, s jobState) {
	var groups []row
	for name, g := range sorted(s.Summary.Summary) {
		groups = append(groups, row{name, g.Queued, g.Starting, g.Running, g.Failed, g.Complete, g.Lost, g.Unknown})
	}
	c.heading("Summary")
	c.table("Task Group|Queued|Starting|Running|Failed|Complete|Lost|Unknown", groups)
	if r.evals || c.verbose {
		c.heading("Evaluations")
		evalView(c).print(c, s.Evaluations)
	}
	// Evaluations come newest first. A placement failure is over unless one of them is still blocked.
	failed := slices.IndexFunc(s.Evaluations, func(e *api.Evaluation) bool { return len(e.FailedTGAllocs) > 0 })
	if failed >= 0 && slices.ContainsFunc(s.Evaluations, func(e *api.Evaluation) bool { return e.Status == api.EvalStatusBlocked }) {
		c.heading("Placement Failure")
		c.printFailures("", s.Evaluations[failed].FailedTGAllocs)
	}
	if s.LatestDeployment != nil {
		c.heading("Latest Deployment")
		describeDeployment(c, s.LatestDeployment)
	}
	c.heading("Allocations")
	allocView(c).print(c, s.Allocations)
}

func printChildren(c *call, s *api.JobSummary, summaryTitle, listTitle string) error {
	counts := value(s.Children)
	c.heading(summaryTitle)
	c.table("Pending|Running|Dead", []row{{counts.Pending, counts.Running, counts.Dead}})
	children, _, err := c.api.Jobs().PrefixList(s.JobID + "/")
	if err != nil {
		return err
	}
	c.heading(listTitle)
	view[*api.JobListStub]{
		empty:  "No instances found",
		header: "ID|Status",
		row:    func(j *api.JobListStub) row { return row{j.ID, j.Status} },
	}.
		print(c, slices.DeleteFunc(children, func(j *api.JobListStub) bool { return j.ParentID != s.JobID }))
	return nil
}
