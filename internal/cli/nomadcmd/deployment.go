package nomadcmd

import (
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var deploymentCommand = &command.Command{
	Name:    "deployment",
	Summary: "Follow and steer deployments",
	Absent:  map[string]string{"unblock": "multi-region deployments"},
	Sub: []*command.Command{
		{
			Name:     "list",
			Summary:  "List deployments",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(verbose|formats|paged, listDeployments),
		},
		{
			Name:     "status",
			Args:     "[DEPLOYMENT]",
			Summary:  "Describe a deployment, or follow it",
			Examples: []string{"-monitor 5f3a"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|formats, deploymentStatus),
		},
		{
			Name:     "promote",
			Args:     "DEPLOYMENT",
			Summary:  "Promote a deployment's canaries",
			Examples: []string{"-group web 5f3a"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|detach, func(f *command.Flags) action {
				promote := declarePromotion(f)
				return onDeployment(promote)
			}),
		},
		{
			Name:     "fail",
			Args:     "DEPLOYMENT",
			Summary:  "Mark a deployment as failed, which reverts the job if it has auto_revert",
			Examples: []string{"5f3a"},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(verbose|detach, onDeployment(failDeployment)),
		},
		{
			Name:     "pause",
			Args:     "DEPLOYMENT",
			Summary:  "Stop a deployment from placing more allocations",
			Examples: []string{"5f3a"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(verbose, onDeployment(func(c *call, d *api.Deployment) error {
				_, _, err := c.api.Deployments().Pause(d.ID, true, nil)
				return c.printSuccess(err, "Deployment %q paused", c.id(d.ID))
			})),
		},
		{
			Name:     "resume",
			Args:     "DEPLOYMENT",
			Summary:  "Let a paused deployment go on",
			Examples: []string{"5f3a"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(verbose|detach, onDeployment(func(c *call, d *api.Deployment) error {
				reply, _, err := c.api.Deployments().Pause(d.ID, false, nil)
				if err != nil {
					return err
				}
				c.Printf("Deployment %q resumed\n", c.id(d.ID))
				return c.followOutcome(reply.EvalID)
			})),
		},
	},
}

func onDeployment(run func(*call, *api.Deployment) error) action {
	return func(c *call) error {
		d, err := c.deployment(c.Arg(0))
		if err != nil {
			return err
		}
		return run(c, d)
	}
}

func deploymentView(c *call) view[*api.Deployment] {
	return view[*api.Deployment]{
		empty:  "No deployments found",
		header: "ID|Job ID|Job Version|Status|Description",
		row: func(d *api.Deployment) row {
			return row{c.id(d.ID), d.JobID, d.JobVersion, d.Status, d.StatusDescription}
		},
	}
}

func listDeployments(c *call) error { return deploymentView(c).list(c, c.api.Deployments().List) }

func deploymentStatus(f *command.Flags) action {
	monitor := f.Bool("monitor", false, "Follow the deployment to its end, and exit with 1 unless it succeeds")
	return func(c *call) error {
		if err := exclusive(f, "monitor", "json", "t"); err != nil {
			return err
		}
		switch {
		case *monitor:
			return onDeployment(func(c *call, d *api.Deployment) error { return c.followDeployment(d.ID) })(c)
		case c.Arg(0) == "":
			return listDeployments(c)
		}
		return printDeployment(c)
	}
}

func printDeployment(c *call) error {
	d, err := c.deployment(c.Arg(0))
	return show(c, d, err, describeDeployment)
}

func describeDeployment(c *call, d *api.Deployment) {
	c.fields("ID", c.id(d.ID), "Job ID", d.JobID, "Job Version", d.JobVersion, "Status", d.Status, "Description", d.StatusDescription)
	var names []string
	var reverts, canaries bool
	for name, g := range sorted(d.TaskGroups) {
		names = append(names, name)
		reverts = reverts || g.AutoRevert
		canaries = canaries || g.DesiredCanaries > 0
	}
	c.heading("Deployed")
	view[string]{
		empty:  "No groups",
		header: "Task Group|Desired|Placed|Healthy|Unhealthy|Progress Deadline",
		row: func(name string) row {
			g := d.TaskGroups[name]
			return row{name, g.DesiredTotal, g.PlacedAllocs, g.HealthyAllocs, g.UnhealthyAllocs, g.RequireProgressBy}
		},
	}.
		with(canaries, 2, "Canaries", func(name string) any { return d.TaskGroups[name].DesiredCanaries }).
		with(canaries, 1, "Promoted", func(name string) any { return d.TaskGroups[name].Promoted }).
		with(reverts, 1, "Auto Revert", func(name string) any { return d.TaskGroups[name].AutoRevert }).
		print(c, names)
}

func declarePromotion(f *command.Flags) func(*call, *api.Deployment) error {
	groups := f.List("group", "Promote only this `group`")
	return func(c *call, d *api.Deployment) (err error) {
		var reply *api.DeploymentUpdateResponse
		if *groups == nil {
			reply, _, err = c.api.Deployments().PromoteAll(d.ID, nil)
		} else {
			reply, _, err = c.api.Deployments().PromoteGroups(d.ID, *groups, nil)
		}
		if err != nil {
			return err
		}
		return c.followOutcome(reply.EvalID)
	}
}

func failDeployment(c *call, d *api.Deployment) error {
	reply, _, err := c.api.Deployments().Fail(d.ID, nil)
	if err != nil {
		return err
	}
	if reply.RevertedJobVersion == nil {
		c.Printf("Deployment %q failed\n", c.id(d.ID))
		_, err = c.followEval(reply.EvalID)
		return err
	}
	c.Printf("Deployment %q failed. Auto-reverted to job version %d.\n", c.id(d.ID), *reply.RevertedJobVersion)
	return c.followOutcome(reply.EvalID)
}

func (c *call) latestDeployment(jobID string) (*api.Deployment, error) {
	d, _, err := c.api.Jobs().LatestDeployment(jobID, nil)
	if err == nil && d == nil {
		err = fmt.Errorf("job %q has no deployment", jobID)
	}
	return d, err
}
