package nomadcmd

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var jobCommand = &command.Command{
	Name:    "job",
	Summary: "Run and manage jobs",
	Sub: []*command.Command{
		jobRun, jobInit, jobValidate, jobPlan, jobStatus, jobInspect, jobHistory, jobAllocs, jobDeployments, jobScalingEvents,
		jobStop, jobStart, jobRestart, jobAction,
		{
			Name:     "revert",
			Args:     "JOB VERSION",
			Summary:  "Bring back an earlier version, given by its number or tag, as a new one",
			Examples: []string{"shop 3"},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(verbose|detach, onJob(revertJob)),
		},
		{
			Name:     "scale",
			Args:     "JOB [GROUP] COUNT",
			Summary:  "Set how many allocations a group has",
			Help:     "GROUP may be left out if the job has only one.",
			Examples: []string{"shop web 5"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|detach, scaleJob),
		},
		{
			Name:     "dispatch",
			Args:     "JOB [FILE]",
			Summary:  "Launch a parameterized job",
			Help:     "FILE, or - for standard input, is the payload.",
			Examples: []string{"-meta size=large resize photo.png"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|detach, dispatchJob),
		},
		{
			Name:     "eval",
			Args:     "JOB",
			Summary:  "Have the scheduler look at a job again",
			Examples: []string{"-force-reschedule shop"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|detach, func(f *command.Flags) action {
				force := f.Bool("force-reschedule", false, "Replace failed allocations now, even those that have no attempts left")
				return onJob(func(c *call, id string) error {
					eval, _, err := c.api.Jobs().EvaluateWithOpts(id, api.EvalOptions{ForceReschedule: *force}, nil)
					if err != nil {
						return err
					}
					return c.followOutcome(eval)
				})
			}),
		},
		{
			Name:     "promote",
			Args:     "JOB",
			Summary:  "Promote the canaries of a job's latest deployment",
			Examples: []string{"shop"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|detach, func(f *command.Flags) action {
				promote := declarePromotion(f)
				return onJob(func(c *call, id string) error {
					d, err := c.latestDeployment(id)
					if err != nil {
						return err
					}
					return promote(c, d)
				})
			}),
		},
		{
			Name:    "periodic",
			Summary: "Work with periodic jobs",
			Sub: []*command.Command{
				{
					Name:     "force",
					Args:     "JOB",
					Summary:  "Launch a periodic job now",
					Examples: []string{"backup"},
					Reach:    command.Scheduler,
					Setup: sharedOnly(verbose|detach, func(c *call) error {
						id, err := c.jobID(c.Arg(0), "Periodic is not nil")
						if err != nil {
							return err
						}
						eval, _, err := c.api.Jobs().PeriodicForce(id, nil)
						if err != nil {
							return err
						}
						return c.followOutcome(eval)
					}),
				},
			},
		},
		{
			Name:    "tag",
			Summary: "Name versions of a job, which keeps them from being collected",
			Sub: []*command.Command{
				{
					Name:     "apply",
					Args:     "JOB",
					Summary:  "Tag a version",
					Examples: []string{"-name golden -version 3 shop"},
					Reach:    command.Scheduler,
					Setup:    withFlags(noShared, tagJob),
				},
				{
					Name:     "unset",
					Args:     "JOB",
					Summary:  "Remove a tag",
					Examples: []string{"-name golden shop"},
					Reach:    command.Scheduler,
					Setup: withFlags(noShared, func(f *command.Flags) action {
						name := f.String("name", "", "The tag's `name`")
						return onJob(func(c *call, id string) error {
							if *name == "" {
								return errNoTagName
							}
							_, err := c.api.Jobs().UntagVersion(id, url.PathEscape(*name), nil)
							return c.printSuccess(err, "Tag %q removed from job %q", *name, id)
						})
					}),
				},
			},
		},
	},
}

var errNoTagName = errors.New("-name is required")

var jobStop = &command.Command{
	Name:     "stop",
	Args:     "JOB...",
	Summary:  "Stop jobs",
	Examples: []string{"-purge shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose|detach|confirms, func(f *command.Flags) action {
		var options api.DeregisterOptions
		f.BoolVar(&options.Purge, "purge", false, "Remove the job's record too")
		f.BoolVar(&options.NoShutdownDelay, "no-shutdown-delay", false, "Do not wait out shutdown_delay")
		f.IntVar(&options.EvalPriority, "eval-priority", 0, "The evaluation's `priority` (default: the job's)")
		stop := func(c *call, prefix string) error {
			c.useNamespace(c.Nomad.Config.Namespace)
			id, err := c.jobID(prefix, "")
			if err == nil && id != prefix {
				err = c.confirm("Stop job %q?", id)
			}
			if err != nil {
				return err
			}
			eval, _, err := c.api.Jobs().DeregisterOpts(id, &options, nil)
			if err == nil {
				_, err = c.followEval(eval)
			}
			return err
		}
		return func(c *call) error {
			return errors.Join(each(c.Args, func(prefix string) error { return stop(c, prefix) })...)
		}
	}),
}

var jobStart = &command.Command{
	Name:     "start",
	Args:     "JOB",
	Summary:  "Start a stopped job again",
	Examples: []string{"shop"},
	Reach:    command.Scheduler,
	Setup: sharedOnly(verbose|detach, onJob(func(c *call, id string) error {
		job, _, err := c.api.Jobs().Info(id, nil)
		if err != nil {
			return err
		}
		if !value(job.Stop) {
			return fmt.Errorf("job %q is not stopped", id)
		}
		source, _, err := c.api.Jobs().Submission(id, int(*job.Version), nil)
		if err != nil && statusOf(err) != http.StatusNotFound {
			return err
		}
		job.Stop = new(false)
		return c.register(job, &api.RegisterOptions{Submission: source, EnforceIndex: true, ModifyIndex: *job.JobModifyIndex})
	})),
}

func revertJob(c *call, id string) error {
	version, err := strconv.ParseUint(c.Arg(1), 10, 64)
	if err != nil {
		tagged, _, err := c.api.Jobs().VersionByTag(id, c.Arg(1), nil)
		if err != nil {
			return err
		}
		version = *tagged.Version
	}
	reply, _, err := c.api.Jobs().Revert(id, version, nil, nil, "", "")
	if err != nil {
		return err
	}
	c.warn(reply.Warnings)
	return c.followOutcome(reply.EvalID)
}

func scaleJob(f *command.Flags) action {
	request := api.ScalingRequest{Message: "submitted from the command line"}
	f.Uint64Var(&request.JobModifyIndex, "check-index", 0, "Scale only if the job's modify `index` is this")
	return onJob(func(c *call, id string) error {
		last := c.Arg(len(c.Args) - 1)
		count, err := strconv.ParseInt(last, 10, 32)
		if err != nil {
			return fmt.Errorf("the count %q is not a number", last)
		}
		name := c.Arg(1)
		if len(c.Args) == 2 {
			status, _, err := c.api.Jobs().ScaleStatus(id, nil)
			if err != nil {
				return err
			}
			names := slices.Sorted(maps.Keys(status.TaskGroups))
			if len(names) != 1 {
				return fmt.Errorf("name one of the job's groups: %q", names)
			}
			name = names[0]
		}
		request.Count = &count
		request.Target = map[string]string{"Job": id, "Group": name}
		reply, _, err := c.api.Jobs().ScaleWithRequest(id, &request, nil)
		if err != nil {
			return err
		}
		c.warn(reply.Warnings)
		return c.followOutcome(reply.EvalID)
	})
}

func dispatchJob(f *command.Flags) action {
	options := api.DispatchOptions{Meta: f.Map("meta", "Metadata for the launch")}
	write := api.WriteOptions{}
	f.StringVar(&options.IdPrefixTemplate, "id-prefix-template", "", "This `text` goes into the new job's ID")
	f.IntVar(&options.Priority, "priority", 0, "The new job's `priority` (default: its parent's)")
	f.StringVar(&write.IdempotencyToken, "idempotency-token", "", "Launch nothing if a job was already launched with this `token`")
	return func(c *call) (err error) {
		if options.JobID, err = c.jobID(c.Arg(0), `ParentID == "" and ParameterizedJob is not nil`); err != nil {
			return err
		}
		if c.Arg(1) != "" {
			if options.Payload, err = c.Data(source(c.Arg(1))); err != nil {
				return err
			}
		}
		reply, _, err := c.api.Jobs().DispatchOpts(&options, &write)
		if err != nil {
			return err
		}
		if reply.EvalID == "" {
			c.fields("Dispatched Job ID", reply.DispatchedJobID)
			return nil
		}
		c.fields("Dispatched Job ID", reply.DispatchedJobID, "Evaluation ID", c.id(reply.EvalID))
		if c.detach {
			return nil
		}
		c.Printf("\n")
		return c.followOutcome(reply.EvalID)
	}
}

func tagJob(f *command.Flags) action {
	name := f.String("name", "", "The tag's `name`")
	description := f.String("description", "", "Some `text` about the version")
	version := f.Uint64("version", 0, "The version's `number` (default: the latest)")
	return onJob(func(c *call, id string) error {
		if *name == "" {
			return errNoTagName
		}
		if !f.Given("version") {
			job, _, err := c.api.Jobs().Info(id, nil)
			if err != nil {
				return err
			}
			version = job.Version
		}
		_, err := c.api.Jobs().TagVersion(id, *version, url.PathEscape(*name), *description, nil)
		return c.printSuccess(err, "Job version %d tagged with name %q", *version, *name)
	})
}
