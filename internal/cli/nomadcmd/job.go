package nomadcmd

import (
	"cmp"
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

var jobCommand = group("job", "Run and manage jobs",
	jobRun, jobInit, jobValidate, jobPlan, jobStatus, jobInspect, jobHistory, jobAllocs, jobDeployments, jobScalingEvents,
	jobStop, jobStart, jobRestart, jobAction,
	leaf("revert JOB VERSION", "Bring back an earlier version, given by its number or tag, as a new one", "shop 3", verbose|detach, plain(onJob(revertJob))),
	leaf("scale JOB [GROUP] COUNT", "Set how many allocations a group has\nGROUP may be left out if the job has only one.", "shop web 5", verbose|detach, scaleJob),
	leaf("dispatch JOB [FILE]", "Launch a parameterized job\nFILE, or - for standard input, is the payload.", "-meta size=large resize photo.png", verbose|detach, dispatchJob),
	leaf("eval JOB", "Have the scheduler look at a job again", "-force-reschedule shop", verbose|detach, func(f *command.Flags) action {
		force := f.Bool("force-reschedule", false, "Replace failed allocations now, even those that have no attempts left")
		return onJob(func(c *call, id string) error {
			eval, _, err := c.api.Jobs().EvaluateWithOpts(id, api.EvalOptions{ForceReschedule: *force}, nil)
			return cmp.Or(err, c.outcome(eval))
		})
	}),
	leaf("promote JOB", "Promote the canaries of a job's latest deployment", "shop", verbose|detach, func(f *command.Flags) action {
		promote := declarePromotion(f)
		return onJob(func(c *call, id string) error {
			d, err := c.latestDeployment(id)
			if err != nil {
				return err
			}
			return promote(c, d)
		})
	}),
	group("periodic", "Work with periodic jobs", leaf("force JOB", "Launch a periodic job now", "backup", verbose|detach, plain(func(c *call) error {
		id, err := c.jobID(c.Arg(0), "Periodic is not nil")
		if err != nil {
			return err
		}
		eval, _, err := c.api.Jobs().PeriodicForce(id, nil)
		return cmp.Or(err, c.outcome(eval))
	}))),
	group("tag", "Name versions of a job, which keeps them from being collected",
		leaf("apply JOB", "Tag a version", "-name golden -version 3 shop", 0, tagJob),
		leaf("unset JOB", "Remove a tag", "-name golden shop", 0, func(f *command.Flags) action {
			name := f.String("name", "", "The tag's `name`")
			return onJob(func(c *call, id string) error {
				if *name == "" {
					return errNoTagName
				}
				_, err := c.api.Jobs().UntagVersion(id, url.PathEscape(*name), nil)
				return c.done(err, "Tag %q removed from job %q", *name, id)
			})
		}),
	),
)

var errNoTagName = errors.New("-name is required")

var jobStop = leaf("stop JOB...", "Stop jobs", "-purge shop", verbose|detach|confirms, func(f *command.Flags) action {
	var options api.DeregisterOptions
	f.BoolVar(&options.Purge, "purge", false, "Remove the job's record too")
	f.BoolVar(&options.NoShutdownDelay, "no-shutdown-delay", false, "Do not wait out shutdown_delay")
	f.IntVar(&options.EvalPriority, "eval-priority", 0, "The evaluation's `priority` (default: the job's)")
	stop := func(c *call, prefix string) error {
		c.enter(c.Nomad.Config.Namespace)
		id, err := c.jobID(prefix, "")
		if err == nil && id != prefix {
			err = c.confirm("Stop job %q?", id)
		}
		if err != nil {
			return err
		}
		eval, _, err := c.api.Jobs().DeregisterOpts(id, &options, nil)
		if err == nil {
			_, err = c.evaluated(eval)
		}
		return err
	}
	return func(c *call) error {
		return errors.Join(each(c.Args, func(prefix string) error { return stop(c, prefix) })...)
	}
})

var jobStart = leaf("start JOB", "Start a stopped job again", "shop", verbose|detach, plain(onJob(func(c *call, id string) error {
	job, _, err := c.api.Jobs().Info(id, nil)
	if err != nil {
		return err
	} else if !value(job.Stop) {
		return fmt.Errorf("job %q is not stopped", id)
	}
	source, _, err := c.api.Jobs().Submission(id, int(*job.Version), nil)
	if err != nil && statusOf(err) != http.StatusNotFound {
		return err
	}
	job.Stop = new(false)
	return c.register(job, &api.RegisterOptions{Submission: source, EnforceIndex: true, ModifyIndex: *job.JobModifyIndex})
})))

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
	return c.outcome(reply.EvalID)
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
		request.Count, request.Target = &count, map[string]string{"Job": id, "Group": name}
		reply, _, err := c.api.Jobs().ScaleWithRequest(id, &request, nil)
		if err != nil {
			return err
		}
		c.warn(reply.Warnings)
		return c.outcome(reply.EvalID)
	})
}

func dispatchJob(f *command.Flags) action {
	options, write := api.DispatchOptions{Meta: f.Map("meta", "Metadata for the launch")}, api.WriteOptions{}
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
		if c.fields("Dispatched Job ID", reply.DispatchedJobID, "Evaluation ID", c.id(reply.EvalID)); c.detach {
			return nil
		}
		c.Printf("\n")
		return c.outcome(reply.EvalID)
	}
}

func tagJob(f *command.Flags) action {
	name, description := f.String("name", "", "The tag's `name`"), f.String("description", "", "Some `text` about the version")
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
		return c.done(err, "Job version %d tagged with name %q", *version, *name)
	})
}
