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
				return view[instance]{
					empty:  "No service registrations found",
					header: "Job ID|Address|Tags|Node ID|Alloc ID",
					row: func(s instance) row {
						return row{s.JobID, net.JoinHostPort(s.Address, strconv.Itoa(s.Port)), tags(s.Tags), c.id(s.NodeID), c.id(s.AllocID)}
					},
				}.with(c.verbose, 0, "ID", func(s instance) any { return s.ID }).list(c, of(c.Arg(0), c.api.Services().Get))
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
				return c.printSuccess(err, "Successfully deleted service registration")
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
		view[service]{
			empty:  "No service registrations found",
			header: "Service Name|Tags",
			row: func(s service) row {
				return row{s.ServiceName, tags(slices.Sorted(slices.Values(s.Tags)))}
			},
		}.with(c.everyNamespace(), 1, "Namespace", func(s service) any { return s.namespace }).print(c, services)
	})
}
