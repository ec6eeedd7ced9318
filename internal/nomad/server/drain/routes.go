package drain

import (
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const maxBody = 64 << 10 // a drain's metadata is stored

// Routes returns the routes that drain, evaluate or purge a node, or set its eligibility.
func Routes() []route.Route {
	write := []acl.Need{acl.NomadNodeWrite.Need()}
	byID := func(command store.Command[string, updateResult]) func(*route.Request) (any, error) {
		return func(r *route.Request) (any, error) { return command.Run(r.Context(), r, r.PathValue("id")) }
	}
	return []route.Route{{
		Pattern: "PUT /v1/node/{id}/drain", Doc: "Start, change or cancel a node's drain", Needs: write, MaxBody: maxBody,
		Handle: func(r *route.Request) (any, error) {
			c := drainChange{AccessorID: r.Caller.Accessor}
			if err := r.Decode(&c.Asked); err != nil {
				return nil, err
			}
			if err := setNodeID(r, &c.Asked.NodeID); err != nil {
				return nil, err
			}
			return setDrain.Run(r.Context(), r, c)
		},
	}, {
		Pattern: "PUT /v1/node/{id}/eligibility", Doc: "Open a node to new allocations, or close it", Needs: write,
		Handle: func(r *route.Request) (any, error) {
			var c api.NodeUpdateEligibilityRequest
			if err := r.Decode(&c); err != nil {
				return nil, err
			}
			if c.Eligibility != api.NodeSchedulingEligible && c.Eligibility != api.NodeSchedulingIneligible {
				return nil, wire.BadRequest("invalid scheduling eligibility %.32q: use eligible or ineligible", c.Eligibility)
			}
			if err := setNodeID(r, &c.NodeID); err != nil {
				return nil, err
			}
			return setEligibility.Run(r.Context(), r, c)
		},
	}, {
		Pattern: "PUT /v1/node/{id}/evaluate", Doc: "Have the scheduler look again at the jobs on a node", Needs: write, Handle: byID(evaluate),
	}, {
		Pattern: "PUT /v1/node/{id}/purge", Doc: "Forget a node and its secret; its allocations are lost", Needs: write, Handle: byID(purge),
	}, drainSelfRoute, progressRoute, undoRoute}
}

// setNodeID sets a body's NodeID to the path's, and refuses one that names another node.
func setNodeID(r *route.Request, id *string) error {
	if *id != "" && !strings.EqualFold(*id, r.PathValue("id")) {
		return wire.BadRequest("Node ID does not match request path")
	}
	*id = r.PathValue("id")
	return nil
}
