package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// maxDetails bounds the lines of one finding that are about single nodes.
const maxDetails = 8

// An obstacleTally sorts nodes by the obstacles on them. The zero value is empty.
type obstacleTally struct {
	kinds []obstacleKind // in the order in which they were met
	hosts map[obstacleKind][]obstructedHost
}

type obstructedHost struct {
	*host
	obstacle
}

func (t *obstacleTally) add(h *host, obstacles []obstacle) {
	if t.hosts == nil {
		t.hosts = map[obstacleKind][]obstructedHost{}
	}
	for _, o := range obstacles {
		known := t.hosts[o.obstacleKind]
		if len(known) == 0 {
			t.kinds = append(t.kinds, o.obstacleKind)
		}
		if len(known) == 0 || known[len(known)-1].host != h { // two tasks may lack one driver
			t.hosts[o.obstacleKind] = append(known, obstructedHost{h, o})
		}
	}
}

var fixes = map[why.Cause]string{
	CauseNoVault:      "Give a client's configuration vault { enabled = true, address = \"...\" }, and restart its agent.",
	CauseHostVolume:   "Correct the volume block, free the volume, or give a node one: a host_volume block in its client block, or muster volume create.",
	CauseCSIVolume:    "Register the volume, run its plugin on the node, or stop what holds it. See: muster volume status -type=csi",
	CauseDevice:       "Change the device block, stop what holds the devices, or add a node that has them.",
	CauseFullDisk:     "Free space on the node's disk; muster system gc removes the directories of ended allocations.",
	CauseDriver:       "Install, start or enable it on a node, or change the task.",
	CauseHostNetwork:  "Correct the port's host_network, or add a host_network block of that name to a client's configuration.",
	CauseOldAgent:     "Upgrade the node's agent.",
	CauseNetworkMode:  "Give the node what its reason names, or change the network's mode.",
	CauseDistinct:     "Lower the group's count, relax the constraint, or add a node.",
	CauseStaticPort:   "Choose another port, remove `static` to get a dynamic one, stop what holds it, or add a node.",
	CauseDynamicPorts: "Widen min_dynamic_port and max_dynamic_port in a client's configuration, or add a node.",
}

// describe makes the finding for one kind of obstacle. nodes are all that were examined.
func (g *groupExplainer) describe(kind obstacleKind, tally obstacleTally, nodes []*state.Node) why.Finding {
	hosts := tally.hosts[kind]
	finding := why.Finding{Cause: kind.cause, Fix: fixes[kind.cause]}
	finding.Problem = fmt.Sprintf("%s needs %s, which it cannot have on %s.", g.subject, kind.need, why.Count(len(hosts), "node"))
	switch i := slices.IndexFunc(resources, func(r resource) bool { return r.cause == kind.cause }); {
	case i >= 0:
		finding = g.describeShortage(resources[i], hosts, nodes)
	case kind.cause == CauseStaticPort:
		for _, h := range hosts[:min(len(hosts), maxDetails)] {
			finding.Evidence = append(finding.Evidence, g.portHolder(h.host, kind.port)...)
		}
	default:
		finding.Evidence = g.reasons(hosts)
	}
	finding.Evidence = append(finding.Evidence, g.narrowed...)
	return finding
}

// reasons gives each distinct reason once, with the nodes that it applies to.
func (g *groupExplainer) reasons(hosts []obstructedHost) (lines []string) {
	var texts []string
	nodes := map[string][]*state.Node{}
	for _, h := range hosts {
		text := h.reason
		if g.seesNodes && h.detail != "" {
			text = strings.TrimPrefix(text+"; "+h.detail, "; ")
		}
		if text != "" && nodes[text] == nil {
			texts = append(texts, text)
		}
		nodes[text] = append(nodes[text], h.Node)
	}
	for _, text := range texts[:min(len(texts), maxDetails)] {
		where := why.Count(len(nodes[text]), "node")
		if g.seesNodes {
			where = nodeNames(nodes[text])
		}
		lines = append(lines, fmt.Sprintf("On %s: %s.", where, strings.TrimSuffix(text, ".")))
	}
	return lines
}

// portHolder says what has a port on a host, in as many lines as the caller may read.
func (g *groupExplainer) portHolder(h *host, port api.Port) []string {
	claim, reserved := portClaim(h.Node, port)
	holder := g.holderOf(h, claim)
	switch {
	case !reserved && holder != nil && g.sees(placementPart, acl.ReadJob.OnStored(holder.Job.Namespace)):
		return []string{fmt.Sprintf("On %s: allocation %.8s of job %q in namespace %q holds it.", holder.NodeName, holder.ID, holder.Job.ID, holder.Job.Namespace)}
	case !g.seesNodes:
		return nil
	case reserved:
		return []string{fmt.Sprintf("On %s: it is among the reserved_ports of the client's configuration.", h.Name)}
	case holder != nil:
		return []string{fmt.Sprintf("On %s: an allocation in another namespace holds it.", h.Name)}
	}
	return []string{fmt.Sprintf("On %s: an allocation that is placed before this one would hold it.", h.Name)}
}

// holderOf returns the stored allocation that holds a claim on a host, or nil.
func (g *groupExplainer) holderOf(h *host, claim state.Claim) *state.Alloc {
	for a := range g.pl.meantToRun(state.AllocsByNode.Find(g.pl.state, h.ID), nil) {
		for _, held := range a.Claims() {
			if held == claim {
				return a
			}
		}
	}
	return nil
}

// A resource is an amount that a group asks of a node.
type resource struct {
	cause   why.Cause
	unit    string // follows a number
	setting string // of the job file
	measure func(*requirements, *host) (asked, total, free int64)
}

// resources are in the order in which whyExhausted tests them.
var resources = []resource{
	{CauseCores, "cores", "resources.cores", func(r *requirements, h *host) (asked, total, free int64) {
		if r.cores == 0 {
			return 0, 0, 0
		}
		return int64(r.cores), int64(len(h.FreeCores(new(state.Usage), math.MaxInt))), int64(len(h.FreeCores(&h.usage, math.MaxInt)))
	}},
	{CauseMaxAllocs, "of node_max_allocs", "the group's count", func(_ *requirements, h *host) (asked, total, free int64) {
		return 1, h.capacity.Allocs, h.capacity.Allocs - h.usage.Load.Allocs
	}},
	{CauseCPU, "MHz of cpu", "resources.cpu", func(r *requirements, h *host) (asked, total, free int64) {
		return r.loadOn(h).CPU, h.capacity.CPU, h.capacity.CPU - h.usage.Load.CPU
	}},
	{CauseMemory, "MB of memory", "resources.memory", func(r *requirements, h *host) (asked, total, free int64) {
		return r.load.MemoryMB, h.capacity.MemoryMB, h.capacity.MemoryMB - h.usage.Load.MemoryMB
	}},
	{CauseDisk, "MB of disk", "ephemeral_disk.size", func(r *requirements, h *host) (asked, total, free int64) {
		return r.load.DiskMB, h.capacity.DiskMB, h.capacity.DiskMB - h.usage.Load.DiskMB
	}},
}

// describeShortage sets what the group asks against the most that the hosts have.
func (g *groupExplainer) describeShortage(res resource, hosts []obstructedHost, nodes []*state.Node) why.Finding {
	r := g.pl.requirements
	totalOf := func(h obstructedHost) int64 { _, total, _ := res.measure(r, h.host); return total }
	freeOf := func(h obstructedHost) int64 { _, _, free := res.measure(r, h.host); return max(free, 0) }
	largest := slices.MaxFunc(hosts, func(a, b obstructedHost) int { return cmp.Compare(totalOf(a), totalOf(b)) })
	emptiest := slices.MaxFunc(hosts, func(a, b obstructedHost) int { return cmp.Compare(freeOf(a), freeOf(b)) })
	asked, _, _ := res.measure(r, emptiest.host)
	amount := fmt.Sprintf("%d %s", asked, res.unit)
	if !g.seesNodes && res.cause == CauseCPU && r.cores > 0 { // the MHz of a core are the node's
		amount = "the cpu of " + why.Count(r.cores, "core")
	}
	finding := why.Finding{
		Cause:   res.cause,
		Problem: fmt.Sprintf("%s needs %s, which is not free on %s.", g.subject, amount, why.Count(len(hosts), "node")),
		Fix:     fmt.Sprintf("Lower %s, stop other allocations, or add a node.", res.setting),
	}
	if len(r.group.Tasks) > 1 && (res.cause == CauseMemory || res.cause == CauseCPU || res.cause == CauseCores) {
		finding.Evidence = []string{fmt.Sprintf("That is the sum for those of its %d tasks that run at the same time.", len(r.group.Tasks))}
	}
	if !g.seesNodes {
		return finding
	}
	finding.Evidence = append(finding.Evidence,
		fmt.Sprintf("The most that one of them has in all is %d %s, on %s.", totalOf(largest), res.unit, largest.Name),
		fmt.Sprintf("The most that one of them has free is %d %s, on %s.", freeOf(emptiest), res.unit, emptiest.Name))
	fitsIdleNode := slices.ContainsFunc(nodes, func(n *state.Node) bool {
		asked, total, _ := res.measure(r, g.pl.hostOf(n))
		return asked <= total
	})
	if !fitsIdleNode {
		finding.Problem = fmt.Sprintf("%s needs %s, and can never fit on %s: none has so much in all.", g.subject, amount, why.Count(len(hosts), "node"))
		finding.Fix = fmt.Sprintf("Lower %s to %d or less in all, or add a larger node.", res.setting, totalOf(largest))
	}
	return finding
}
