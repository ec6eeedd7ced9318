package nomadcmd

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
)

var aclCommand = &command.Command{
	Name:    "acl",
	Summary: "Manage tokens, policies, roles and auth methods, and look into refusals",
	Sub: append(workbench.Commands(command.Scheduler), []*command.Command{
		{
			Name:     "bootstrap",
			Args:     "[FILE]",
			Summary:  "Create the first management token",
			Help:     "FILE, or - for standard input, holds the secret that it is to have.",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats, bootstrap),
		},
		policyCommand, tokenCommand, roleCommand, methodCommand, bindingCommand, workbench.Decision(command.Scheduler),
	}...),
}

func bootstrap(c *call) (err error) {
	var secret string
	if c.Arg(0) != "" {
		if secret, err = c.file(c.Arg(0)); err != nil {
			return err
		}
		secret = strings.TrimSpace(secret)
		if secret == "" {
			return errors.New("the file holds no secret")
		}
	}
	token, _, err := c.api.ACLTokens().BootstrapOpts(secret, nil)
	return show(c, token, err, describeToken)
}

var policyCommand = &command.Command{
	Name:    "policy",
	Summary: "Manage policies",
	Sub: []*command.Command{
		{
			Name:     "apply",
			Args:     "NAME FILE",
			Summary:  "Create or replace a policy",
			Help:     "FILE may be - for standard input. With -job, the policy applies to that job's tasks.",
			Examples: []string{"readers readers.hcl"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, applyPolicy),
		},
		{
			Name:     "list",
			Summary:  "List policies",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats, func(c *call) error { return policyView.list(c, c.api.ACLPolicies().List) }),
		},
		{
			Name:     "self",
			Summary:  "List the policies of the token in use",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats, func(c *call) error { return policyView.list(c, c.api.ACLPolicies().Self) }),
		},
		{
			Name:     "info",
			Args:     "NAME",
			Summary:  "Print a policy",
			Examples: []string{"readers"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				p, _, err := c.api.ACLPolicies().Info(url.PathEscape(c.Arg(0)), nil)
				return show(c, p, err, func(c *call, p *api.ACLPolicy) {
					c.fields("Name", p.Name, "Description", p.Description, "CreateIndex", p.CreateIndex, "ModifyIndex", p.ModifyIndex)
					if w := value(p.JobACL); w.Namespace != "" {
						c.heading("Associated Workload")
						c.fields("Namespace", w.Namespace, "JobID", w.JobID, "Group", w.Group, "Task", w.Task)
					}
					c.heading("Rules")
					c.Text("\n" + strings.TrimSpace(p.Rules))
				})
			}),
		},
		{
			Name:     "delete",
			Args:     "NAME",
			Summary:  "Delete a policy",
			Examples: []string{"readers"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.ACLPolicies().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "Successfully deleted %s policy!", c.Arg(0))
			}),
		},
	},
}

var policyView = view[*api.ACLPolicyListStub]{
	empty:  "No policies found",
	header: "Name|Description",
	row:    func(p *api.ACLPolicyListStub) row { return row{p.Name, p.Description} },
}

func applyPolicy(f *command.Flags) action {
	var policy api.ACLPolicy
	var workload api.JobACL
	f.StringVar(&policy.Description, "description", "", "Some `text` about the policy")
	f.StringVar(&workload.JobID, "job", "", "Grant it to the tasks of the job with this `ID`, in -namespace")
	f.StringVar(&workload.Group, "group", "", "With -job, only to this `group`")
	f.StringVar(&workload.Task, "task", "", "With -group, only to this `task`")
	return func(c *call) (err error) {
		err = cmp.Or(
			needs(f, f.Given("namespace"), "-namespace", "job"),
			needs(f, workload.JobID != "", "-job", "group", "namespace"),
			needs(f, workload.Group != "", "-group", "task"),
		)
		if err != nil {
			return err
		}
		if workload.JobID != "" {
			workload.Namespace = c.Nomad.Config.Namespace
			policy.JobACL = &workload
		}
		policy.Name = c.Arg(0)
		if policy.Rules, err = c.file(c.Arg(1)); err != nil {
			return err
		}
		_, err = c.api.ACLPolicies().Upsert(&policy, nil)
		return c.printSuccess(err, "Successfully wrote %q ACL policy!", policy.Name)
	}
}
