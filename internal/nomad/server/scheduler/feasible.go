package scheduler

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	missingDrivers = "missing drivers"
	oldAgent       = "agent must be upgraded"
)

// A requirements is what one group asks of a node, whatever else is placed.
type requirements struct {
	spec  *api.Job
	group *api.TaskGroup
	load  nodeapi.Load

	features        []store.Feature // that the node's agent must know, or it would ignore them
	conditions      []*condition
	static, dynamic []api.Port
	volumes         []*api.VolumeRequest // in order, so that a node's objection is always the same
}

func newRequirements(spec *api.Job, group *api.TaskGroup) *requirements {
	d := &requirements{spec: spec, group: group, load: state.LoadOf(group), features: state.GroupFeatures(spec, group)}
	for _, c := range slices.Concat(spec.Constraints, d.ownConstraints()) {
		if c.Operand != api.ConstraintDistinctHosts && c.Operand != api.ConstraintDistinctProperty {
			d.conditions = append(d.conditions, &condition{left: c.LTarget, operator: c.Operand, right: c.RTarget})
		}
	}
	for _, network := range group.Networks {
		d.static, d.dynamic = append(d.static, network.ReservedPorts...), append(d.dynamic, network.DynamicPorts...)
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		d.volumes = append(d.volumes, group.Volumes[name])
	}
	return d
}

func (d *requirements) ownConstraints() []*api.Constraint {
	constraints := slices.Clip(d.group.Constraints)
	for _, task := range d.group.Tasks {
		constraints = append(constraints, task.Constraints...)
	}
	return constraints
}

// inScope reports whether a node is in the job's pool and one of its datacenters.
func (d *requirements) inScope(n *state.Node) bool {
	return state.PoolCovers(*d.spec.NodePool, n.NodePool) && slices.ContainsFunc(d.spec.Datacenters, func(pattern string) bool {
		if pattern == "*" || pattern == n.Datacenter {
			return true
		}
		matches, _ := path.Match(pattern, n.Datacenter)
		return matches
	})
}

// whyInfeasible says why the group can never run on a node that it reaches, or returns "".
func (d *requirements) whyInfeasible(n *state.Node) string {
	for _, c := range d.conditions {
		if !c.holds(n) {
			return c.String()
		}
	}
	for _, asked := range d.volumes {
		if offered := n.HostVolumes[asked.Source]; offered == nil {
			return fmt.Sprintf("missing host volume %q", asked.Source)
		} else if offered.ReadOnly && !asked.ReadOnly {
			return fmt.Sprintf("host volume %q is read-only", asked.Source)
		}
	}
	if fault := n.Attributes[nodeapi.FaultAttribute]; fault != "" {
		return fmt.Sprintf("%s, since %.200s", missingDrivers, fault)
	}
	for _, task := range d.group.Tasks {
		if driver := n.Drivers[task.Driver]; driver == nil || !driver.Detected || !driver.Healthy {
			return missingDrivers
		}
	}
	for _, ports := range [][]api.Port{d.static, d.dynamic} {
		for _, port := range ports {
			if address(n, port) == "" {
				return fmt.Sprintf("missing host network %q for port %q", port.HostNetwork, port.Label)
			}
		}
	}
	for _, f := range d.features {
		if f.Level > n.Level() {
			return fmt.Sprintf("%s: %s needs feature level %d", oldAgent, f.Name, f.Level)
		}
	}
	return ""
}

// awaitsUpgrade reports whether all that keeps the group from a node is its agent's version.
func (d *requirements) awaitsUpgrade(n *state.Node) bool {
	return d.inScope(n) && strings.HasPrefix(d.whyInfeasible(n), oldAgent)
}

func (d *requirements) feasible(n *state.Node) bool { return d.inScope(n) && d.whyInfeasible(n) == "" }

func address(n *state.Node, port api.Port) string {
	network, _ := resolve(port.HostNetwork, n)
	return nodeapi.Address(&n.Node, network)
}

// whyExhausted names what a host with that usage lacks for the group, or returns "". Dynamic ports are left to assignPorts.
func (d *requirements) whyExhausted(h *host, usage *state.Usage) string {
	if lacking := usage.Load.Plus(d.load).Exceeds(h.capacity); lacking != "" {
		return lacking
	}
	for _, port := range d.static {
		if !port.IgnoreCollision && !isFree(h, usage, port) {
			return fmt.Sprintf("network: reserved port collision %s=%d", port.Label, port.Value)
		}
	}
	return ""
}

func isFree(h *host, usage *state.Usage, port api.Port) bool {
	network, _ := resolve(port.HostNetwork, h.Node)
	return !slices.Contains(usage.Ports, state.Port{IP: nodeapi.Address(&h.Node.Node, network), Number: port.Value}) &&
		!slices.ContainsFunc(h.ReservedPorts(network), func(r state.PortRange) bool { return r.Has(port.Value) })
}

// assignPorts returns the group's ports on a host, and false if too few dynamic ones are free.
func (d *requirements) assignPorts(f *clusterView, h *host) (ports []api.PortMapping, ok bool) {
	give := func(port api.Port) {
		if port.To == -1 { // the same inside as outside
			port.To = port.Value
		}
		ports = append(ports, api.PortMapping{Label: port.Label, Value: port.Value, To: port.To, HostIP: address(h.Node, port)})
	}
	for _, port := range d.static {
		give(port)
	}
	span := h.DynamicPorts()
	size := span.Last - span.First + 1
	for _, port := range d.dynamic {
		start, given := f.random.IntN(size), len(ports)
		for i := 0; i < size && len(ports) == given; i++ {
			port.Value = span.First + (start+i)%size
			if isFree(h, &h.usage, port) && !slices.ContainsFunc(ports, func(p api.PortMapping) bool { return p.Value == port.Value }) {
				give(port)
			}
		}
		if len(ports) == given {
			return nil, false
		}
	}
	return ports, true
}
