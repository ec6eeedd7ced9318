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
	"runtime"
	"runtime/debug"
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

// A fleetSize says how large a fleet is. Its server is pinned to core, unless that is empty.
type fleetSize struct {
	nodeCount, jobs, count int
	core                   string
	minHealthy             time.Duration // 0 for the default of ten seconds
}

// A fleet is one server process and its simulated nodes.
type fleet struct {
	fleetSize
	b       testing.TB
	metric  func(value float64, unit string)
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
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // for the nodes, which share one process; not for the server
	runFleet(b, fleetSize{nodeCount: *fleetNodes, jobs: *fleetJobs, count: *fleetCount, core: *fleetCore}, func(value float64, unit string) {
		fmt.Printf("%12.1f %s\n", value, unit) // at once, since a large run takes minutes
		b.ReportMetric(value, unit)
	})
}

// This is the benchmark at a small size, for its checks and not for its times.
func TestASmallFleetRunsItsJobsAndOutlivesARestart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	t.Parallel()
	figures := map[string]float64{}
	runFleet(t, fleetSize{nodeCount: 8, jobs: 3, count: 120, minHealthy: 100 * time.Millisecond}, func(value float64, unit string) { figures[unit] = value })
	if sent, counted := figures["fetched-after-restart"]; sent > 0 || !counted {
		t.Errorf("after the restart the nodes were sent %v allocations that they held already", sent)
	}
}

func runFleet(b testing.TB, size fleetSize, metric func(value float64, unit string)) {
	f := startFleet(b, size)
	f.metric = metric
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

func (f *fleet) must(err error) {
	f.b.Helper()
	if err != nil {
		f.b.Fatal(err)
	}
}

func startFleet(b testing.TB, size fleetSize) *fleet {
	f := &fleet{fleetSize: size, b: b, dataDir: b.TempDir(), allocs: size.jobs * size.count}
	f.server = agenttest.NewNomadProcess(b, agenttest.NomadServer, fmt.Sprintf("enable_debug = true, data_dir = %q", f.dataDir))
	if size.core != "" {
		taskset, err := exec.LookPath("taskset")
		f.must(err)
		f.server.Adjust = func(cmd *exec.Cmd) {
			cmd.Path = taskset
			cmd.Args = append([]string{taskset, "-c", size.core}, cmd.Args...)
			cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
		}
	}
	f.server.Start()
	f.server.AwaitLeader()
	f.client = f.server.Nomad("")

	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	room := f.allocs*4/3/size.nodeCount + 1 // the cluster ends up three quarters full
	f.nodes = make([]*simulatedNode, size.nodeCount)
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
	specs := make([]*api.Job, f.jobs)
	for i := range specs {
		group := fmt.Sprintf("count = %d\nnetwork {\nport \"http\" {}\n}", f.count) + servertest.Task(taskSize, taskSize, "")
		if f.minHealthy > 0 {
			group += fmt.Sprintf("update {\nmin_healthy_time = %q\n}\n", f.minHealthy)
		}
		if i%serviceEvery == 0 {
			group += fmt.Sprintf("service {\nname = \"web-%d\"\nprovider = \"nomad\"\nport = \"http\"\ntags = [\"public\"]\n}", i)
		}
		specs[i] = servertest.Job(f.b, fmt.Sprint("job-", i), constraint, group)
	}
	go f.saveProfile("cpu", fmt.Sprint("profile?seconds=", min(max(f.allocs/5000, 1), 200)))
	began := time.Now()
	cpu := f.serverCPU()
	inParallel(f.b, len(specs), func(i int) error {
		_, _, err := f.client.Jobs().Register(specs[i], nil)
		return err
	})
	f.await("all to run", func() bool { return f.tally.running.Load() >= int64(f.allocs) })
	f.metric(float64(f.allocs)/time.Since(began).Seconds(), "running/s")
	f.metric(float64(f.allocs)/(f.serverCPU()-cpu), "running/cpu-s")
	f.await("all to be healthy", func() bool { return f.tally.healthy.Load() >= int64(f.allocs) })
	f.await("the scheduler", func() bool {
		pending, _, err := f.client.Evaluations().Count(&api.QueryOptions{Params: map[string]string{"status": api.EvalStatusPending}})
		f.must(err)
		return pending.Count == 0
	})
	f.metric(f.serverCPU()-cpu, "cpu-s-until-healthy")
	f.metric(float64(f.tally.fetches.Load()), "fetches")
	f.metric(float64(f.tally.fetched.Load()), "fetched")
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
	if len(jobs) != f.jobs || len(deployments) != f.jobs || f.tally.running.Load() != int64(f.allocs) {
		f.b.Fatalf("there are %d jobs and %d deployments, and the nodes run %d allocations", len(jobs), len(deployments), f.tally.running.Load())
	}
	for _, j := range jobs {
		if got := j.JobSummary.Summary["web"]; got != (api.TaskGroupSummary{Running: f.count}) {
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
	fetched := f.tally.fetched.Load()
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
	f.metric(time.Since(began).Seconds(), "all-heard-after-restart-s")
	f.metric(float64(f.tally.fetched.Load()-fetched), "fetched-after-restart")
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
