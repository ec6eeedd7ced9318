package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var jobStatus = leaf("status [JOB]", "List jobs, or describe one", "shop", verbose|formats|paged, func(f *command.Flags) action {
	var r jobReport
	f.BoolVar(&r.short, "short", false, "Print only the job's own fields")
	f.BoolVar(&r.evals, "evals", false, "List the job's evaluations too")
	f.BoolVar(&r.allAllocs, "all-allocs", false, "Include allocations of an earlier job with the same ID")
	return func(c *call) error {
		one := c.Arg(0) != ""
		if err := cmp.Or(needs(f, one, "a job", "evals", "all-allocs"), exclusive(f, "short", "evals"), needs(f, !one, "a list, not a job", "filter", "per-page", "page-token")); err != nil {
			return err
		} else if one {
			return onJob(r.print)(c)
		} else if c.formatted() {
			return r.formatAll(c)
		}
		return jobView(c).list(c, c.api.Jobs().List)
	}
})

func jobView(c *call) view[*api.JobListStub] {
	return view[*api.JobListStub]{"No running jobs", "ID|Type|Priority|Status|Submit Date", func(j *api.JobListStub) row {
		kind := j.Type
		if j.Periodic {
			kind += "/periodic"
		}
		if j.ParameterizedJob {
			kind += "/parameterized"
		}
		return row{j.ID, kind, j.Priority, statusText(j.Status, j.Stop), nanos(j.SubmitTime)}
	}}.with(c.everyNamespace(), 1, "Namespace", func(j *api.JobListStub) any { return j.Namespace })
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
	var errs [3]error
	s.Allocations, _, errs[0] = jobs.Allocations(id, r.allAllocs, nil)
	s.LatestDeployment, _, errs[1] = jobs.LatestDeployment(id, nil)
	s.Evaluations, _, errs[2] = jobs.Evaluations(id, nil)
	return s, cmp.Or(errs[:]...)
}

func (r jobReport) formatAll(c *call) error {
	return view[jobState]{}.list(c, func(q *api.QueryOptions) ([]jobState, *api.QueryMeta, error) {
		jobs, meta, err := c.api.Jobs().List(q)
		states := make([]jobState, len(jobs))
		for i := 0; i < len(jobs) && err == nil; i++ {
			c.enter(jobs[i].Namespace)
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
	about := row{"ID", id, "Name", value(job.Name), "Submit Date", nanos(value(job.SubmitTime)), "Type", value(job.Type), "Priority", value(job.Priority),
		"Datacenters", job.Datacenters, "Namespace", value(job.Namespace), "Node Pool", value(job.NodePool),
		"Status", statusText(value(job.Status), value(job.Stop)), "Periodic", job.IsPeriodic(), "Parameterized", parameterized}
	if next, ok := nextLaunch(job); ok {
		about = append(about, "Next Periodic Launch", next)
	}
	switch c.fields(about...); {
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
	// Evaluations come newest first. A failure is past unless one of them still waits.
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
	view[*api.JobListStub]{"No instances found", "ID|Status", func(j *api.JobListStub) row { return row{j.ID, j.Status} }}.
		print(c, slices.DeleteFunc(children, func(j *api.JobListStub) bool { return j.ParentID != s.JobID }))
	return nil
}

var jobInspect = leaf("inspect JOB", "Print a job as the servers hold it, or as it was submitted", "-hcl shop", formats, func(f *command.Flags) action {
	version := f.Uint64("version", 0, "The version's `number` (default: the latest)")
	hcl, withVars := f.Bool("hcl", false, "Print the file that was submitted"), f.Bool("with-vars", false, "With -hcl, print its variables' values to standard error")
	return onJob(func(c *call, id string) error {
		if err := cmp.Or(exclusive(f, "hcl", "json", "t"), needs(f, *hcl, "-hcl", "with-vars")); err != nil {
			return err
		}
		versions, _, _, err := c.api.Jobs().Versions(id, false, nil)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(versions, func(j *api.Job) bool { return !f.Given("version") || *j.Version == *version })
		switch {
		case i < 0:
			return fmt.Errorf("job %q has no version %d", id, *version)
		case c.formatted():
			return c.format(versions[i])
		case !*hcl:
			return c.JSON(struct{ Job *api.Job }{versions[i]})
		}
		source, _, err := c.api.Jobs().Submission(id, int(*versions[i].Version), nil)
		if err != nil {
			return err
		}
		if c.Text(strings.TrimSuffix(source.Source, "\n")); *withVars {
			command.Terminal{Stdout: c.Stderr}.Text(source.Variables)
			for name, v := range sorted(source.VariableFlags) {
				c.Warnf("-var %s=%q", name, v)
			}
		}
		return nil
	})
})

var jobHistory = leaf("history JOB", "List a job's versions, newest first", "-p shop", formats, func(f *command.Flags) action {
	var options api.VersionsOptions
	f.BoolVar(&options.Diffs, "p", false, "Show how each version differs from the one before")
	f.StringVar(&options.DiffTag, "diff-tag", "", "With -p, compare with the version that has this `tag`")
	base, one := f.Uint64("diff-version", 0, "With -p, compare with the version of this `number`"), f.Uint64("version", 0, "Show only the version of this `number`")
	full := f.Bool("full", false, "Print each version whole")
	return onJob(func(c *call, id string) error {
		err := cmp.Or(exclusive(f, "p", "full", "json", "t"), exclusive(f, "diff-tag", "diff-version"), needs(f, options.Diffs, "-p", "diff-tag", "diff-version"))
		if err != nil {
			return err
		}
		if f.Given("diff-version") {
			options.DiffVersion = base
		}
		versions, diffs, _, err := c.api.Jobs().VersionsOpts(id, &options, nil)
		if err != nil {
			return err
		}
		if f.Given("version") {
			i := slices.IndexFunc(versions, func(j *api.Job) bool { return *j.Version == *one })
			if i < 0 {
				return fmt.Errorf("job %q has no version %d", id, *one)
			} else if c.formatted() {
				return c.format(versions[i])
			}
			versions, diffs = versions[i:i+1], diffs[min(i, len(diffs)):]
		} else if c.formatted() {
			return c.format(versions)
		}
		for i, j := range versions {
			about := row{"Version", *j.Version, "Stable", value(j.Stable), "Submit Date", nanos(value(j.SubmitTime))}
			if tag := j.VersionTag; tag != nil {
				about = append(about, "Tag Name", tag.Name, "Tag Description", tag.Description)
			}
			if c.fields(about...); *full {
				err = errors.Join(err, c.JSON(j))
			} else if i < len(diffs) {
				c.Printf("Diff        =\n")
				c.printDiff(diffs[i])
			}
			c.Printf("\n")
		}
		return err
	})
})

var jobAllocs = leaf("allocs JOB", "List a job's allocations", "shop", verbose|formats, func(f *command.Flags) action {
	all := f.Bool("all", false, "Include those of an earlier job with the same ID")
	return onJob(func(c *call, id string) error {
		return allocView(c).list(c, func(q *api.QueryOptions) ([]*api.AllocationListStub, *api.QueryMeta, error) {
			return c.api.Jobs().Allocations(id, *all, q)
		})
	})
})

var jobDeployments = leaf("deployments JOB", "List a job's deployments", "-latest shop", verbose|formats, func(f *command.Flags) action {
	all, latest := f.Bool("all", false, "Include those of an earlier job with the same ID"), f.Bool("latest", false, "Describe only the latest")
	return onJob(func(c *call, id string) error {
		if err := exclusive(f, "all", "latest"); err != nil {
			return err
		} else if *latest {
			d, err := c.latestDeployment(id)
			return show(c, d, err, describeDeployment)
		}
		return deploymentView(c).list(c, func(q *api.QueryOptions) ([]*api.Deployment, *api.QueryMeta, error) {
			return c.api.Jobs().Deployments(id, *all, q)
		})
	})
})

var jobScalingEvents = leaf("scaling-events JOB", "List the changes to a job's counts, newest first", "shop", verbose|formats, plain(onJob(func(c *call, id string) error {
	type event struct {
		Group string
		api.ScalingEvent
	}
	return view[event]{"No events found", "Task Group|Count|PrevCount|Date", func(e event) row {
		count := ""
		if e.Count != nil {
			count = fmt.Sprint(*e.Count)
		}
		return row{e.Group, count, e.PreviousCount, nanos(int64(e.Time))}
	}}.
		with(c.verbose, 3, "Eval ID", func(e event) any { return value(e.EvalID) }).
		with(c.verbose, 3, "Message", func(e event) any { return e.Message }).
		with(c.verbose, 3, "Error", func(e event) any { return e.Error }).
		list(c, func(q *api.QueryOptions) (events []event, _ *api.QueryMeta, _ error) {
			status, meta, err := c.api.Jobs().ScaleStatus(id, q)
			for name, g := range sorted(value(status).TaskGroups) {
				events = append(events, each(g.Events, func(e api.ScalingEvent) event { return event{name, e} })...)
			}
			slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(b.Time, a.Time) })
			return events, meta, err
		})
})))
