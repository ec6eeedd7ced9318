//go:build linux

package client_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/cli"
	"muster/internal/lib/leaktest"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

func TestMain(m *testing.M) {
	if argv, isProxy := driver.ProxyArgs(os.Args); isProxy { // a job's sidecar is this program
		os.Exit(cli.Main(argv, agent.Main))
	}
	agenttest.Hook()
	leaktest.Main(m)
}

// A site is a server and a client, as a test sees them.
type site struct {
	*testing.T
	server, client agenttest.API
	dir            string // the client's
	nomad          *api.Client
}

// newSite returns a site with no agent yet, and the setting that gives a client its directory.
func newSite(t *testing.T) (*site, string) {
	// Not t.TempDir, which tasks of other users cannot enter. The state's path is past what a socket's address holds.
	dir, err := os.MkdirTemp("", "muster-runner-")
	must(t, err)
	must(t, os.Chmod(dir, 0o711))
	s := &site{T: t, dir: dir}
	t.Cleanup(func() {
		drivers, err := driver.Open(driver.Config{RawExec: driver.RawExecConfig{Dir: s.supervisorDir()}}, hclog.NewNullLogger())
		must(t, err)
		drivers["raw_exec"].Prune(nil)
		drivers["raw_exec"].Close()
		agenttest.UnmountSecrets(t, dir)
		must(t, os.RemoveAll(dir))
	})
	return s, fmt.Sprintf(`client { state_dir = %q, alloc_dir = %q }`, filepath.Dir(s.supervisorDir()), filepath.Join(dir, "alloc"))
}

func (s *site) supervisorDir() string {
	return filepath.Join(s.dir, strings.Repeat("state", 24), "supervisor")
}

// start runs one agent that is both server and client.
func start(t *testing.T, hcl ...string) *site {
	s, dirs := newSite(t)
	a := agenttest.StartNomad(t, append([]string{agenttest.NomadClient, dirs}, hcl...)...)
	if slices.Contains(hcl, agenttest.NomadACL) {
		a.BootstrapNomad()
	}
	s.server, s.client, s.nomad = a.API, a.API, a.Nomad(agenttest.Root)
	return s
}

// startApart runs a server, and a client in a process of its own.
func startApart(t *testing.T) (*site, *agenttest.Agent, *agenttest.Process) {
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t)
	client := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API))
	client.Start()
	s.server, s.client, s.nomad = server.API, client.API, server.Nomad("")
	return s, server, client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sh returns a task that runs a shell script.
func sh(name, script string, more ...string) string {
	return fmt.Sprintf("task %q {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"/bin/sh\"\nargs = [\"-c\", %q]\n}\n%s\n}\n", name, script, strings.Join(more, "\n"))
}

const (
	batch   = `type = "batch"`
	service = ""
	once    = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}\n"
	quickly = "restart {\nattempts = 2\ndelay = \"10ms\"\n}\n"
	idle    = "exec sleep 600"
	// loop idles in a way that lets the shell's traps run.
	loop = "while :; do sleep 0.05; done"
)

func (s *site) submit(name, settings string, group ...string) {
	s.Helper()
	job, err := jobspec.Parse(jobspec.Input{Source: []byte(fmt.Sprintf("job %q {\n%s\ngroup \"g\" {\n%s\n}\n}\n", name, settings, strings.Join(group, "\n")))})
	must(s.T, err)
	_, _, err = s.nomad.Jobs().Register(job, nil)
	must(s.T, err)
}

func (s *site) stop(job string) {
	s.Helper()
	_, _, err := s.nomad.Jobs().Deregister(job, false, nil)
	must(s.T, err)
}

func (s *site) eventually(what string, condition func() bool) {
	s.Helper()
	agenttest.Eventually(s.T, what, condition)
}

// await returns the job's newest allocation, once condition holds for it.
func (s *site) await(job, what string, condition func(*api.Allocation) bool) (newest *api.Allocation) {
	s.Helper()
	defer func() {
		if s.Failed() && newest != nil {
			for name := range newest.TaskStates {
				s.Logf("%s is %s: %s", name, newest.ClientStatus, eventLog(newest, name))
			}
		}
	}()
	s.eventually(job+" to be "+what, func() bool {
		stubs, _, _ := s.nomad.Jobs().Allocations(job, true, &api.QueryOptions{Namespace: "default"})
		if len(stubs) == 0 {
			return false
		}
		var err error
		newest, _, err = s.nomad.Allocations().Info(stubs[0].ID, nil) // the library sorts them
		return err == nil && condition(newest)
	})
	return newest
}

func (s *site) reaches(job, status string) *api.Allocation {
	s.Helper()
	return s.await(job, status, func(a *api.Allocation) bool { return a.ClientStatus == status })
}

// ends waits until every task is dead.
func (s *site) ends(job, status string) *api.Allocation {
	s.Helper()
	return s.await(job, status, func(a *api.Allocation) bool {
		for _, task := range a.TaskStates {
			if task.State != "dead" {
				return false
			}
		}
		return a.ClientStatus == status
	})
}

// awaitEvent waits for an event of a task.
func (s *site) awaitEvent(job, task, text string) *api.Allocation {
	s.Helper()
	return s.await(job, "told "+text, func(a *api.Allocation) bool { return strings.Contains(eventLog(a, task), text) })
}

func eventLog(a *api.Allocation, task string) (text string) {
	if state := a.TaskStates[task]; state != nil {
		for _, e := range state.Events {
			text += "\n" + e.Type + ": " + e.DisplayMessage
		}
	}
	return text
}

func (s *site) path(a *api.Allocation, name string) string {
	return filepath.Join(s.dir, "alloc", a.ID, name)
}

func (s *site) read(a *api.Allocation, name string) string {
	text, _ := os.ReadFile(s.path(a, name))
	return string(text)
}

// holds waits until a file has exactly that text.
func (s *site) holds(a *api.Allocation, name, want string) {
	s.Helper()
	defer func() {
		if s.Failed() {
			s.Logf("%s holds %q", name, s.read(a, name))
		}
	}()
	s.eventually(fmt.Sprintf("%s to hold %q", name, want), func() bool { return s.read(a, name) == want })
}

// pids waits until a file lists n processes.
func (s *site) pids(a *api.Allocation, name string, n int) (pids []int) {
	s.Helper()
	s.eventually(name, func() bool { return strings.Count(s.read(a, name), "\n") == n })
	for field := range strings.FieldsSeq(s.read(a, name)) {
		pid, err := strconv.Atoi(field)
		must(s.T, err)
		pids = append(pids, pid)
	}
	return pids
}

func alive(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
	return err == nil
}

func (s *site) get(path string) routetest.Response {
	s.Helper()
	return s.client.Do(agenttest.Root, "GET", path, nil)
}

func (s *site) put(path string, body any) routetest.Response {
	s.Helper()
	return s.client.Do(agenttest.Root, "PUT", path, body)
}

func wantIn(t *testing.T, text string, fragments ...string) {
	t.Helper()
	rest := text
	for _, fragment := range fragments {
		var found bool
		if _, rest, found = strings.Cut(rest, fragment); !found {
			t.Fatalf("no %q, in this order, in: %s", fragment, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %#v, want %#v", what, got, want)
	}
}
