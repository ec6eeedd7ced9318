package node

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
)

func validateDevices(n *api.Node) error {
	count := 0
	for _, group := range n.NodeResources.Devices {
		if group == nil || slices.Contains(group.Instances, nil) || slices.Contains(slices.Collect(maps.Values(group.Attributes)), nil) {
			return wire.BadRequest("a node's device, or an attribute of it, cannot be null")
		}
		count += max(len(group.Instances), 1)
	}
	if count > jobspec.MaxDevices {
		return wire.BadRequest("a node may have at most %d devices", jobspec.MaxDevices)
	}
	return nil
}
