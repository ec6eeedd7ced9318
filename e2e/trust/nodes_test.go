//go:build faults && linux

package trust_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf/tlstest"
)

type introduction = nomad.ACLIdentityClientIntroductionTokenRequest

// A node is a `nomad agent` client that reaches its server over the network.
type node struct {
	*agenttest.Process
	server    *agenttest.Process
	name, dir string
}

func newNode(t *testing.T, server *agenttest.Process, hcl ...string) *node {
	n := &node{server: server, dir: t.TempDir()}
	settings := fmt.Sprintf(`client { servers = [%q], state_dir = %q }`, onNetwork(server.Ports.Cluster), n.dir)
	n.Process = nomadAgent(t, append([]string{agenttest.NomadClient, settings}, hcl...)...)
	n.name = fmt.Sprint("node-", n.Ports.HTTP)
	return n
}

func (n *node) start() *node {
	n.Log = agenttest.NewLog(n.T)
	n.Start()
	return n
}

func (n *node) restart(hcl ...string) *node {
	if n.Running() {
		stop(n.Process)
	}
	for _, text := range hcl {
		n.Args = append(n.Args, "-config", agenttest.File(n.T, text))
	}
	return n.start()
}

func (n *node) row() *nomad.NodeListStub {
	nodes, _, _ := n.server.Nomad(root).Nodes().List(nil)
	if i := slices.IndexFunc(nodes, func(stub *nomad.NodeListStub) bool { return stub.Name == n.name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// awaitReady returns once the node has registered in its present run.
func (n *node) awaitReady() {
	n.T.Helper()
	awaitLog(n.Process, "node registered")
	if row := n.row(); row == nil || row.Status != nomad.NodeStatusReady {
		n.T.Fatalf("the node's row is %+v", row)
	}
}

func (n *node) wantRefused(because string) {
	n.T.Helper()
	awaitLog(n.Process, because)
	if strings.Contains(n.Log.String(), "node registered") {
		n.T.Fatal("the node was admitted")
	}
}

// give writes a token as an editor on Windows would.
func (n *node) give(token string) *node {
	if err := os.WriteFile(filepath.Join(n.dir, "intro_token.jwt"), []byte("\ufeff"+token+"\r\n"), 0o600); err != nil {
		n.T.Fatal(err)
	}
	return n
}

func (n *node) takeToken() *node {
	if err := os.Remove(filepath.Join(n.dir, "intro_token.jwt")); err != nil {
		n.T.Fatal(err)
	}
	return n
}

func introduce(server *agenttest.Process, asked introduction) string {
	server.T.Helper()
	made, _, err := server.Nomad(root).ACLIdentity().CreateClientIntroductionToken(&asked, nil)
	if err != nil {
		server.T.Fatal(err)
	}
	return made.JWT
}

func securedServer(t *testing.T, hcl ...string) *agenttest.Process {
	server := keyedServer(t, hcl...)
	server.BootstrapNomad()
	return server
}

func TestANewNodeNeedsAnIntroductionOnce(t *testing.T) {
	t.Parallel()
	server := securedServer(t)
	n := newNode(t, server, agenttest.NomadACL).start()
	n.wantRefused("it showed no introduction token")
	awaitLog(n.Process, "nomad node intro create")
	if n.row() != nil {
		t.Fatal("the refused node has a row")
	}

	token := introduce(server, introduction{})
	n.give(token).awaitReady() // with no restart
	stop(server)
	server.Start()
	server.AwaitLeader()
	n.takeToken().restart().awaitReady()

	n.restart(`client { node_pool = "other" }`).wantRefused("in another pool than before")
	stop(n.Process)
	server.Do(root, "PUT", "/v1/node/"+n.row().ID+"/purge", nil).Want(http.StatusOK)
	n.restart(`client { node_pool = "default" }`).wantRefused("it showed no introduction token")
	if strings.Contains(server.Log.String()+n.Log.String(), token) {
		t.Error("the token was logged")
	}
}

func TestATokenAdmitsOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	server := securedServer(t)
	brief := introduce(server, introduction{TTL: time.Second})
	n := newNode(t, server, agenttest.NomadACL)
	n.give(introduce(server, introduction{NodeName: "another"})).start().wantRefused("is for the node name")
	n.give(introduce(server, introduction{NodePool: "gpu"})).restart().wantRefused("is for the node pool")
	time.Sleep(time.Second) // so that it has expired
	n.give(brief).restart().wantRefused("its token expired at")

	token := introduce(server, introduction{NodeName: n.name})
	server.Do(token, "GET", "/v1/nodes", nil).Want(http.StatusForbidden)
	n.Adjust = func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "NOMAD_CLIENT_INTRO_TOKEN="+token) }
	n.restart().awaitReady()
	if self := n.Do(root, "GET", "/v1/agent/self", nil).Want(http.StatusOK); strings.Contains(self.Body, token) {
		t.Error("the agent shows its token")
	}
}

func TestMakingAToken(t *testing.T) {
	t.Parallel()
	const path = "/v1/acl/identity/client-introduction-token"
	server := securedServer(t)
	server.Do(server.NomadToken("reader", `node { policy = "read" }`), "POST", path, nil).Want(http.StatusForbidden, "node:write")
	server.Do(server.NomadToken("writer", `node { policy = "write" }`), "POST", path, nil).Want(http.StatusOK, "JWT")
	for _, body := range []string{`{"TTL": "-1m"}`, `{"NodePool": "all"}`, `{"NodePool": "a b"}`, `{"NodeName": "` + strings.Repeat("n", 600) + `"}`} {
		server.Do(root, "POST", path, body).Want(http.StatusBadRequest)
	}
	long := server.Do(root, "POST", path, `{"TTL": "48h"}`).Want(http.StatusOK)
	if warning := long.Header.Get("X-Muster-Warning"); !strings.Contains(warning, "30m") {
		t.Errorf("a token that was cut short has the warning %q", warning)
	}
}

func TestEnforcement(t *testing.T) {
	t.Parallel()
	local := func(server *agenttest.Process) *node { // the first address is the only one that it tries before it is registered
		n := newNode(t, server, agenttest.NomadACL)
		n.Args = slices.Concat(n.Args[:6], n.Args[8:], []string{"-servers", agenttest.Loopback(server.Ports.Cluster), "-state-dir", n.dir})
		return n.start()
	}
	local(securedServer(t)).awaitReady()

	strict := securedServer(t, `server { client_introduction { enforcement = "strict" } }`)
	n := local(strict)
	n.wantRefused("needs an introduction token")
	n.give(introduce(strict, introduction{})).awaitReady()

	lenient := securedServer(t, `server { client_introduction { enforcement = "warn" } }`)
	newNode(t, lenient, agenttest.NomadACL).start().awaitReady()
	awaitLog(lenient, "a new node has no introduction")
}

func TestACertificateIntroducesANode(t *testing.T) {
	t.Parallel()
	ca := tlstest.NewCA(t)
	certified := func(name string) string {
		f := ca.Issue(name)
		return fmt.Sprintf(`tls { rpc = true, verify_server_hostname = true, ca_file = %q, cert_file = %q, key_file = %q }`, f.CAFile, f.CertFile, f.KeyFile)
	}
	server := securedServer(t, certified("server.global.nomad"))
	newNode(t, server, agenttest.NomadACL, certified("client.global.nomad")).start().awaitReady()
}

func TestANodeKnowsItsServers(t *testing.T) {
	t.Parallel()
	server := securedServer(t)
	registered := newNode(t, server, agenttest.NomadACL).give(introduce(server, introduction{})).start()
	registered.awaitReady()
	stop(registered.takeToken().Process)
	fresh := newNode(t, server, agenttest.NomadACL).give(introduce(server, introduction{}))

	t.Log("the gossip key is replaced while the nodes are off")
	agent := server.Nomad(root).Agent()
	for _, step := range []struct {
		do  func(string) (*nomad.KeyringResponse, error)
		key string
	}{{agent.InstallKey, newKey}, {agent.UseKey, newKey}, {agent.RemoveKey, oldKey}} {
		if _, err := step.do(step.key); err != nil {
			t.Fatal(err)
		}
	}
	registered.start().awaitReady()
	stop(registered.Process)
	stop(server)

	for name, key := range map[string]string{"another key": "MDEyMzQ1Njc4OWFiY2RlZg==", "no key": ""} {
		t.Log("a server with", name, "takes the address, and would admit anybody")
		other := nomadAgent(t, agenttest.NomadServer, fmt.Sprintf(`server { encrypt = %q }, ports { rpc = %d }`, key, server.Ports.Cluster))
		other.Start()
		other.AwaitLeader()
		for _, n := range []*node{registered, fresh} {
			n.start().wantRefused("TLS failed with " + onNetwork(server.Ports.Cluster))
			stop(n.Process)
		}
		other.Do("", "GET", "/v1/nodes", nil).Want(http.StatusOK, "[]")
		stop(other)
	}

	server.Start()
	server.AwaitLeader()
	fresh.start().awaitReady()
}
