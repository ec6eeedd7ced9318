//go:build linux

package client_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/cpuset"
	"muster/internal/nomad/client/driver/sandbox"
)

const (
	oneCore = "resources { cores = 1 }"
	// tellCores prints the cores that a process is told of, and those that it may run on.
	tellCores = "echo $NOMAD_CPU_CORES $(grep Cpus_allowed_list /proc/self/status | cut -f2)"
	// watchCores keeps the latter in local/cores.
	watchCores = "trap 'exit 0' TERM INT; while :; do grep Cpus_allowed_list /proc/self/status | cut -f2 > $NOMAD_TASK_DIR/new; " +
		"mv $NOMAD_TASK_DIR/new $NOMAD_TASK_DIR/cores; sleep 0.05; done"
)

// lastCore returns one of the machine's cores, and the setting that keeps the others from tasks.
func lastCore(t *testing.T) (core, setting string) {
	usable := cpuset.Usable()
	if len(usable) < 2 {
		t.Skip("pinning shows only on a machine with two cores")
	}
	last := len(usable) - 1
	return usable[last:].String(), fmt.Sprintf("client { reserved { cores = %q } }", usable[:last].String())
}

// wantPinned checks the task main, which has run tellCores, and a command beside it.
func (s *site) wantPinned(a *api.Allocation, core string) {
	s.Helper()
	wantEqual(s.T, "its reserved cores", cpuset.Set(a.AllocatedResources.Tasks["main"].Cpu.ReservedCores).String(), core)
	s.holds(a, "alloc/logs/main.stdout.0", core+" "+core+"\n")
	wantEqual(s.T, "a command's cores", s.in(a, tellCores), "0 "+core+" "+core)
}

func TestARawTaskIsPinnedAndWaitsForItsCore(t *testing.T) {
	t.Parallel()
	core, setting := lastCore(t)
	s := start(t, setting)
	s.submit("first", service, sh("main", "trap '' INT; "+tellCores+"; until [ -e local/end ]; do sleep 0.05; done", oneCore, `kill_timeout = "30s"`))
	first := s.reaches("first", "running")
	s.wantPinned(first, core)

	s.submit("second", service, sh("main", tellCores+"; "+idle, oneCore))
	s.stop("first")
	s.awaitEvent("second", "main", "Waiting for stopping allocations")
	must(t, os.WriteFile(s.path(first, "main/local/end"), nil, 0o600))
	s.wantPinned(s.reaches("second", "running"), core)
}

func TestAnExecTaskIsPinnedByItsCpuset(t *testing.T) {
	needsSandboxes(t)
	core, setting := lastCore(t)
	s := start(t, setting)
	s.submit("j", service, execTask("main", tellCores+"; "+idle, oneCore))
	a := s.reaches("j", "running")
	s.wantPinned(a, core)
	patterns, err := sandbox.PinnedCgroupAt("", "muster-"+a.ID+"-*")
	must(t, err)
	files := func() (all []string) {
		for _, pattern := range patterns {
			found, _ := filepath.Glob(filepath.Join(pattern, "cpuset.cpus"))
			all = append(all, found...)
		}
		return all
	}
	if len(files()) == 0 {
		t.Skip("the cgroup has no cpuset controller")
	}
	wantEqual(t, "its cores once it asks for all", s.in(a, fmt.Sprintf("taskset -c %s sh -c '%s'", cpuset.Usable(), tellCores)), "0 "+core+" "+core)
	s.stop("j")
	s.eventually("the cpuset to be removed", func() bool { return len(files()) == 0 })
}

func TestATaskKeepsItsCoreAcrossAgents(t *testing.T) {
	t.Parallel()
	lastCore(t)
	s, _, agent := startApart(t)
	s.submit("j", service, sh("main", tellCores+"; "+idle, oneCore))
	a := s.reaches("j", "running")
	core := cpuset.Usable()[:1].String()
	s.wantPinned(a, core)
	agent.Kill()
	agent.Start()
	s.submit("other", service, sh("main", tellCores+"; "+idle, oneCore))
	s.wantPinned(s.reaches("other", "running"), cpuset.Usable()[1:2].String())
	s.wantPinned(a, core)
	must(t, s.nomad.Allocations().Restart(a, "main", nil))
	s.holds(a, "alloc/logs/main.stdout.0", fmt.Sprintf("%[1]s %[1]s\n%[1]s %[1]s\n", core))
}

// wantKeptOff runs a task from newTask that reserves no cores, and checks that it leaves a core while another task has that.
func wantKeptOff(t *testing.T, newTask func(name, script string, more ...string) string, hcl ...string) {
	lastCore(t)
	usable := cpuset.Usable()
	others := usable[1:].String()
	s := start(t, hcl...)
	watcher := newTask("main", watchCores)
	s.submit("earlier", service, watcher)
	earlier := s.reaches("earlier", "running")
	s.holds(earlier, "main/local/cores", usable.String()+"\n")
	s.submit("pinned", service, sh("main", idle, oneCore))
	s.holds(earlier, "main/local/cores", others+"\n")
	s.submit("later", service, watcher)
	later := s.reaches("later", "running")
	s.holds(later, "main/local/cores", others+"\n")
	s.stop("pinned")
	s.holds(earlier, "main/local/cores", usable.String()+"\n")
	s.holds(later, "main/local/cores", usable.String()+"\n")
}

func TestARawTaskIsKeptOffReservedCores(t *testing.T) {
	t.Parallel()
	wantKeptOff(t, sh)
}

func TestAnExecTaskIsKeptOffReservedCores(t *testing.T) {
	needsSandboxes(t)
	wantKeptOff(t, execTask)
}

func TestATaskIsKeptOffTheCoresThatItsNodeReserves(t *testing.T) {
	t.Parallel()
	core, setting := lastCore(t)
	s := start(t, setting)
	s.submit("j", service, sh("main", tellCores+"; "+idle))
	s.holds(s.reaches("j", "running"), "alloc/logs/main.stdout.0", core+"\n")
}
