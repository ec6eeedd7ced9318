package scheduler

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	missingDrivers = "missing drivers"
	missingNetwork = "missing network"
	missingVault   = "missing Vault: the client's configuration needs a vault block with enabled = true and an address"
	oldAgent       = "agent must be upgraded"
)

// requirements are what one group asks of a node, whatever else is placed.
type requirements struct {
	spec  *api.Job
	group *api.TaskGroup
	load  nodeapi.Load // without the MHz of its cores; see loadOn
	cores int

	devices *deviceNeeds

	features        []store.Feature // that the node's agent must know, or it would ignore them
	conditions      []*condition
	networkMode     string
	usesGit         bool
	static, dynamic []api.Port           // each labelled with its key
	volumes         []*api.VolumeRequest // of type host; in order, so that whyInfeasible always gives the same reason
	snapshot        *store.Snapshot      // in which the nodes' dynamic host volumes are found
}

func newRequirements(spec *api.Job, group *api.TaskGroup) *requirements {
	r := &requirements{spec: spec, group: group, load: state.LoadOf(group), cores: state.CoresOf(group), features: state.GroupFeatures(spec, group)}
	for _, c := range slices.Concat(spec.Constraints, r.ownConstraints()) {
		if c.Operand != api.ConstraintDistinctHosts && c.Operand != api.ConstraintDistinctProperty {
			r.conditions = append(r.conditions, &condition{left: c.LTarget, operator: c.Operand, right: c.RTarget})
		}
	}
	r.devices = newDeviceNeeds(group)
	r.networkMode = jobspec.Network(group).Mode
	r.usesGit = jobspec.UsesGit(group)
	for _, port := range jobspec.Ports(group) {
		port.Label = port.Key()
		if port.Value != 0 {
			r.static = append(r.static, port.Port)
		} else {
			r.dynamic = append(r.dynamic, port.Port)
		}
	}
	r.volumes = jobspec.HostVolumes(group)
	return r
}

func (r *requirements) ownConstraints() []*api.Constraint {
	constraints := slices.Clip(r.group.Constraints)
	for _, task := range r.group.Tasks {
		constraints = append(constraints, task.Constraints...)
	}
	return constraints
}

// inScope reports whether a node is in the job's pool and one of its datacenters.
func (r *requirements) inScope(n *state.Node) bool {
	return state.PoolCovers(*r.spec.NodePool, n.NodePool) && r.inDatacenters(n)
}

func (r *requirements) inDatacenters(n *state.Node) bool {
	return slices.ContainsFunc(r.spec.Datacenters, func(pattern string) bool {
		if pattern == "*" || pattern == n.Datacenter {
			return true
		}
		matches, _ := path.Match(pattern, n.Datacenter)
		return matches
	})
}

// whyInfeasible says why the group can never run on a node that is in scope, or returns "".
func (r *requirements) whyInfeasible(n *state.Node) string {
	if r.lacksVault(n) {
		return missingVault
	}
	for _, c := range r.conditions {
		if !c.holds(n) {
			return c.String()
		}
	}
	if why := r.whyLacksHostVolume(n); why != "" {
		return why
	}
	if r.devices.missingOn(n) {
		return missingDevices
	}
	if fault := n.Attributes[nodeapi.FaultAttribute]; fault != "" {
		return fmt.Sprintf("%s, since %.200s", missingDrivers, fault)
	}
	for _, task := range r.group.Tasks {
		if driver := n.Drivers[task.Driver]; driver == nil || !driver.Detected || !driver.Healthy {
			return missingDrivers
		}
	}
	if r.usesGit && n.Attributes[nodeapi.GitAttribute] == "false" {
		return missingDrivers + ", since an artifact needs git in the agent's PATH"
	}
	for _, ports := range [][]api.Port{r.static, r.dynamic} {
		for _, port := range ports {
			if address(n, port) == "" {
				return fmt.Sprintf("missing host network %q for port %q", port.HostNetwork, jobspec.LabelOfKey(port.Label))
			}
		}
	}
	for _, view := range r.features {
		if view.Level > n.Level() {
			return fmt.Sprintf("%s: %s needs feature level %d", oldAgent, view.Name, view.Level)
		}
	}
	if r.networkMode != jobspec.HostMode && !nodeapi.HasNetworkMode(&n.Node, r.networkMode) {
		return fmt.Sprintf("%s %q: %.400s", missingNetwork, r.networkMode, nodeapi.NetworkFault(&n.Node, r.networkMode))
	}
	return ""
}

// lacksVault is false for an older node, which must first be upgraded.
func (r *requirements) lacksVault(n *state.Node) bool {
	return n.Attributes[jobspec.VaultAttribute] == "" && jobspec.UsesVault(r.group) && n.Level() >= store.Level2
}

// awaitsUpgrade reports whether all that keeps the group from a node is its agent's version.
func (r *requirements) awaitsUpgrade(n *state.Node) bool {
	return r.inScope(n) && strings.HasPrefix(r.whyInfeasible(n), oldAgent)
}

func (r *requirements) feasible(n *state.Node) bool { return r.inScope(n) && r.whyInfeasible(n) == "" }

// whyExhausted names what a host with that usage lacks for the group, or returns "". Dynamic ports are left to assignPorts.
func (r *requirements) whyExhausted(h *host, usage *state.Usage) string {
	if r.cores > 0 && len(h.FreeCores(usage, r.cores)) < r.cores {
		return "cores"
	}
	if lacking := usage.Load.Plus(r.loadOn(h)).Exceeds(h.capacity); lacking != "" {
		return lacking
	}
	if r.devices != nil && r.devices.exhaustedOn(h.Node, usage) {
		return exhaustedDevices
	}
	return r.claimConflict(h, usage)
}

// loadOn returns what the group needs on a host.
func (r *requirements) loadOn(h *host) nodeapi.Load {
	load := r.load
	if r.cores > 0 {
		load.CPU += int64(r.cores) * nodeapi.CoreMHz(h.NodeResources.Cpu)
	}
	return load
}
