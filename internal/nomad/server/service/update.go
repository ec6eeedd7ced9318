package service

import (
	"strings"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
)

var updateRoute = route.Route{
	Pattern: "PUT " + nodeapi.ServicesPath, Doc: "Replace the service registrations of allocations on this node", For: route.Nodes, MaxBody: maxUpdateBytes,
	Handle: func(r *route.Request) (any, error) {
		batch := servicesUpdate{NodeID: r.AgentName()}
		if err := r.Decode(&batch.Offers); err != nil {
			return nil, err
		}
		if len(batch.Offers) > nodeapi.MaxAllocServices {
			return nil, wire.BadRequest("%d allocations are too many: the limit is %d", len(batch.Offers), nodeapi.MaxAllocServices)
		}
		for _, services := range batch.Offers {
			if err := validate(services); err != nil {
				return nil, err
			}
		}
		_, err := applyUpdate.Run(r.Context(), r, batch)
		return nil, err
	},
}

func validate(o nodeapi.AllocServices) error {
	if len(o.Instances) > maxPerAlloc {
		return wire.BadRequest("an allocation may have at most %d services", maxPerAlloc)
	}
	for _, i := range o.Instances {
		if !strings.HasPrefix(i.ID, nodeapi.ServiceIDPrefix(o.AllocID)) || i.Port < 0 || i.Port > 65535 {
			return wire.BadRequest("a registration needs an ID that names its allocation, and a port from 0 to 65535")
		}
		if err := nodeapi.CheckServiceName(i.Name); err != nil {
			return err
		}
	}
	return nil
}
