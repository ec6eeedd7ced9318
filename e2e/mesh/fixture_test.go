//go:build unix

// Package mesh_test sends real bytes through real proxies, each a process of its own.
package mesh_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/cli"
	"muster/internal/lib/leaktest"
)

const (
	root      = agenttest.Root
	asCommand = "MUSTER_TEST_COMMAND"
	readNodes = `node_prefix "" { policy = "read" } `
	patience  = time.Minute // only keeps a broken test from hanging
)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(cli.Main(append([]string{"consul"}, os.Args[1:]...), nil))
	}
	agenttest.Hook()
	leaktest.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A mesh is an agent that denies by default, and the narrowest tokens for web and for db, which web calls.
type mesh struct {
	agenttest.API
	t       *testing.T
	web, db string
}

func newMesh(t *testing.T) *mesh {
	t.Parallel()
	return on(t, agenttest.Start(t, agenttest.Deny).API)
}

func on(t *testing.T, agent agenttest.API) *mesh {
	m := &mesh{
		API: agent, t: t, db: agent.Token("db", `service "db" { policy = "write" }`),
		web: agent.Token("web", readNodes+`service "web" { policy = "write" } service "db" { policy = "read" }`),
	}
	m.intend("allow")
	return m
}

func (m *mesh) intend(action string) {
	m.configure(`{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "web", "Action": "` + action + `"}]}`)
}

func (m *mesh) configure(entry string) {
	m.t.Helper()
	m.Do(root, "PUT", "/v1/config", entry).Want(200)
}

func (m *mesh) port() int { return agenttest.ReservePorts(m.t).Spare }

// A process is a running `connect proxy`.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	log   *agenttest.Log
	ended chan struct{}
}

func (m *mesh) proxy(token string, args ...string) *process {
	m.t.Helper()
	tokenFile := filepath.Join(m.t.TempDir(), "token")
	must(m.t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	p := &process{m.t, exec.Command(os.Args[0], append([]string{"connect", "proxy"}, args...)...), agenttest.NewLog(m.t), make(chan struct{})}
	p.cmd.Args[0] = "consul" // a program named *.test is cut off from the agent in its environment
	p.cmd.Env = []string{asCommand + "=1", "CONSUL_HTTP_ADDR=" + m.URL(), "CONSUL_HTTP_TOKEN_FILE=" + tokenFile}
	p.cmd.Stdout, p.cmd.Stderr = p.log, p.log
	must(m.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	m.t.Cleanup(func() {
		p.kill()
		if log := p.log.String(); strings.Contains(log, token) || strings.Contains(log, "PRIVATE KEY") || strings.Contains(log, "DATA RACE") {
			m.t.Error("the proxy's log holds a secret or a race")
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) awaitExit() {
	p.t.Helper()
	agenttest.Eventually(p.t, "the proxy to end", func() bool { return !p.running() })
	if !p.cmd.ProcessState.Success() {
		p.t.Errorf("the proxy ended with %v", p.cmd.ProcessState)
	}
}

func (p *process) awaitLog(fragments ...string) {
	p.t.Helper()
	for _, fragment := range fragments {
		agenttest.Eventually(p.t, "the log to say "+fragment, func() bool { return strings.Contains(strings.ReplaceAll(p.log.String(), `\"`, `"`), fragment) })
	}
}

// answer has l greet each connection with name, and send back all that it got once the caller has half-closed.
func answer(t *testing.T, l net.Listener, name string) {
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, name)
				got, _ := io.ReadAll(conn)
				_, _ = conn.Write(got)
			}()
		}
	}()
}

func (m *mesh) listen() (net.Listener, int) {
	port := m.port()
	l, err := net.Listen("tcp", agenttest.Loopback(port))
	must(m.t, err)
	return l, port
}

// register registers a service with a sidecar that passes for healthy whatever becomes of it, and returns the sidecar's port.
func (m *mesh) register(token, id, name string, port int, upstreams ...api.Upstream) int {
	m.t.Helper()
	sidecar := &api.AgentServiceRegistration{
		Port: m.port(), Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing}, Proxy: &api.AgentServiceConnectProxyConfig{Upstreams: upstreams},
	}
	must(m.t, m.Client(token).Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: id, Name: name, Address: "127.0.0.1", Port: port, Connect: &api.AgentServiceConnect{SidecarService: sidecar},
	}))
	return sidecar.Port
}

// A backend is an instance of db, which greets with its ID, behind its sidecar.
type backend struct {
	*process
	service net.Listener
	port    int // the sidecar's
}

func (m *mesh) backend(id string, args ...string) backend {
	m.t.Helper()
	l, port := m.listen()
	answer(m.t, l, id)
	b := backend{service: l, port: m.register(m.db, id, "db", port)}
	b.process = m.proxy(m.db, append(args, "-sidecar-for", id)...)
	b.awaitLog("listening")
	return b
}

// native registers an instance of db that speaks TLS itself, in place of any earlier one.
func (m *mesh) native(config *tls.Config) {
	m.t.Helper()
	l, port := m.listen()
	answer(m.t, tls.NewListener(l, config), "native")
	must(m.t, m.Client(m.db).Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "db", Port: port, Connect: &api.AgentServiceConnect{Native: true}}))
}

// A caller is web's sidecar, and its listener for db.
type caller struct {
	*process
	port int
}

func (m *mesh) caller() caller {
	m.t.Helper()
	c := caller{port: m.port()}
	m.register(m.web, "my-id", "web", 1, api.Upstream{DestinationName: "db", LocalBindPort: c.port})
	c.process = m.proxy(m.web, "-sidecar-for", "my-id")
	c.awaitLog(agenttest.Loopback(c.port))
	return c
}

// finish sends text, half-closes, and returns all that comes back, or the error's text.
func finish(conn net.Conn, text string) string {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(conn, text); err == nil {
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	}
	got, err := io.ReadAll(conn)
	if err != nil {
		return "failed: " + err.Error()
	}
	return string(got)
}

func call(port int, text string) string {
	conn, err := net.Dial("tcp", agenttest.Loopback(port))
	if err != nil {
		return "failed: " + err.Error()
	}
	return finish(conn, text)
}

func (c caller) await(want string) {
	c.t.Helper()
	agenttest.Eventually(c.t, "an answer from "+want, func() bool { return call(c.port, "") == want })
}

func (c caller) wantRefusal() {
	c.t.Helper()
	if got := call(c.port, "ping"); got != "" && !strings.HasPrefix(got, "failed") {
		c.t.Errorf("%q came through", got)
	}
}

// hold returns a connection that has reached an instance whose ID has four letters.
func (c caller) hold() net.Conn {
	c.t.Helper()
	conn, err := net.Dial("tcp", agenttest.Loopback(c.port))
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	_, err = io.ReadFull(conn, make([]byte, len("db-1")))
	must(c.t, err)
	return conn
}

// traffic makes one call after another until stop, and fails the test for each that is lost.
func (c caller) traffic() (stop func()) {
	var group sync.WaitGroup
	done := make(chan struct{})
	group.Go(func() {
		for i := 0; !c.t.Failed(); i++ {
			text := fmt.Sprint(" call ", i)
			if got := call(c.port, text); !strings.HasPrefix(got, "db-") || !strings.HasSuffix(got, text) {
				c.t.Errorf("%s gave %q", text, got)
			}
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		group.Wait()
	})
	c.t.Cleanup(stop)
	return stop
}

// certificate returns a leaf of service, as a native application would get it.
func (m *mesh) certificate(service string) tls.Certificate {
	m.t.Helper()
	leaf, _, err := m.Client(root).Agent().ConnectCALeaf(service, nil)
	must(m.t, err)
	cert, err := tls.X509KeyPair([]byte(leaf.CertPEM), []byte(leaf.PrivateKeyPEM))
	must(m.t, err)
	return cert
}

// dialAs connects to a sidecar's public port. It trusts whatever answers, because that is what the tests look at.
func dialAs(port int, maxVersion uint16, certs ...tls.Certificate) (*tls.Conn, error) {
	return tls.Dial("tcp", agenttest.Loopback(port), &tls.Config{Certificates: certs, MaxVersion: maxVersion, NextProtos: []string{"h2"}, InsecureSkipVerify: true})
}

func callAs(port int, maxVersion uint16, certs ...tls.Certificate) string {
	conn, err := dialAs(port, maxVersion, certs...)
	if err != nil {
		return "failed: " + err.Error()
	}
	return finish(conn, "")
}
