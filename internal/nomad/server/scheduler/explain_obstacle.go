package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// An obstacleKind is one thing that a group needs. The nodes that lack it share a finding.
type obstacleKind struct {
	cause why.Cause
	need  string // follows "needs"
	port  api.Port
}

// An obstacle is one thing that keeps a group from one node.
type obstacle struct {
	obstacleKind
	reason string // as an evaluation's metrics would give it, if that says more than need
	detail string // only for a caller that may read nodes
}

// obstaclesOn returns all that keeps the allocation being placed from a host, but for the job's own choice of nodes.
// The order is that of whyInfeasible, whyExcluded and whyExhausted, which stop at the first.
func (g *groupExplainer) obstaclesOn(h *host) []obstacle {
	return slices.Concat(g.missingFeatures(h.Node), g.exclusions(h), g.shortages(h))
}

func lack(cause why.Cause, need, reason, detail string) obstacle {
	return obstacle{obstacleKind{cause: cause, need: need}, reason, detail}
}

func (g *groupExplainer) missingFeatures(n *state.Node) (found []obstacle) {
	r := g.pl.requirements
	if r.lacksVault(n) {
		found = append(found, lack(CauseNoVault, "Vault", "", "its agent has no vault block with enabled = true and an address"))
	}
	for _, asked := range r.volumes {
		if asked.PerAlloc {
			continue
		}
		if _, reason := state.OfferedHostVolume(r.snapshot, n, *r.spec.Namespace, asked.Source, asked); reason != "" {
			found = append(found, lack(CauseHostVolume, fmt.Sprintf("the host volume %q", asked.Source), reason, ""))
		}
	}
	if r.devices.missingOn(n) {
		found = append(found, lack(CauseDevice, devicesAsked(r.group), missingDevices, devicesOffered(n)))
	}
	fault := n.Attributes[nodeapi.FaultAttribute]
	if fault != "" {
		found = append(found, lack(CauseFullDisk, "a disk that its agent can write to", fmt.Sprintf("%.200s", fault), ""))
	}
	found = append(found, g.missingDrivers(n, fault)...)
	if r.usesGit && n.Attributes[nodeapi.GitAttribute] == "false" {
		found = append(found, lack(CauseDriver, "git for an artifact", "git is not in the agent's PATH", ""))
	}
	for _, port := range slices.Concat(r.static, r.dynamic) {
		if address(n, port) == "" {
			found = append(found, lack(CauseHostNetwork, fmt.Sprintf("the host network %q", port.HostNetwork), "", hostNetworksOffered(n)))
		}
	}
	for _, feature := range r.features {
		if feature.Level > n.Level() {
			need := fmt.Sprintf("an agent of feature level %d for %s", feature.Level, feature.Name)
			found = append(found, lack(CauseOldAgent, need, "", fmt.Sprintf("it runs version %s, of feature level %d", n.Version(), n.Level())))
		}
	}
	if r.networkMode != jobspec.HostMode && !nodeapi.HasNetworkMode(&n.Node, r.networkMode) {
		reason := fmt.Sprintf("%.400s", nodeapi.NetworkFault(&n.Node, r.networkMode))
		found = append(found, lack(CauseNetworkMode, fmt.Sprintf("the network mode %q", r.networkMode), reason, ""))
	}
	return found
}

// missingDrivers leaves out a driver that is unhealthy only through the node's fault.
func (g *groupExplainer) missingDrivers(n *state.Node, fault string) (found []obstacle) {
	for _, task := range g.pl.group.Tasks {
		driver := cmp.Or(n.Drivers[task.Driver], new(api.DriverInfo))
		detail := "not detected"
		switch {
		case driver.Detected && (driver.Healthy || fault != "" && strings.HasSuffix(driver.HealthDescription, fault)):
			continue
		case driver.Detected:
			detail = "unhealthy"
		}
		if driver.HealthDescription != "" {
			detail += fmt.Sprintf(": %.300s", driver.HealthDescription)
		}
		need := fmt.Sprintf("the driver %q", task.Driver)
		if !g.seesNodes { // the metrics do not say which
			need = "the drivers " + quoteList(driversOf(g.pl.group))
		}
		found = append(found, lack(CauseDriver, need, "", detail))
	}
	return found
}

func driversOf(group *api.TaskGroup) (names []string) {
	for _, task := range group.Tasks {
		if !slices.Contains(names, task.Driver) {
			names = append(names, task.Driver)
		}
	}
	return names
}

// isOutOfOrder reports whether a node has the group's drivers, and was refused for their health, its disk or its version.
func (r *requirements) isOutOfOrder(n rejectedNode) bool {
	for _, task := range r.group.Tasks {
		if driver := n.Drivers[task.Driver]; driver == nil || !driver.Detected {
			return false
		}
	}
	return strings.HasPrefix(n.why, missingDrivers) || strings.HasPrefix(n.why, oldAgent)
}

func (g *groupExplainer) exclusions(h *host) (found []obstacle) {
	pl := g.pl
	for _, limit := range pl.limits {
		switch count := limit.at(h.Node); {
		case count == nil:
			found = append(found, lack(CauseDistinct, "a place under "+limit.name, "", limit.attribute+" is not set"))
		case *count >= limit.limit && limit.attribute == nodeIDAttribute:
			found = append(found, lack(CauseDistinct, "a place under "+limit.name, "", "it has "+why.Count(*count, "allocation")+" of the job already"))
		case *count >= limit.limit:
			value, _ := resolve(limit.attribute, h.Node)
			found = append(found, lack(CauseDistinct, "a place under "+limit.name, "", fmt.Sprintf("%.100q has %s already", value, why.Count(*count, "allocation"))))
		}
	}
	if pl.whyLacksHostVolume(h.Node) == "" {
		if reason := pl.whyHostVolumesUnusable(h); reason != "" {
			found = append(found, lack(CauseHostVolume, "host volumes that it can use now", reason, ""))
		}
	}
	if reason := pl.whyNoCSI(pl.placing, h); reason != "" {
		found = append(found, lack(CauseCSIVolume, "its CSI volumes", reason, ""))
	}
	return found
}

func (g *groupExplainer) shortages(h *host) (found []obstacle) {
	r := g.pl.requirements
	for _, resource := range resources {
		if asked, total, free := resource.measure(r, h); asked > free && (total > 0 || resource.cause != CauseMaxAllocs) {
			found = append(found, lack(resource.cause, "", "", ""))
		}
	}
	if r.devices != nil && !r.devices.missingOn(h.Node) && r.devices.exhaustedOn(h.Node, &h.usage) {
		found = append(found, lack(CauseDevice, devicesAsked(r.group), exhaustedDevices, devicesOffered(h.Node)))
	}
	for _, port := range r.static {
		if !port.IgnoreCollision && !canClaimPort(h, &h.usage, port) {
			need := fmt.Sprintf("the static port %d (%q)", port.Value, jobspec.LabelOfKey(port.Label))
			found = append(found, obstacle{obstacleKind: obstacleKind{CauseStaticPort, need, port}})
		}
	}
	if _, ok := r.assignPorts(g.pl.random, h); !ok {
		span := h.DynamicPorts()
		detail := fmt.Sprintf("too few of the ports %d-%d are free", span.First, span.Last)
		found = append(found, lack(CauseDynamicPorts, why.Count(len(r.dynamic), "dynamic port"), "", detail))
	}
	return found
}

func devicesAsked(group *api.TaskGroup) string {
	var blocks []string
	for _, task := range group.Tasks {
		for _, device := range task.Resources.Devices {
			block := fmt.Sprintf("%d of the device %q", *device.Count, device.Name)
			for _, c := range device.Constraints {
				block += fmt.Sprintf(", with %s %s %s", c.LTarget, c.Operand, c.RTarget)
			}
			blocks = append(blocks, block)
		}
	}
	return strings.Join(blocks, " and ")
}

func devicesOffered(n *state.Node) string {
	var groups []string
	for _, group := range n.NodeResources.Devices {
		healthy := 0
		for _, instance := range group.Instances {
			if instance.Healthy {
				healthy++
			}
		}
		groups = append(groups, fmt.Sprintf("%d of %s/%s/%s (%d healthy)", len(group.Instances), group.Vendor, group.Type, group.Name, healthy))
	}
	return "it has " + cmp.Or(why.List(groups), "no devices")
}

func hostNetworksOffered(n *state.Node) string {
	var names []string
	for name := range n.HostNetworks {
		names = append(names, name)
	}
	slices.Sort(names)
	return "its host networks are " + quoteList(names)
}
