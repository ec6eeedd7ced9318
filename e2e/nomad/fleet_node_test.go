package nomad_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/store"
)

// These are the real client's.
const (
	reportGap    = 25 * time.Millisecond
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
)

// A tally counts the reports that the server has acknowledged, over all nodes.
type tally struct{ running, healthy, fetches, fetched, reports atomic.Int64 }

// A simulatedNode speaks the node protocol over connections of its own, and runs no task.
// An allocation is running as soon as it is assigned, and healthy after its min_healthy_time.
type simulatedNode struct {
	*servertest.Node
	session *nodeapi.Session
	tally   *tally
	wake    chan struct{}

	// Only watch uses these.
	floor   uint64 // of the latest assignments
	resume  nodeapi.Assignments
	started map[string]bool // by ID

	mu    sync.Mutex
	dirty map[string]simulatedAlloc // to be reported, by ID
}

// A simulatedAlloc is what a node has to report of one allocation.
type simulatedAlloc struct {
	id, deploymentID, task string
	services               []nodeapi.ServiceInstance
	startedAt, healthyAt   time.Time
	first                  bool // the server has not been told that it runs
}

func newSimulatedNode(i int, server string, room int, counts *tally) *simulatedNode {
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{Servers: func() []string { return []string{server} }})
	n := servertest.NewNode(fmt.Sprint("node-", i), &link.Link{Upstream: upstream})
	n.Attributes[nodeapi.LevelAttribute] = store.MaxLevel.String()
	n.NodeResources.Cpu.CpuShares = int64(room * taskSize)
	n.NodeResources.Memory.MemoryMB = int64(room * taskSize)
	session := nodeapi.NewSession(n.Link, new(nodeapi.Servers), hclog.NewNullLogger())
	session.Describe(n.Node)
	return &simulatedNode{Node: n, session: session, tally: counts, wake: make(chan struct{}, 1), started: map[string]bool{}, dirty: map[string]simulatedAlloc{}}
}

// run heartbeats, follows the node's assignments and reports on them until ctx ends.
func (n *simulatedNode) run(ctx context.Context) {
	defer n.Link.Upstream.Close()
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { n.session.Run(ctx) })
	select {
	case <-n.session.Registered():
	case <-ctx.Done():
		return
	}
	loops.Go(func() { n.report(ctx) })
	_ = link.Follow(ctx, link.Query[nodeapi.Assignments]{Fetch: n.watch, Retry: wait.NewBackoff(firstPause, longestPause)})
}

func (n *simulatedNode) watch(ctx context.Context, known nodeapi.Assignments) (nodeapi.Assignments, error) {
	if known.Index == 0 {
		known = n.resume
	}
	all, err := nodeapi.WatchAssignments(ctx, n.Link, known)
	if err != nil {
		return all, err
	}
	n.resume = all.Resume()
	n.tally.fetches.Add(1)
	n.tally.fetched.Add(int64(len(all.Changed)))
	if all.Floor != n.floor {
		n.floor = all.Floor
		n.session.DescribeAgain()
	}
	for _, assignment := range all.Changed {
		if !n.started[assignment.ID] {
			n.started[assignment.ID] = true
			n.start(assignment)
		}
	}
	return nodeapi.Assignments{Index: all.Index, Floor: all.Floor}, nil
}

func (n *simulatedNode) start(assignment *nodeapi.Assignment) {
	group := assignment.Job.LookupTaskGroup(assignment.TaskGroup)
	a := simulatedAlloc{id: assignment.ID, deploymentID: assignment.DeploymentID, task: group.Tasks[0].Name, startedAt: time.Now(), first: true}
	for _, service := range group.Services {
		port := assignment.AllocatedResources.Shared.Ports[0]
		id := fmt.Sprint(nodeapi.ServiceIDPrefix(a.id), "group-", *group.Name, "-", service.Name, "-", port.Label)
		a.services = append(a.services, nodeapi.ServiceInstance{ID: id, Name: service.Name, Tags: service.Tags, Address: port.HostIP, Port: port.Value})
	}
	n.mark(a)
	time.AfterFunc(assignment.HealthPolicy.MinHealthy, func() {
		a.first = false
		a.healthyAt = time.Now()
		n.mark(a)
	})
}

func (n *simulatedNode) mark(a simulatedAlloc) {
	n.mu.Lock()
	defer n.mu.Unlock()
	a.first = a.first || n.dirty[a.id].first
	n.dirty[a.id] = a
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *simulatedNode) take() []simulatedAlloc {
	n.mu.Lock()
	defer n.mu.Unlock()
	batch := slices.Collect(maps.Values(n.dirty))
	n.dirty = map[string]simulatedAlloc{}
	return batch
}

// report sends all that has changed during one request in the next, as the real client does.
func (n *simulatedNode) report(ctx context.Context) {
	for {
		select {
		case <-n.wake:
		case <-ctx.Done():
			return
		}
		for batch := range slices.Chunk(n.take(), nodeapi.MaxReports) {
			retry := wait.NewBackoff(firstPause, longestPause)
			for n.send(ctx, batch) != nil && ctx.Err() == nil {
				retry.Sleep(ctx)
			}
		}
		wait.Sleep(ctx, reportGap)
	}
}

func (n *simulatedNode) send(ctx context.Context, batch []simulatedAlloc) error {
	var reports []nodeapi.AllocReport
	var services []nodeapi.AllocServices
	var running, healthy int64
	for _, a := range batch {
		reports = append(reports, a.report())
		if a.first {
			running++
		}
		if !a.healthyAt.IsZero() {
			healthy++
		}
		if a.first && a.services != nil {
			services = append(services, nodeapi.AllocServices{AllocID: a.id, Instances: a.services})
		}
	}
	if services != nil {
		if err := nodeapi.ReplaceServices(ctx, n.Link, services); err != nil {
			return err
		}
	}
	if err := nodeapi.SendReports(ctx, n.Link, reports); err != nil {
		return err
	}
	n.tally.reports.Add(1)
	n.tally.running.Add(running)
	n.tally.healthy.Add(healthy)
	return nil
}

// report has the events that the real client records for a raw_exec task.
func (a simulatedAlloc) report() nodeapi.AllocReport {
	at := a.startedAt.UnixNano()
	task := &api.TaskState{State: "running", StartedAt: a.startedAt, Events: []*api.TaskEvent{
		{Type: api.TaskReceived, Time: at - 2, DisplayMessage: "Task received by client", Details: map[string]string{}},
		{Type: api.TaskSetup, Time: at - 1, DisplayMessage: api.TaskBuildingTaskDir, Details: map[string]string{"message": api.TaskBuildingTaskDir}},
		{Type: api.TaskStarted, Time: at, DisplayMessage: "Task started by client", Details: map[string]string{}},
	}}
	report := nodeapi.AllocReport{
		ID: a.id, Status: api.AllocClientStatusRunning, Description: "Tasks are running", MainTags: true, Tasks: map[string]*api.TaskState{a.task: task},
	}
	if !a.healthyAt.IsZero() {
		report.Healthy = new(true)
		report.HealthTime = a.healthyAt
		report.DeploymentID = a.deploymentID
	}
	return report
}
