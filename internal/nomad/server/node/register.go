package node

import (
	"cmp"
	"math"
	"net/http"
	"reflect"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/enrol"
	"muster/internal/cluster"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/pool"
	"muster/internal/nomad/server/state"
)

const (
	maxNodes       = 100_000
	maxDescription = 256 << 10 // bytes in one node's registration
	minSecret      = 16
	maxResource    = math.MaxInt32 * 1024 // MHz or MB; sums of these cannot overflow
)

// selfDescription returns the part of n that a node says of itself. The servers set the rest.
func selfDescription(n *api.Node) api.Node {
	return api.Node{
		ID: n.ID, Name: n.Name, Datacenter: n.Datacenter, NodeClass: n.NodeClass, NodePool: cmp.Or(n.NodePool, api.NodePoolDefault),
		HTTPAddr: n.HTTPAddr, TLSEnabled: n.TLSEnabled, Attributes: n.Attributes, Meta: n.Meta, Links: n.Links, Drivers: n.Drivers,
		NodeResources: n.NodeResources, ReservedResources: cmp.Or(n.ReservedResources, new(api.NodeReservedResources)),
		Resources: n.Resources, Reserved: n.Reserved, HostNetworks: n.HostNetworks, HostVolumes: n.HostVolumes, NodeMaxAllocs: n.NodeMaxAllocs,
		CSIControllerPlugins: n.CSIControllerPlugins, CSINodePlugins: n.CSINodePlugins,
	}
}

func validate(n *api.Node) error {
	if id, err := uuid.Parse(n.ID); err != nil || id.String() != n.ID {
		return wire.BadRequest("a node's ID must be a UUID in lower case, not %.64q", n.ID)
	}
	if n.Name == "" || n.Datacenter == "" || n.NodeResources == nil {
		return wire.BadRequest("a node needs a name, a datacenter and resources")
	}
	if n.NodePool == api.NodePoolAll {
		return wire.BadRequest("a node cannot be in the node pool %q alone", n.NodePool)
	}
	has := n.NodeResources
	keeps := n.ReservedResources
	if max(uint64(has.Cpu.CpuShares), uint64(has.Memory.MemoryMB), uint64(has.Disk.DiskMB), keeps.Cpu.CpuShares, keeps.Memory.MemoryMB, keeps.Disk.DiskMB) > maxResource {
		return wire.BadRequest("a node's CPU, memory and disk must be between 0 and %d", int64(maxResource))
	}
	for _, driver := range n.Drivers {
		if driver == nil {
			return wire.BadRequest("a node's driver cannot be null")
		}
	}
	return cmp.Or(validateNetworks(n), validateDevices(n), validateCSIPlugins(n), pool.CheckName(n.NodePool))
}

func (h *Heartbeats) register(r *route.Request) (any, error) {
	var sent api.Node
	if err := r.Decode(&sent); err != nil {
		return nil, err
	}
	sent.ID = r.AgentName()
	n := state.Node{Node: selfDescription(&sent), SecretDigest: digest(r.NodeSecret())}
	if len(r.NodeSecret()) < minSecret {
		return nil, wire.BadRequest("a node's secret must be at least %d bytes long", minSecret)
	}
	if err := cmp.Or(validate(&n.Node), enrol.CheckNodeName(r.State, cluster.PeerCertificate(r.Context()), n.Name)); err != nil {
		return nil, err
	}
	old := state.Nodes.Get(r.State, n.ID)
	if old != nil && old.SecretDigest != n.SecretDigest {
		return nil, errWrongSecret
	}
	if err := h.checkIntroduction(r, &n); err != nil {
		return nil, err
	}
	if waiting, ok := h.waitingNode(r.State, n.ID); ok && waiting.SecretDigest != n.SecretDigest {
		return nil, wire.Errorf(http.StatusConflict, "A node with this ID and another secret waits to be adopted")
	}
	if r.Query.Has(nodeapi.HoldingParameter) && !isOwnNode(r.State, &n) {
		body, _ := r.Bytes() // it has been decoded
		return nil, h.refuseForeignNode(n, len(body))
	}
	if !old.Up() || !reflect.DeepEqual(selfDescription(&old.Node), n.Node) {
		if _, err := register.Run(r.Context(), r, n); err != nil {
			return nil, err
		}
	}
	return h.renew(n.ID), nil
}

func validateNetworks(n *api.Node) error {
	lists := []string{n.ReservedResources.Networks.ReservedHostPorts}
	for _, network := range n.HostNetworks {
		if network == nil {
			return wire.BadRequest("a node's host network cannot be null")
		}
		lists = append(lists, network.ReservedPorts)
	}
	for _, list := range lists {
		if _, err := state.ParsePorts(list); err != nil {
			return wire.BadRequest("reserved ports: %v", err)
		}
	}
	for _, network := range n.NodeResources.Networks {
		if network == nil {
			return wire.BadRequest("a node's network cannot be null")
		}
	}
	if dynamic := (&state.Node{Node: *n}).DynamicPorts(); !dynamic.Valid() {
		return wire.BadRequest("%d to %d is no range of dynamic ports", dynamic.First, dynamic.Last)
	}
	return nil
}

func validateCSIPlugins(n *api.Node) error {
	for _, info := range n.CSIControllerPlugins {
		if info == nil || info.ControllerInfo == nil {
			return wire.BadRequest("a node's controller plugin needs ControllerInfo")
		}
	}
	for _, info := range n.CSINodePlugins {
		if info == nil || info.NodeInfo == nil {
			return wire.BadRequest("a node's node plugin needs NodeInfo")
		}
	}
	return nil
}
