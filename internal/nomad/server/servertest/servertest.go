// Package servertest serves the Nomad API from a real one-server cluster, to
// simulated nodes that run nothing and report what the test tells them to.
package servertest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/state"
)

// A Cluster is a server and its simulated nodes.
type Cluster struct {
	*routetest.Server
	API   *api.Client // with a token that may do anything
	Nodes map[string]*Node

	t testing.TB
}

// New starts a cluster with no nodes. Each change is applied to the default settings, except that nodes need not heartbeat.
func New(t testing.TB, changes ...func(*server.Settings)) *Cluster {
	t.Helper()
	settings := server.DefaultSettings
	settings.Grace = time.Hour
	for _, change := range changes {
		change(&settings)
	}
	s := routetest.NewNomad(t, node.CheckSecret)
	scheduler := server.New(server.Config{Server: s.Cluster, Region: routetest.Region, Logger: s.Logger, Settings: settings})
	s.Serve(scheduler.Routes, scheduler.LeaderTasks...)
	return &Cluster{Server: s, API: s.NomadClient(routetest.Root), Nodes: map[string]*Node{}, t: t}
}

// A Node is a simulated node.
type Node struct {
	*api.Node
	Link *link.Link
}

// NewNode returns a node with 4,000 MHz, 4,096 MB and raw_exec, whose requests go where like's do.
func NewNode(name string, like *link.Link) *Node {
	id := uuid.NewString()
	n := &api.Node{
		ID: id, Name: name, Datacenter: "dc1", Meta: map[string]string{}, Attributes: map[string]string{"kernel.name": "linux"},
		Drivers:       map[string]*api.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
		NodeResources: &api.NodeResources{Networks: []*api.NetworkResource{{IP: "127.0.0.1"}}},
	}
	n.NodeResources.Cpu.CpuShares = 4000
	n.NodeResources.Memory.MemoryMB = 4096
	n.NodeResources.Disk.DiskMB = 1 << 20
	return &Node{n, &link.Link{API: wire.Nomad, Upstream: like.Upstream, NodeName: id, NodeSecret: acl.Secret(uuid.NewString())}}
}

// Register tells the servers of the node as it is now.
func (n *Node) Register(t testing.TB) error {
	_, err := n.Link.Call(t.Context(), link.Call{Method: http.MethodPut, Path: nodeapi.RegistrationPath, Body: n.Node}, nil)
	return err
}

// AddNode registers a NewNode, as edits leave it.
func (c *Cluster) AddNode(name string, edits ...func(*api.Node)) *Node {
	c.t.Helper()
	n := NewNode(name, c.Link)
	for _, edit := range edits {
		edit(n.Node)
	}
	c.Must(n.Register(c.t))
	c.Nodes[name] = n
	c.Settle()
	return n
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Task is a task for a job file, with that much CPU and memory and that release in its environment.
func Task(cpu, memory int, release string) string {
	return fmt.Sprintf("\ntask \"main\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\nenv { RELEASE = %q }\nresources {\ncpu = %d\nmemory = %d\n}\n}\n", release, cpu, memory)
}

// Job returns a job with those settings and one group, "web", with that body.
func Job(t testing.TB, id, settings, group string) *api.Job {
	t.Helper()
	spec, err := jobspec.Parse(jobspec.Input{Name: id, Source: fmt.Appendf(nil, "job %q {\n%s\ngroup \"web\" {\n%s\n}\n}", id, settings, group)})
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

// Run registers a Job, and returns its evaluation once the scheduler is at rest.
func (c *Cluster) Run(id, settings, group string) *api.Evaluation {
	c.t.Helper()
	reply, _, err := c.API.Jobs().Register(Job(c.t, id, settings, group), nil)
	c.Must(err)
	c.Settle()
	return state.Evals.Get(c.State(), reply.EvalID)
}

// Await fails the test unless condition comes to hold.
func (c *Cluster) Await(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Settle waits until no evaluation is due.
func (c *Cluster) Settle() {
	c.t.Helper()
	c.Await("the scheduler", func() bool {
		for e := range state.OpenEvals.Find(c.State(), api.EvalStatusPending) {
			if !e.WaitUntil.After(time.Now()) {
				return false
			}
		}
		return true
	})
}

// Allocs returns all the allocations of a job in the default namespace, oldest first.
func (c *Cluster) Allocs(id string) []*state.Alloc {
	return slices.SortedFunc(state.AllocsByJob.Find(c.State(), state.JobRef{Namespace: wire.DefaultNamespace, ID: id}.Key()), func(a, b *state.Alloc) int {
		return cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), a.Index-b.Index)
	})
}

// Active returns those of them that are active.
func (c *Cluster) Active(id string) []*state.Alloc {
	return slices.DeleteFunc(c.Allocs(id), func(a *state.Alloc) bool { return !a.Active() })
}

// The states that Report takes, besides "running", "complete" and "failed".
const (
	Healthy   = "healthy"
	Unhealthy = "unhealthy"
)

// Report has each allocation's node say that it is in that state, and waits for the scheduler.
func (c *Cluster) Report(status string, allocs ...*state.Alloc) {
	c.t.Helper()
	for _, a := range allocs {
		report := nodeapi.AllocReport{ID: a.ID, Status: status, DeploymentID: a.DeploymentID}
		if status == Healthy || status == Unhealthy {
			report.Status = api.AllocClientStatusRunning
			report.Healthy = new(status == Healthy)
			report.HealthTime = time.Now()
		}
		c.Must(nodeapi.SendReports(c.t.Context(), c.Nodes[a.NodeName].Link, []nodeapi.AllocReport{report}))
	}
	c.Settle()
}
