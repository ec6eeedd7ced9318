package taskenv

import (
	"cmp"
	"net"
	"strconv"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// addUpstreams says where the group's sidecars listen for its own connections.
func addUpstreams(vars map[string]string, a *nodeapi.Assignment) {
	for _, s := range a.Job.LookupTaskGroup(a.TaskGroup).Services {
		for _, u := range jobspec.Upstreams(s) {
			for _, port := range a.AllocatedResources.Shared.Ports {
				if port.Label == jobspec.UpstreamPort(u) {
					name := clean(u.DestinationName)
					ip := cmp.Or(u.LocalBindAddress, "127.0.0.1")
					number := strconv.Itoa(port.Value)
					vars["NOMAD_UPSTREAM_IP_"+name] = ip
					vars["NOMAD_UPSTREAM_PORT_"+name] = number
					vars["NOMAD_UPSTREAM_ADDR_"+name] = net.JoinHostPort(ip, number)
				}
			}
		}
	}
}
