package scheduler

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/lib/shell"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// placementPart is the name of this package's part of a report.
const placementPart = "placement"

// maxExplainedGroups bounds the groups of one job that are explained, since each takes a look at every node.
const maxExplainedGroups = 16

// The causes that keep an allocation from every node. docs/reference/why.md lists them.
const (
	CauseNoNodes         why.Cause = "no-nodes"
	CauseNodesDown       why.Cause = "nodes-down"
	CauseNodesDraining   why.Cause = "nodes-draining"
	CauseNodesIneligible why.Cause = "nodes-ineligible"
	CauseDatacenter      why.Cause = "datacenter"
	CauseNodePool        why.Cause = "node-pool"
	CauseConstraint      why.Cause = "constraint"
	CauseDriver          why.Cause = "driver"
	CauseMemory          why.Cause = "memory"
	CauseCPU             why.Cause = "cpu"
	CauseCores           why.Cause = "cores"
	CauseDisk            why.Cause = "disk"
	CauseMaxAllocs       why.Cause = "max-allocations"
	CauseStaticPort      why.Cause = "static-port"
	CauseDynamicPorts    why.Cause = "dynamic-ports"
	CauseHostNetwork     why.Cause = "host-network"
	CauseNetworkMode     why.Cause = "network-mode"
	CauseHostVolume      why.Cause = "host-volume"
	CauseCSIVolume       why.Cause = "csi-volume"
	CauseDevice          why.Cause = "device"
	CauseNoVault         why.Cause = "no-vault"
	CauseDistinct        why.Cause = "distinct"
	CauseOldAgent        why.Cause = "old-agent"
	CauseFullDisk        why.Cause = "full-disk"
	CausePaused          why.Cause = "scheduler-paused"
)

// ExplainPermissions are all that Explain passes to sees.
var ExplainPermissions = []acl.Permission{acl.NomadNodeRead, acl.NomadOperatorRead, acl.ReadJob}

// An explainer turns a plan's failures into findings. A nil explainer does nothing.
type explainer struct {
	report *why.Report
	sees   func(part string, needs ...acl.Need) bool
	nodes  []*state.Node // in whatever status
	groups int           // explained so far
}

// Explain adds to report why allocations of the job's current version have no node, judged by the state as it is now.
// sees reports whether the caller has needs, and otherwise records that part was not checked.
func Explain(s *store.Snapshot, job *state.Job, report *why.Report, sees func(part string, needs ...acl.Need) bool) {
	report.Saw(placementPart)
	if job.Stopped || job.IsParent() || hasFinished(s, job) {
		return
	}
	noteFailedVersion(s, job, report)
	spec := *job.Current(s).Spec
	spec.AllAtOnce = new(false) // so that maxPlacements bounds the work
	view := newClusterView(s, schedulableNodes(s), time.Now(), [32]byte{})
	view.explainer = &explainer{report: report, sees: sees, nodes: slices.Collect(state.Nodes.Scan(s, ""))}
	p := decide(view, job.JobRef, &spec, api.Evaluation{TriggeredBy: state.TriggerQueuedAllocs}, false)
	if job.OpenEvals == 0 || len(p.Places) == 0 {
		return
	}
	if sees(placementPart, acl.NomadOperatorRead.Need()) && view.settings.PauseEvalBroker {
		report.Find(why.Finding{
			Cause: CausePaused, Problem: "The scheduler is paused, and places nothing.",
			Evidence: []string{"There is room for " + why.Count(len(p.Places), "waiting allocation") + "."},
			Fix:      "muster nomad operator scheduler set-config -pause-eval-broker=false",
		})
		return
	}
	report.Note("There is room for %s that the scheduler has yet to place.", why.Count(len(p.Places), "allocation"))
}

// noteFailedVersion gives the reason of the previous version, if that was still blocked when its deployment failed. A revert would otherwise hide it.
func noteFailedVersion(s *store.Snapshot, job *state.Job, report *why.Report) {
	for d := range state.DeploymentsByJob.Find(s, job.Key()) {
		if d.Status != api.DeploymentStatusFailed || d.JobCreateIndex != job.CreateIndex || d.JobVersion+1 != *job.Current(s).Spec.Version {
			continue
		}
		last := new(api.Evaluation)
		for e := range state.EvalsByJob.Find(s, job.Key()) {
			if e.JobModifyIndex == d.JobSpecModifyIndex && e.CreateIndex > last.CreateIndex {
				last = e
			}
		}
		if last.Status == api.EvalStatusCancelled && len(last.FailedTGAllocs) > 0 {
			report.Note("The deployment of version %d failed while allocations had no node. See: muster eval status -namespace %s %s", d.JobVersion, shell.Quote(job.Namespace), last.ID)
		}
	}
}

// hasFinished reports whether a batch or sysbatch job has had its turn. Its allocations may have been collected since.
func hasFinished(s *store.Snapshot, job *state.Job) bool {
	switch job.Type {
	case api.JobTypeBatch:
		return job.OpenEvals == 0
	case api.JobTypeSysbatch:
		return job.Status == state.JobDead && state.AllocsByJob.First(s, job.Key()) != nil
	}
	return false
}

// A groupExplainer explains one group.
type groupExplainer struct {
	*explainer
	pl      *placer
	subject string // such as `Group "web"`
	// seesNodes is whether the caller may read nodes. If not, it is told what an evaluation's
	// metrics would tell it: how many schedulable nodes fail, each by the first test that it fails.
	seesNodes bool
	// narrowed says how many nodes the job's own choices leave out.
	narrowed []string
}

// begin returns the explainer of a group, or nil if enough groups have been explained.
func (e *explainer) begin(pl *placer) *groupExplainer {
	e.groups++
	if e.groups > maxExplainedGroups {
		e.report.Skip(why.Gap{Part: placementPart, Reason: fmt.Sprintf("only the first %d groups that find no node are explained", maxExplainedGroups)})
		return nil
	}
	seesNodes := e.sees(placementPart, acl.NomadNodeRead.Need())
	return &groupExplainer{explainer: e, pl: pl, subject: fmt.Sprintf("Group %q", *pl.group.Name), seesNodes: seesNodes}
}

// explainGroup says why no node takes the allocation that pl has just failed to place.
func (e *explainer) explainGroup(pl *placer) {
	if e == nil {
		return
	}
	if g := e.begin(pl); g != nil {
		g.explainNodes(g.suitableNodes())
	}
}

// explainSystemGroup says why nodes that suit a system job's group do not run it.
func (e *explainer) explainSystemGroup(sg *systemGroup, refused []*candidate) {
	if e == nil {
		return
	}
	if sg.suitsNoNode() {
		sg.placing = sg.newAlloc(sg.planner.spec, *sg.group.Name, 0, nil)
		e.explainGroup(sg.placer)
		return
	}
	var nodes []*state.Node
	for _, c := range refused {
		nodes = append(nodes, c.Node)
	}
	// A node that lacks a driver or a volume is not meant for the job. One that is out of order is.
	for _, n := range sg.filtered {
		latest := sg.latest[n.ID]
		upToDate := latest.Active() && sg.current(latest)
		if !upToDate && !sg.done(latest) && sg.isOutOfOrder(n) {
			nodes = append(nodes, n.Node)
		}
	}
	if len(nodes) == 0 || len(refused) == 0 && !e.sees(placementPart, acl.NomadNodeRead.Need()) {
		return
	}
	if g := e.begin(sg.placer); g != nil {
		if !g.seesNodes {
			nodes = nodes[:len(refused)]
		}
		g.explainNodes(nodes)
	}
}

// explainNodes reports all that keeps the group from some nodes that its datacenters, pool and constraints allow.
func (g *groupExplainer) explainNodes(nodes []*state.Node) {
	anyOpen := slices.ContainsFunc(nodes, (*state.Node).Schedulable)
	found := obstacleTally{}
	var closed []*state.Node
	for _, n := range nodes {
		obstacles := g.obstaclesOn(g.pl.hostOf(n))
		if !g.seesNodes {
			obstacles = obstacles[:min(len(obstacles), 1)]
		}
		if !n.Schedulable() && (len(obstacles) == 0 || !anyOpen) {
			closed = append(closed, n)
		}
		if n.Schedulable() || !anyOpen {
			found.add(g.pl.hostOf(n), obstacles)
		}
	}
	g.explainClosed(closed)
	for _, kind := range found.kinds {
		g.report.Find(g.describe(kind, found, nodes))
	}
}

// explainClosed reports the nodes that take no new allocations.
func (g *groupExplainer) explainClosed(nodes []*state.Node) {
	var down, draining, ineligible []*state.Node
	for _, n := range nodes {
		switch {
		case !n.Up():
			down = append(down, n)
		case n.Drain:
			draining = append(draining, n)
		default:
			ineligible = append(ineligible, n)
		}
	}
	find := func(cause why.Cause, nodes []*state.Node, status, fix string) {
		if len(nodes) == 0 {
			return
		}
		finding := why.Finding{Cause: cause, Fix: fix + " " + nodes[0].ID}
		finding.Problem = fmt.Sprintf("%s cannot use %s that it suits.", g.subject, why.Count(len(nodes), status+" node"))
		finding.Evidence = []string{"Nodes: " + nodeNames(nodes)}
		g.report.Find(finding)
	}
	find(CauseNodesDown, down, "down", "Start the node's agent, or see: muster why node")
	find(CauseNodesDraining, draining, "draining", "muster node drain -disable")
	find(CauseNodesIneligible, ineligible, "ineligible", "muster node eligibility -enable")
}

func nodeNames(nodes []*state.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	slices.Sort(names)
	return why.List(names)
}
