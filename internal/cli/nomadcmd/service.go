package nomadcmd

import (
	"net"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var serviceCommand = &command.Command{
	Name:    "service",
	Summary: `Look up the services of jobs with provider = "nomad"`,
	Sub: []*command.Command{
		{
			Name:     "list",
			Summary:  "List services",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats, listServices),
		},
		{
			Name:     "info",
			Args:     "SERVICE",
			Summary:  "List a service's instances",
			Examples: []string{"shop"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(verbose|formats|paged, func(c *call) error {
				type instance = *api.ServiceRegistration
				return view[instance]{"No service registrations found", "Job ID|Address|Tags|Node ID|Alloc ID", func(s instance) row {
					return row{s.JobID, net.JoinHostPort(s.Address, strconv.Itoa(s.Port)), tags(s.Tags), c.id(s.NodeID), c.id(s.AllocID)}
				}}.with(c.verbose, 0, "ID", func(s instance) any { return s.ID }).list(c, of(c.Arg(0), c.api.Services().Get))
			}),
		},
		{
			Name:     "delete",
			Args:     "SERVICE ID",
			Summary:  "Remove an instance that its node left behind",
			Examples: []string{"shop _nomad-task-8ba8"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.Services().Delete(c.Arg(0), c.Arg(1), nil)
				return c.done(err, "Successfully deleted service registration")
			}),
		},
	},
}

func tags(list []string) string {
	if len(list) == 0 {
		return "[]"
	}
	return "[" + cell(list) + "]"
}

func listServices(c *call) error {
	namespaces, _, err := c.api.Services().List(nil)
	return show(c, namespaces, err, func(c *call, namespaces []*api.ServiceRegistrationListStub) {
		type service struct {
			namespace string
			*api.ServiceRegistrationStub
		}
		var services []service
		for _, n := range namespaces {
			services = append(services, each(n.Services, func(s *api.ServiceRegistrationStub) service { return service{n.Namespace, s} })...)
		}
		view[service]{"No service registrations found", "Service Name|Tags", func(s service) row {
			return row{s.ServiceName, tags(slices.Sorted(slices.Values(s.Tags)))}
		}}.with(c.everyNamespace(), 1, "Namespace", func(s service) any { return s.namespace }).print(c, services)
	})
}

var scalingCommand = &command.Command{
	Name:    "scaling",
	Summary: "Look at what autoscalers are told",
	Sub: []*command.Command{
		{
			Name:    "policy",
			Summary: "Look at the scaling blocks of jobs",
			Sub: []*command.Command{
				{
					Name:     "list",
					Summary:  "List scaling policies",
					Examples: []string{"-job shop"},
					Reach:    command.Scheduler,
					Setup: withFlags(verbose|formats, func(f *command.Flags) action {
						job, kind := f.String("job", "", "List only those of the job with this `ID`"), f.String("type", "", "List only those of this `type`")
						return func(c *call) error {
							c.page.Params = map[string]string{"job": *job, "type": *kind}
							return scalingView(c).list(c, c.api.Scaling().ListPolicies)
						}
					}),
				},
				{
					Name:     "info",
					Args:     "POLICY",
					Summary:  "Describe a scaling policy",
					Examples: []string{"31a5"},
					Reach:    command.Scheduler,
					Setup: sharedOnly(verbose|formats, func(c *call) error {
						idOf := func(p *api.ScalingPolicyListStub) string { return p.ID }
						id, err := search[*api.ScalingPolicyListStub]{noun: "scaling policy", view: scalingView(c.wide()), id: idOf, fetch: c.api.Scaling().ListPolicies}.uuid(c, c.Arg(0))
						if err != nil {
							return err
						}
						p, _, err := c.api.Scaling().GetPolicy(id, nil)
						if err != nil || c.formatted() {
							return show(c, p, err, nil)
						}
						c.fields("ID", c.id(p.ID), "Enabled", value(p.Enabled), "Target", target(p.Target), "Min", value(p.Min), "Max", value(p.Max))
						c.heading("Policy:")
						return c.JSON(p.Policy)
					}),
				},
			},
		},
	},
}

func scalingView(c *call) view[*api.ScalingPolicyListStub] {
	return view[*api.ScalingPolicyListStub]{"No policies found", "ID|Enabled|Type|Target", func(p *api.ScalingPolicyListStub) row {
		return row{c.id(p.ID), p.Enabled, p.Type, target(p.Target)}
	}}
}

func target(t map[string]string) []string {
	return []string{"Namespace:" + t["Namespace"], "Job:" + t["Job"], "Group:" + t["Group"]}
}
