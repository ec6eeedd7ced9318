//go:build faults && linux

package trust_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

const (
	bootstrapPath = "/v1/acl/bootstrap"
	notFromAfar   = "is not granted to whoever asks first from the network"
)

// consulAgent starts an agent with ACLs, a gossip key and no token yet, on every address.
func consulAgent(t *testing.T, name, hcl string) *agenttest.Process {
	common := fmt.Sprintf(`bind_addr = "0.0.0.0", client_addr = "0.0.0.0", encrypt = %q, acl { enabled = true, default_policy = "deny" }`, oldKey)
	p := agenttest.Spawn(t, "-node", name, "-data-dir", t.TempDir(), "-hcl", common, "-hcl", hcl)
	p.AwaitLeader()
	return p
}

const lone = "server = true, bootstrap = true\n"

func bootstrap(t *testing.T, through *http.Transport, base string, header http.Header) int {
	t.Helper()
	defer through.CloseIdleConnections()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, base+bootstrapPath, nil)
	request.Header = header
	reply, err := through.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestBootstrapThroughAClientAgent(t *testing.T) {
	t.Parallel()
	server := consulAgent(t, "alpha", lone)
	client := consulAgent(t, "bravo", fmt.Sprintf("retry_join = [%q]", onNetwork(server.Ports.Gossip)))
	for _, p := range []*agenttest.Process{server, client} {
		fromNetwork(p.API, "", "PUT", bootstrapPath, nil).Want(http.StatusForbidden, notFromAfar, "127.0.0.1")
		if status := bootstrap(t, new(http.Transport), "http://"+onNetwork(p.Ports.HTTP), http.Header{"X-Muster-Privileged": {"1"}}); status != http.StatusForbidden {
			t.Errorf("with the agents' own header: %d", status)
		}
		if status := bootstrap(t, new(http.Transport), p.URL(), http.Header{"X-Forwarded-For": {"192.168.77.9"}}); status != http.StatusForbidden {
			t.Errorf("through a proxy on loopback: %d", status)
		}
	}
	client.Do("", "PUT", bootstrapPath, nil).Want(http.StatusOK, "SecretID")
	fromNetwork(server.API, "", "PUT", bootstrapPath, nil).Want(http.StatusForbidden, "no longer allowed")
}

func TestACheckCannotBootstrapForItsOwner(t *testing.T) {
	t.Parallel()
	server := consulAgent(t, "alpha", lone+`acl { default_policy = "allow" }`)
	check := fmt.Sprintf(`{"Name": "c", "Interval": "1s", "Method": "PUT", "HTTP": "%s/v1/acl/%%62ootstrap"}`, server.URL())
	fromNetwork(server.API, "", "PUT", "/v1/agent/check/register", check).Want(http.StatusOK)
	agenttest.Eventually(t, "the check to fail", func() bool {
		return strings.Contains(server.Do("", "GET", "/v1/agent/checks", nil).Body, "may not bootstrap")
	})
	server.Do("", "PUT", bootstrapPath, nil).Want(http.StatusOK, "SecretID")
}

func TestBootstrapOverASocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	consulAgent(t, "alpha", lone+fmt.Sprintf(`addresses { http = "127.0.0.1 unix://%s" }`, socket))
	through := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	if status := bootstrap(t, through, "http://localhost", http.Header{}); status != http.StatusOK {
		t.Errorf("got %d", status)
	}
}

func TestBootstrapWithACertificate(t *testing.T) {
	t.Parallel()
	ca := tlstest.NewCA(t)
	own := ca.Issue(tlstest.ServerName)
	user, err := tlsconf.Load(tlsconf.Config{Cluster: tlsconf.Port{Files: ca.Issue("cli")}})
	if err != nil {
		t.Fatal(err)
	}
	settings := user.ForChecks()
	settings.ServerName = tlstest.ServerName
	for verified, want := range map[bool]int{false: http.StatusForbidden, true: http.StatusOK} {
		port := agenttest.ReservePorts(t).HTTPS
		consulAgent(t, "alpha", lone+fmt.Sprintf(`ports { https = %d }, tls { https { ca_file = %q, cert_file = %q, key_file = %q, verify_incoming = %v } }`,
			port, own.CAFile, own.CertFile, own.KeyFile, verified))
		if status := bootstrap(t, &http.Transport{TLSClientConfig: settings}, "https://"+onNetwork(port), http.Header{}); status != want {
			t.Errorf("with verify_incoming = %v: got %d, want %d", verified, status, want)
		}
	}
}

func TestAStrangersAgentCannotVouchForItsCaller(t *testing.T) {
	t.Parallel()
	for _, enforcement := range []string{"any", "none"} {
		server := keyedServer(t, fmt.Sprintf(`server { client_introduction { enforcement = %q } }`, enforcement))
		fromNetwork(server.API, "", "PUT", bootstrapPath, nil).Want(http.StatusForbidden, notFromAfar)
		stranger := newNode(t, server, agenttest.NomadACL).start()
		stranger.AwaitLeader()
		if enforcement == "none" {
			awaitLog(stranger.Process, "node registered")
		}
		stranger.Do("", "PUT", bootstrapPath, nil).Want(http.StatusForbidden, notFromAfar)
		server.BootstrapNomad()
	}
}
