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

var jobInspect = &command.Command{
	Name:     "inspect",
	Args:     "JOB",
	Summary:  "Print a job as the servers hold it, or as it was submitted",
	Examples: []string{"-hcl shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(formats, func(f *command.Flags) action {
		version := f.Uint64("version", 0, "The version's `number` (default: the latest)")
		hcl := f.Bool("hcl", false, "Print the file that was submitted")
		withVars := f.Bool("with-vars", false, "With -hcl, print its variables' values to standard error")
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
			c.Text(strings.TrimSuffix(source.Source, "\n"))
			if *withVars {
				command.Terminal{Stdout: c.Stderr}.Text(source.Variables)
				for name, v := range sorted(source.VariableFlags) {
					c.Warnf("-var %s=%q", name, v)
				}
			}
			return nil
		})
	}),
}

var jobHistory = &command.Command{
	Name:     "history",
	Args:     "JOB",
	Summary:  "List a job's versions, newest first",
	Examples: []string{"-p shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(formats, func(f *command.Flags) action {
		var options api.VersionsOptions
		f.BoolVar(&options.Diffs, "p", false, "Show how each version differs from the one before")
		f.StringVar(&options.DiffTag, "diff-tag", "", "With -p, compare with the version that has this `tag`")
		base := f.Uint64("diff-version", 0, "With -p, compare with the version of this `number`")
		one := f.Uint64("version", 0, "Show only the version of this `number`")
		full := f.Bool("full", false, "Print each version whole")
		return onJob(func(c *call, id string) error {
			err := cmp.Or(
				exclusive(f, "p", "full", "json", "t"),
				exclusive(f, "diff-tag", "diff-version"),
				needs(f, options.Diffs, "-p", "diff-tag", "diff-version"),
			)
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
				}
				if c.formatted() {
					return c.format(versions[i])
				}
				versions = versions[i : i+1]
				diffs = diffs[min(i, len(diffs)):]
			} else if c.formatted() {
				return c.format(versions)
			}
			for i, j := range versions {
				about := row{"Version", *j.Version, "Stable", value(j.Stable), "Submit Date", nanos(value(j.SubmitTime))}
				if tag := j.VersionTag; tag != nil {
					about = append(about, "Tag Name", tag.Name, "Tag Description", tag.Description)
				}
				c.fields(about...)
				if *full {
					err = errors.Join(err, c.JSON(j))
				} else if i < len(diffs) {
					c.Printf("Diff        =\n")
					c.printDiff(diffs[i])
				}
				c.Printf("\n")
			}
			return err
		})
	}),
}

var jobAllocs = &command.Command{
	Name:     "allocs",
	Args:     "JOB",
	Summary:  "List a job's allocations",
	Examples: []string{"shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|formats, func(f *command.Flags) action {
		all := f.Bool("all", false, "Include those of an earlier job with the same ID")
		return onJob(func(c *call, id string) error {
			return allocView(c).list(c, func(q *api.QueryOptions) ([]*api.AllocationListStub, *api.QueryMeta, error) {
				return c.api.Jobs().Allocations(id, *all, q)
			})
		})
	}),
}

var jobDeployments = &command.Command{
	Name:     "deployments",
	Args:     "JOB",
	Summary:  "List a job's deployments",
	Examples: []string{"-latest shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|formats, func(f *command.Flags) action {
		all := f.Bool("all", false, "Include those of an earlier job with the same ID")
		latest := f.Bool("latest", false, "Describe only the latest")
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
	}),
}

var jobScalingEvents = &command.Command{
	Name:     "scaling-events",
	Args:     "JOB",
	Summary:  "List the changes to a job's counts, newest first",
	Examples: []string{"shop"},
	Reach:    command.Scheduler,
	Setup: sharedOnly(verbose|formats, onJob(func(c *call, id string) error {
		type event struct {
			Group string
			api.ScalingEvent
		}
		return view[event]{
			empty:  "No events found",
			header: "Task Group|Count|PrevCount|Date",
			row: func(e event) row {
				count := ""
				if e.Count != nil {
					count = fmt.Sprint(*e.Count)
				}
				return row{e.Group, count, e.PreviousCount, nanos(int64(e.Time))}
			},
		}.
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
	})),
}
