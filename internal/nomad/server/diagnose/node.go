package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
	"muster/internal/lib/shell"
	"muster/internal/lib/version"
	"muster/internal/nomad/nodeapi"
	"muster/internal/ops/why"
)

// The causes in a node.
const (
	nodeDown        why.Cause = "node-down"
	nodeDraining    why.Cause = "node-draining"
	nodeIneligible  why.Cause = "node-ineligible"
	nodeWaiting     why.Cause = "node-not-adopted"
	nodeDisk        why.Cause = "disk"
	driverUnhealthy why.Cause = "driver-unhealthy"
	nodeVersion     why.Cause = "version"
	nodeMaintenance why.Cause = "maintenance"
)

// The parts of a node's report.
const (
	partScheduler = "heartbeats, drain and drivers"
	partDisk      = "disk"
	partGossip    = "gossip and node checks"
)

const consulNameAttribute = "unique.consul.name"

// lowDisk is the free space, in bytes, below which a node is about to refuse work.
const lowDisk = 100 << 20

// NodeRoute returns the route about nodes, for either API. It asks each API that the agent has, since a node may be in one or both.
func NodeRoute(agent *why.Agent) route.Route {
	return route.Route{
		Pattern: "GET " + why.Path + "node/{name}", Doc: "Say what is wrong with a node, by its name or the start of its ID", Runs: route.OnAgent,
		Public: "it reads each part through the agent's own routes, with the caller's token",
		Handle: func(r *route.Request) (any, error) {
			if err := cmp.Or(r.Identify(), r.CheckRegion(r.Query.Get("region")), r.RefuseParameters("dc")); err != nil {
				return nil, err
			}
			q := nodeInquiry{agent.Begin(r, "node", r.PathValue("name")), agent}
			return q.Report, q.explain(r.PathValue("name"))
		},
	}
}

type nodeInquiry struct {
	*why.Inquiry
	agent *why.Agent
}

func (q nodeInquiry) explain(name string) error {
	var nodes []*api.NodeListStub
	if q.agent.Serves(wire.Nomad) && q.Get(partScheduler, wire.Nomad, "/v1/nodes", &nodes) == nil {
		q.Saw(partScheduler)
	}
	chosen, err := chooseNode(nodes, name)
	if err != nil {
		return err
	}
	if chosen == nil && nodes != nil {
		chosen = q.nodeOfConsulAgent(name)
	}
	inScheduler := chosen != nil || nodes != nil && q.explainWaiting(name)
	if chosen != nil {
		name = q.explainInScheduler(chosen)
	}
	var inCatalog bool
	var known []string
	if q.agent.Serves(wire.Consul) {
		inCatalog, known = q.explainInCatalog(name)
	}
	switch {
	case inScheduler && inCatalog, len(q.NotChecked) > 0:
	case inScheduler:
		q.Note("It was found in the scheduler alone, so this says nothing of a Consul agent on its machine.")
	case inCatalog:
		q.Note("It was found in Consul alone, so this says nothing of a scheduler's client on its machine.")
	default:
		for _, n := range nodes {
			known = append(known, n.Name)
		}
		q.findUnknown(name, known)
	}
	return nil
}

func (q nodeInquiry) findUnknown(name string, known []string) {
	f := why.Finding{Cause: why.Unknown, Problem: fmt.Sprintf("No node is named %.200q.", name), Fix: "Start its agent, and read that agent's log if it does not join."}
	if known != nil {
		nearest := hcltree.Nearest(name, known[:min(len(known), maxCompared)])
		f.Evidence = []string{fmt.Sprintf("the nearest name is %q", nearest)}
		f.Fix += " If you mean the nearest: muster why node " + shell.Quote(nearest)
	}
	q.Find(f)
}

// chooseNode returns the node with that name or, if there is none, with an ID that starts so. It returns nil if there is neither.
func chooseNode(all []*api.NodeListStub, asked string) (*api.NodeListStub, error) {
	var named, prefixed []*api.NodeListStub
	for _, n := range all {
		if strings.EqualFold(n.Name, asked) {
			named = append(named, n)
		}
		if len(asked) >= 4 && strings.HasPrefix(n.ID, strings.ToLower(asked)) {
			prefixed = append(prefixed, n)
		}
	}
	if named == nil && len(prefixed) > 1 {
		return nil, wire.BadRequest("Several nodes start with %q, such as %s and %s", asked, prefixed[0].ID, prefixed[1].ID)
	}
	return cmp.Or(newestOf(named), newestOf(prefixed)), nil
}

// newestOf returns nil for no nodes. A machine that has lost its state has a second node of the same name.
func newestOf(nodes []*api.NodeListStub) *api.NodeListStub {
	if len(nodes) == 0 {
		return nil
	}
	return slices.MaxFunc(nodes, func(a, b *api.NodeListStub) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
}

// nodeOfConsulAgent returns the scheduler's node whose Consul agent has that name, or nil.
func (q nodeInquiry) nodeOfConsulAgent(name string) *api.NodeListStub {
	var nodes []*api.NodeListStub
	filter := fmt.Sprintf("Attributes[%q] == %q", consulNameAttribute, name)
	q.Peek(wire.Nomad, "/v1/nodes?filter="+url.QueryEscape(filter), &nodes)
	return newestOf(nodes)
}

// explainInScheduler returns the name under which Consul knows the node.
func (q nodeInquiry) explainInScheduler(chosen *api.NodeListStub) string {
	var n api.Node
	if q.Get(partScheduler, wire.Nomad, "/v1/node/"+chosen.ID, &n) == nil {
		q.explainNode(&n)
	}
	return cmp.Or(n.Attributes[consulNameAttribute], chosen.Name)
}

func (q nodeInquiry) explainWaiting(name string) (found bool) {
	var waiting []struct{ ID, Name string }
	_ = q.Get(partScheduler, wire.Nomad, "/v1/muster/nodes/waiting", &waiting) // the report has any failure
	for _, n := range waiting {
		if strings.EqualFold(n.Name, name) {
			found = true
			q.Find(why.Finding{
				Cause: nodeWaiting, Problem: "The node has tasks that these servers do not know, so they have not taken it.",
				Fix: "Restore the snapshot of its cluster or, to stop those tasks and move it here: muster node adopt " + n.ID,
			})
		}
	}
	return found
}

func (q nodeInquiry) findDown(evidence ...string) {
	q.Find(why.Finding{
		Cause: nodeDown, Problem: "The node's agent does not answer.", Evidence: evidence,
		Fix: "Start the agent on that machine, as with `systemctl start muster`. If it runs, read its log, and see that it reaches the servers' cluster port and that gossip's port is open.",
	})
}

func (q nodeInquiry) explainNode(n *api.Node) {
	if n.DrainStrategy != nil {
		q.Find(why.Finding{
			Cause: nodeDraining, Problem: "The node is being drained, and takes no work.", Evidence: describeDrain(n.LastDrain),
			Fix: "Wait for the drain, or end it: muster node drain -disable -yes " + n.ID,
		})
	} else if n.SchedulingEligibility != api.NodeSchedulingEligible {
		q.Find(why.Finding{
			Cause: nodeIneligible, Problem: "The node is ineligible, and takes no work.", Evidence: describeDrain(n.LastDrain), Fix: "muster node eligibility -enable " + n.ID,
		})
	}
	q.explainVersion(n.Attributes[nodeapi.VersionAttribute])
	if n.Status != api.NodeStatusReady {
		q.findDown(fmt.Sprintf("its heartbeats have stopped: the scheduler has had it as %s since %s", n.Status, formatTime(time.Unix(n.StatusUpdatedAt, 0))))
		return
	}
	if fault := n.Attributes[nodeapi.FaultAttribute]; fault != "" {
		q.findDisk(fault)
		return // its drivers report the same
	}
	var absent []string
	for _, name := range slices.Sorted(maps.Keys(n.Drivers)) {
		if d := n.Drivers[name]; !d.Detected {
			absent = append(absent, name)
		} else if !d.Healthy {
			q.Find(why.Finding{
				Cause: driverUnhealthy, Problem: fmt.Sprintf("The driver %q is unhealthy, so the node takes no task for it.", name), Evidence: []string{d.HealthDescription},
				Fix: "Mend that on the node, which then finds the driver again by itself.",
			})
		}
	}
	if len(absent) == len(n.Drivers) {
		q.Find(why.Finding{Cause: driverUnhealthy, Problem: "The node has no driver, so it takes no task.", Evidence: describeDrivers(n), Fix: "Run its agent as root, or install Docker or Podman."})
	} else if absent != nil {
		q.Note("It lacks these drivers: %s.", strings.Join(absent, ", "))
	}
	q.explainDisk(n)
}

func describeDrivers(n *api.Node) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(n.Drivers)) {
		lines = append(lines, name+": "+n.Drivers[name].HealthDescription)
	}
	return lines
}

func describeDrain(last *api.DrainMetadata) []string {
	if last == nil {
		return nil
	}
	line := fmt.Sprintf("its last drain began at %s, and is %s", formatTime(last.StartedAt), last.Status)
	if message := last.Meta["message"]; message != "" {
		line += fmt.Sprintf(": %q", message)
	}
	return []string{line}
}

func (q nodeInquiry) findDisk(evidence string) {
	q.Find(why.Finding{
		Cause: nodeDisk, Problem: "The node's disk is full or nearly so, or cannot be written.", Evidence: []string{evidence},
		Fix: "Free space there; `muster system gc` removes the directories of ended allocations. The node then takes work again by itself.",
	})
}

func (q nodeInquiry) explainDisk(n *api.Node) {
	var stats api.HostStats
	if q.Get(partDisk, wire.Nomad, "/v1/client/stats?node_id="+n.ID, &stats) != nil {
		q.Skip(why.Gap{Part: partDisk, Reason: "the node gave no statistics"})
		return
	}
	q.Saw(partDisk)
	if disk := stats.AllocDirStats; disk != nil && disk.Size > 0 && disk.Available < min(lowDisk, disk.Size/20) {
		q.findDisk(fmt.Sprintf("its alloc_dir has %d MB free of %d MB", disk.Available>>20, disk.Size>>20))
	}
}

func (q nodeInquiry) explainVersion(theirs string) {
	if theirs != "" && theirs != version.Muster {
		q.Find(why.Finding{
			Cause: nodeVersion, Problem: fmt.Sprintf("The node runs Muster %.40s, and the agent that was asked %s.", theirs, version.Muster),
			Fix: "Upgrade the older one, as docs/upgrade.md says. Until then an older node takes no job that uses newer features.",
		})
	}
}

func (q nodeInquiry) explainInCatalog(name string) (found bool, others []string) {
	var checks []consul.HealthCheck
	if q.Get(partGossip, wire.Consul, "/v1/health/node/"+url.PathEscape(name), &checks) != nil {
		return false, nil
	}
	// No header tells the anonymous token of hidden rows.
	if need := acl.NodeRead.On(name); q.Request.Caller.Anonymous && !q.Request.Caller.Authorizer.Allows(need) {
		q.Skip(why.Gap{Part: partGossip, Reason: "the token lacks " + need.String(), Permission: string(need.Permission)})
		return false, nil
	}
	q.Saw(partGossip)
	for _, check := range checks {
		if check.Status != consul.HealthPassing && check.ServiceID == "" {
			q.explainNodeCheck(check)
		}
	}
	// These lists are shortened for most tokens, which hides nothing about a node that may be read.
	var members []consul.AgentMember
	q.Peek(wire.Consul, "/v1/agent/members", &members)
	for _, m := range members {
		others = append(others, m.Name)
		if !strings.EqualFold(m.Name, name) {
			continue
		}
		found = true
		q.explainVersion(m.Tags["muster"])
		if m.Status == int(serf.StatusLeft) {
			q.findDown("it has left gossip, as an agent does when it is stopped")
		}
	}
	var entry *consul.CatalogNode
	if !found && len(checks) == 0 {
		_ = q.Get(partGossip, wire.Consul, "/v1/catalog/node/"+url.PathEscape(name), &entry) // the report has any failure
	}
	return found || len(checks) > 0 || entry != nil, others
}

func (q nodeInquiry) explainNodeCheck(check consul.HealthCheck) {
	switch check.CheckID {
	case "serfHealth":
		q.findDown("gossip has it as failed: " + check.Output)
	case consul.NodeMaint:
		q.Find(why.Finding{
			Cause: nodeMaintenance, Problem: "The node is in maintenance, so none of its services is found.", Evidence: []string{check.Notes}, Fix: "On that node: muster maint -disable",
		})
	default:
		q.Find(why.Finding{
			Cause: checkFailing, Problem: fmt.Sprintf("The node's check %q is %s, which counts for all its services.", check.Name, check.Status),
			Evidence: []string{strings.TrimSpace(check.Output)}, Fix: "Mend what the check tests, or remove it from that agent.",
		})
	}
}
