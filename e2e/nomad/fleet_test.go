package nomad_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
)

var (
	fleetNodes    = flag.Int("fleet.nodes", 500, "BenchmarkFleet's simulated nodes")
	fleetJobs     = flag.Int("fleet.jobs", 100, "its jobs")
	fleetCount    = flag.Int("fleet.count", 1000, "the allocations of each job")
	fleetCore     = flag.String("fleet.core", "0", "the core that its server is pinned to")
	fleetProfiles = flag.String("fleet.profiles", "", "a directory for profiles of its server")
)

const (
	taskSize     = 150 // MHz and MB
	serviceEvery = 10  // one job in so many has a service
	fleetTimeout = 20 * time.Minute
)

// A fleet is one server process and its simulated nodes.
type fleet struct {
	b       *testing.B
	server  *agenttest.Process
	client  *api.Client
	dataDir string
	nodes   []*simulatedNode
	tally   tally
	allocs  int
}

// BenchmarkFleet has one server, on one core, run jobs on simulated nodes that heartbeat, fetch their
// allocations and report on them. It then reads lists, saves a snapshot and restarts the server. It needs Linux and taskset.
func BenchmarkFleet(b *testing.B) {
	if b.N > 1 {
		b.Fatal("run it with -benchtime 1x")
	}
	b.ReportMetric(0, "ns/op")
	f := startFleet(b)
	idle := f.liveHeap()
	f.watchHeartbeats("placing", f.place)
	f.check()
	heap := f.liveHeap()
	f.metric(heap/float64(f.allocs), "heap-B/alloc")
	f.metric((heap-idle)/float64(f.allocs), "added-heap-B/alloc")
	f.saveProfile("heap", "heap")
	f.readLists()
	f.watchHeartbeats("saving", f.saveSnapshot)
	f.watchHeartbeats("restarting", f.restart)
	f.check()
}

// metric also prints the figure at once, since a large run takes minutes.
func (f *fleet) metric(value float64, unit string) {
	fmt.Printf("%12.1f %s\n", value, unit)
	f.b.ReportMetric(value, unit)
}

func (f *fleet) must(err error) {
	f.b.Helper()
	if err != nil {
		f.b.Fatal(err)
	}
}

func startFleet(b *testing.B) *fleet {
	f := &fleet{b: b, dataDir: b.TempDir(), allocs: *fleetJobs * *fleetCount}
	taskset, err := exec.LookPath("taskset")
	f.must(err)
	f.server = agenttest.NewNomadProcess(b, agenttest.NomadServer, fmt.Sprintf("enable_debug = true, data_dir = %q", f.dataDir))
	f.server.Adjust = func(cmd *exec.Cmd) {
		cmd.Path = taskset
		cmd.Args = append([]string{taskset, "-c", *fleetCore}, cmd.Args...)
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	}
	f.server.Start()
	f.server.AwaitLeader()
	f.client = f.server.Nomad("")

	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	room := f.allocs*4/3 / *fleetNodes + 1 // the cluster ends up three quarters full
	f.nodes = make([]*simulatedNode, *fleetNodes)
	inParallel(b, len(f.nodes), func(i int) error {
		n := newSimulatedNode(i, agenttest.Loopback(f.server.Ports.Cluster), room, &f.tally)
		f.nodes[i] = n
		running.Go(func() { n.run(b.Context()) })
		select {
		case <-n.session.Registered():
			return nil
		case <-time.After(time.Minute):
			return fmt.Errorf("node %d did not register: %w", i, n.session.Refusal())
		}
	})
	f.await("every node's first assignments", func() bool { return f.tally.fetches.Load() >= int64(len(f.nodes)) })
	return f
}

func (f *fleet) await(what string, condition func() bool) {
	f.b.Helper()
	for deadline := time.Now().Add(fleetTimeout); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) || !f.server.Running() {
			f.b.Fatalf("gave up waiting for %s", what)
		}
	}
}

// place submits the jobs, and waits until all allocations are running, and then healthy.
func (f *fleet) place() {
	const constraint = "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"linux\"\n}"
	specs := make([]*api.Job, *fleetJobs)
	for i := range specs {
		group := fmt.Sprintf("count = %d\nnetwork {\nport \"http\" {}\n}", *fleetCount) + servertest.Task(taskSize, taskSize, "")
		if i%serviceEvery == 0 {
			group += fmt.Sprintf("service {\nname = \"web-%d\"\nprovider = \"nomad\"\nport = \"http\"\ntags = [\"public\"]\n}", i)
		}
		specs[i] = servertest.Job(f.b, fmt.Sprint("job-", i), constraint, group)
	}
	go f.saveProfile("cpu", fmt.Sprint("profile?seconds=", min(max(f.allocs/4000, 1), 100)))
	began := time.Now()
	cpu := f.serverCPU()
	inParallel(f.b, len(specs), func(i int) error {
		_, _, err := f.client.Jobs().Register(specs[i], nil)
		return err
	})
	f.await("all to run", func() bool { return f.tally.running.Load() >= int64(f.allocs) })
	f.metric(float64(f.allocs)/time.Since(began).Seconds(), "running/s")
	f.metric(f.serverCPU()-cpu, "cpu-s-until-running")
	f.await("all to be healthy", func() bool { return f.tally.healthy.Load() >= int64(f.allocs) })
	f.await("the scheduler", func() bool {
		pending, _, err := f.client.Evaluations().Count(&api.QueryOptions{Params: map[string]string{"status": api.EvalStatusPending}})
		f.must(err)
		return pending.Count == 0
	})
	f.metric(f.serverCPU()-cpu, "cpu-s-until-healthy")
	f.metric(float64(f.tally.fetches.Load()), "fetches")
	f.metric(float64(f.tally.reports.Load()), "reports")
	snapshots, _ := filepath.Glob(filepath.Join(f.dataDir, "server", "raft", "snapshots", "*"))
	f.metric(float64(len(snapshots)), "raft-snapshots-kept")
}

// check compares what the server says with what the nodes have reported.
func (f *fleet) check() {
	jobs, _, err := f.client.Jobs().List(nil)
	f.must(err)
	deployments, _, err := f.client.Deployments().List(nil)
	f.must(err)
	if len(jobs) != *fleetJobs || len(deployments) != *fleetJobs || f.tally.running.Load() != int64(f.allocs) {
		f.b.Fatalf("there are %d jobs and %d deployments, and the nodes run %d allocations", len(jobs), len(deployments), f.tally.running.Load())
	}
	for _, j := range jobs {
		if got := j.JobSummary.Summary["web"]; got != (api.TaskGroupSummary{Running: *fleetCount}) {
			f.b.Fatalf("the summary of %s is %+v", j.ID, got)
		}
	}
	for _, d := range deployments {
		if d.Status != api.DeploymentStatusSuccessful {
			f.b.Fatalf("the deployment of %s is %s", d.JobID, d.Status)
		}
	}
	if strings.Contains(f.server.Log.String(), "missed their heartbeats") {
		f.b.Fatal("the server has marked nodes as down")
	}
}

// watchHeartbeats reports how many nodes outlive their heartbeat's TTL during work. The nodes' own heartbeats
// are a minute apart in a large cluster, so one node sends ten more a second, of which the slowest is reported.
func (f *fleet) watchHeartbeats(phase string, work func()) {
	ctx, cancel := context.WithCancel(f.b.Context())
	defer cancel()
	var watchers sync.WaitGroup
	missed := map[*simulatedNode]bool{}
	watchers.Go(func() {
		for wait.Sleep(ctx, 100*time.Millisecond) {
			for _, n := range f.nodes {
				if !n.session.Alive() {
					missed[n] = true
				}
			}
		}
	})
	var slowest time.Duration
	watchers.Go(func() {
		heartbeat := link.Call{Method: http.MethodPut, Path: nodeapi.HeartbeatPath, Target: cluster.Target{Dedicated: true}}
		for wait.Sleep(ctx, 100*time.Millisecond) {
			began := time.Now()
			for ctx.Err() == nil {
				if _, err := f.nodes[0].Link.Call(ctx, heartbeat, nil); err == nil {
					break
				}
				wait.Sleep(ctx, firstPause)
			}
			slowest = max(slowest, time.Since(began))
		}
	})
	work()
	cancel()
	watchers.Wait()
	f.metric(float64(len(missed)), "missed-heartbeats-"+phase)
	f.metric(slowest.Seconds()*1000, "slowest-heartbeat-ms-"+phase)
}

func (f *fleet) saveSnapshot() {
	began := time.Now()
	snapshot, err := f.client.Operator().Snapshot(nil)
	f.must(err)
	defer snapshot.Close()
	_, err = io.Copy(io.Discard, snapshot) // it verifies the checksum
	f.must(err)
	f.metric(time.Since(began).Seconds(), "snapshot-s")
}

// restart kills the server, and waits until each node has had a heartbeat answered by the new process.
func (f *fleet) restart() {
	f.server.Kill()
	began := time.Now()
	before := make([]time.Time, len(f.nodes))
	for i, n := range f.nodes {
		before[i] = n.session.AliveUntil()
	}
	f.server.Start()
	f.await("the server", func() bool {
		_, _, err := f.client.Jobs().Info("job-0", nil)
		return err == nil
	})
	f.metric(time.Since(began).Seconds(), "restart-s")
	f.metric(f.serverCPU(), "restart-cpu-s")
	for i, n := range f.nodes {
		f.await("a heartbeat", func() bool { return !n.session.AliveUntil().Equal(before[i]) })
	}
}

// serverCPU returns the seconds of processor time that the server's process has used.
func (f *fleet) serverCPU() (seconds float64) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", f.server.PID()))
	f.must(err)
	afterName := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	for _, field := range afterName[11:13] { // utime and stime, in hundredths of a second
		ticks, err := strconv.ParseFloat(string(field), 64)
		f.must(err)
		seconds += ticks / 100
	}
	return seconds
}

// liveHeap returns the bytes of the server's heap after a collection.
func (f *fleet) liveHeap() float64 {
	profile, _, err := f.get("/v1/agent/pprof/heap?gc=1&debug=1")
	f.must(err)
	live, err := strconv.ParseFloat(string(regexp.MustCompile(`# HeapAlloc = (\d+)`).FindSubmatch(profile)[1]), 64)
	f.must(err)
	return live
}

func (f *fleet) saveProfile(name, path string) {
	if *fleetProfiles == "" {
		return
	}
	profile, _, err := f.get("/v1/agent/pprof/" + path)
	if err == nil {
		err = os.WriteFile(filepath.Join(*fleetProfiles, name+".prof"), profile, 0o600)
	}
	if err != nil {
		fmt.Printf("no %s profile: %v\n", name, err)
	}
}

func (f *fleet) get(path string) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(f.b.Context(), http.MethodGet, f.server.URL()+path, nil)
	if err != nil {
		return nil, nil, err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %.200s", path, reply.Status, body)
	}
	return body, reply.Header, err
}
