//go:build kube

package kube_test

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/kube/kubetest"
	"muster/internal/lib/kubeapi"
)

const (
	chart = "../../charts/muster"
	// idleMesh has a webhook that sees no other scenario's pods. OWN stands for the release's namespace.
	idleMesh = "connectInject.enabled=true,connectInject.k8sAllowNamespaces={OWN}"
	acls     = "global.acls.manageSystemACLs=true"
	// secure turns on all that init has work for. A first install with ACLs gets a gossip key unasked.
	secure = "global.tls.enabled=true," + acls + "," + idleMesh

	tokenSecret   = "consul-bootstrap-acl-token"
	initialSecret = "consul-initial-acl-token"
	gossipKey     = "consul-gossip-encryption-key/key"
)

// A release is the chart, with the name consul, in a namespace of its own that enforces "restricted".
type release struct {
	*testing.T
	node      *kubetest.Node
	namespace string
	home      string
	chart     string
	extra     string // more of the servers' configuration
	servers   []*kubetest.Pod
}

func newRelease(t *testing.T, node *kubetest.Node, namespace string) *release {
	node.Namespace(t, namespace)
	return &release{T: t, node: node, namespace: namespace, home: t.TempDir(), chart: chart}
}

func (r *release) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *release) eventually(what string, condition func() bool) {
	r.Helper()
	agenttest.Eventually(r.T, what, func() bool {
		holds := condition()
		if !holds {
			time.Sleep(200 * time.Millisecond) // some conditions start a process
		}
		return holds
	})
}

func (r *release) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.Context(), argv[0], argv[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.home, "KUBECONFIG=" + r.node.Kubeconfig}
	return cmd
}

// run returns the output of a command that must succeed, and not be warned of by Pod Security.
func (r *release) run(stdin string, argv ...string) string {
	r.Helper()
	var stderr strings.Builder
	cmd := r.command(argv...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil || strings.Contains(stderr.String(), "PodSecurity") {
		r.Fatalf("%q: %v\n%s", argv, err, &stderr)
	}
	return string(out)
}

func (r *release) kubectl(stdin string, args ...string) string {
	r.Helper()
	return r.run(stdin, slices.Concat([]string{"kubectl", "-n", r.namespace}, args)...)
}

// helm runs install, upgrade or template; each of values is an argument of --set. Unless they
// say otherwise the injector is off, since its webhook would see other scenarios' pods.
func (r *release) helm(verb string, values ...string) string {
	r.Helper()
	return r.run("", r.helmArgv(verb, values...)...)
}

func (r *release) helmArgv(verb string, values ...string) []string {
	argv := []string{"helm", verb, "test", r.chart, "-n", r.namespace, "--set", "global.name=consul,connectInject.enabled=false",
		"--set-literal", "server.extraConfig=performance { raft_multiplier = 2 }\nautopilot { server_stabilization_time = \"1s\" }\n" + r.extra}
	for _, value := range values {
		argv = append(argv, "--set", strings.ReplaceAll(value, "OWN", r.namespace))
	}
	return argv
}

// jobs returns the names of the namespace's Jobs.
func (r *release) jobs() (names []string) {
	r.Helper()
	var list struct {
		Items []struct{ Metadata kubeapi.Meta }
	}
	r.must(r.node.Admin.Get(r.Context(), "/apis/batch/v1/namespaces/"+r.namespace+"/jobs", &list))
	for _, job := range list.Items {
		names = append(names, job.Metadata.Name)
	}
	return names
}

// pod admits a new pod of a workload, and starts nothing.
func (r *release) pod(kind, name string) *kubetest.Pod {
	r.Helper()
	return r.node.Admit(r.T, r.namespace, r.node.NewPod(r.T, r.namespace, kind, name, 0))
}

func (r *release) startInit() *kubetest.Process {
	r.Helper()
	jobs := r.jobs()
	if len(jobs) != 1 {
		r.Fatalf("the Jobs are %q, want one", jobs)
	}
	return r.pod("jobs", jobs[0]).Start("init")
}

func (r *release) startCron() *kubetest.Process {
	r.Helper()
	return r.pod("cronjobs", "consul-init").Start("init")
}

// wantExit waits for a process, and returns its output.
func (r *release) wantExit(process *kubetest.Process, code int, words ...string) string {
	r.Helper()
	if got := process.Wait(); got != code {
		r.Fatalf("%q exited with %d, want %d:\n%s", process.Argv[:2], got, code, process.Output())
	}
	for _, word := range words {
		if !strings.Contains(process.Output(), word) {
			r.Fatalf("%q did not say %q:\n%s", process.Argv[:2], word, process.Output())
		}
	}
	return process.Output()
}

// wantSettled checks that another run of init finds nothing to do.
func (r *release) wantSettled() {
	r.Helper()
	if out := r.wantExit(r.startCron(), 0); out != "Everything is in place.\n" {
		r.Errorf("init had more to do:\n%s", out)
	}
}

func (r *release) startServer(ordinal int) *kubetest.Pod {
	r.Helper()
	return r.node.Run(r.T, r.namespace, r.node.NewPod(r.T, r.namespace, "statefulsets", "consul-server", ordinal))
}

// startServers returns once the Secrets that they mount exist and their processes have started.
func (r *release) startServers(count int) {
	r.Helper()
	for ordinal := range count {
		r.servers = append(r.servers, r.startServer(ordinal))
	}
}

func (r *release) awaitReady(servers ...*kubetest.Pod) {
	r.Helper()
	for _, server := range servers {
		r.eventually(server.Name+" to be ready", func() bool { return server.Probe("muster") })
		server.SetReady(true)
	}
}

func (r *release) deleteServers() {
	r.Helper()
	for _, server := range r.servers {
		server.Delete()
	}
	r.servers = nil
}

// up does what Kubernetes would after an install: it runs the Job and the servers. It returns init's output.
func (r *release) up(servers int) string {
	r.Helper()
	job := r.startInit()
	r.startServers(servers)
	out := r.wantExit(job, 0)
	r.awaitReady(r.servers...)
	return out
}

// secrets returns the values of all Secrets but Helm's, by NAME/KEY.
func (r *release) secrets() map[string]string {
	r.Helper()
	var list struct {
		Items []struct {
			Metadata kubeapi.Meta
			Data     map[string][]byte
		}
	}
	r.must(r.node.Admin.Get(r.Context(), r.path("secrets?fieldSelector=type%3DOpaque"), &list))
	values := map[string]string{}
	for _, secret := range list.Items {
		for key, value := range secret.Data {
			values[secret.Metadata.Name+"/"+key] = string(value)
		}
	}
	return values
}

func (r *release) path(rest string) string { return "/api/v1/namespaces/" + r.namespace + "/" + rest }

func (r *release) deleteSecret(name string) {
	r.Helper()
	r.must(r.node.Admin.Delete(r.Context(), r.path("secrets/"+name)))
}

// putSecret sets keys of a Secret, which it makes if need be.
func (r *release) putSecret(name string, values map[string]string) {
	r.Helper()
	text, err := json.Marshal(map[string]any{"metadata": kubeapi.Meta{Name: name}, "stringData": values})
	r.must(err)
	if r.node.Admin.Patch(r.Context(), r.path("secrets/"+name), json.RawMessage(text), nil) != nil {
		r.node.Create(r.T, r.path("secrets"), string(text))
	}
}

// client talks to the first server with a token, and checks its certificate against the Service's name.
func (r *release) client(token string) *api.Client {
	r.Helper()
	config := &api.Config{Address: net.JoinHostPort(r.servers[0].IP, "8500"), Token: token}
	if ca := r.secrets()["consul-ca-cert/tls.crt"]; ca != "" {
		config.Address = "https://" + net.JoinHostPort(r.servers[0].IP, "8501")
		config.TLSConfig = api.TLSConfig{CAPem: []byte(ca), Address: "consul-server." + r.namespace + ".svc"}
	}
	client, err := api.NewClient(config)
	r.must(err)
	return client
}

// admin is a client with the token of the bootstrap Secret.
func (r *release) admin() *api.Client {
	r.Helper()
	return r.client(r.secrets()[tokenSecret+"/token"])
}
