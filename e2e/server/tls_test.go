package server_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/config"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

func tlsKeys(f tlsconf.Files) string {
	return fmt.Sprintf("ca_file = %q, cert_file = %q, key_file = %q\n", f.CAFile, f.CertFile, f.KeyFile)
}

// overHTTPS makes one request on a new connection, and shows its certificate whatever the server asks for.
func overHTTPS(t *testing.T, port int, files tlsconf.Files) error {
	set, err := tlsconf.Load(tlsconf.Config{Cluster: tlsconf.Port{Files: files}})
	if err != nil {
		t.Fatal(err)
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: set.ForChecks(), ForceAttemptHTTP2: true}}
	defer client.CloseIdleConnections()
	reply, err := client.Get("https://" + agenttest.Loopback(port) + "/v1/agent/self")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK || reply.ProtoMajor != 2 || reply.TLS.Version != tls.VersionTLS13 {
		t.Errorf("got %s over %s", reply.Status, reply.Proto)
	}
	return nil
}

func TestHTTPSVerifiesClientsAndReloadsAWholeSetOrNone(t *testing.T) {
	old, fresh := tlstest.NewCA(t), tlstest.NewCA(t)
	port, file := agenttest.ReservePorts(t).HTTPS, filepath.Join(t.TempDir(), "tls.hcl")
	configure := func(files tlsconf.Files, more string) {
		if err := os.WriteFile(file, fmt.Appendf(nil, "%sverify_incoming = true, ports { https = %d }\n%s", tlsKeys(files), port, more), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	oldUser, freshUser := old.Issue("cli"), fresh.Issue("cli")
	configure(old.Issue(tlstest.ServerName), "")
	a := agenttest.Run(t, "-dev", "-config-file", file)
	admitsOnly := func(when string, welcome tlsconf.Files, others ...tlsconf.Files) {
		t.Helper()
		if err := overHTTPS(t, port, welcome); err != nil {
			t.Errorf("%s: %v", when, err)
		}
		for i, other := range others {
			if overHTTPS(t, port, other) == nil {
				t.Errorf("%s: stranger %d was served", when, i)
			}
		}
	}
	admitsOnly("at the start", oldUser, old.Trusting(freshUser), tlsconf.Files{CAFile: old.File})
	agenttest.API{T: t, Ports: agenttest.Ports{HTTP: port}}.Do("", "GET", "/v1/agent/self", nil).Want(400, "HTTPS server")

	next := fresh.Issue(tlstest.ServerName)
	for want, files := range map[string]tlsconf.Files{
		"does not match":    {CAFile: next.CAFile, CertFile: next.CertFile, KeyFile: oldUser.KeyFile},
		"lacks the name":    freshUser,
		"unknown authority": old.Trusting(next),
	} {
		configure(files, "")
		a.Do("", "PUT", "/v1/agent/reload", nil).Want(400, want)
		admitsOnly("after a refused reload", oldUser, old.Trusting(freshUser))
	}
	configure(next, "")
	a.Do("", "PUT", "/v1/agent/reload", nil).Want(200)
	admitsOnly("after the reload", freshUser, fresh.Trusting(oldUser))

	configure(next, "verify_incoming_https = false")
	a.Do("", "PUT", "/v1/agent/reload", nil).Want(200)
	admitsOnly("until a restart", freshUser, tlsconf.Files{CAFile: fresh.File})
	if !strings.Contains(a.Log.String(), `only at the next start: settings=["tls"]`) {
		t.Error("the log does not say that a restart is needed")
	}
}

func TestAServerSaysAtStartThatItsCertificateIsNotAServers(t *testing.T) {
	settings := tlsKeys(tlstest.NewCA(t).Issue("client.dc1.consul")) + "verify_outgoing = true"
	const want = "lacks the name server.dc1.consul"
	if lone := agenttest.Start(t, settings); !strings.Contains(lone.Log.String(), want) {
		t.Error("a lone server gave no warning")
	}
	_, err := agent.Start(config.Consul, []string{"-server", "-bootstrap-expect=3", "-data-dir", t.TempDir(), "-hcl", agenttest.ReservePorts(t).HCL(), "-hcl", settings}, io.Discard)
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("one of three: %v", err)
	}
}

func TestAClientForwardsOverTLSAndItsChecksUseItsCertificate(t *testing.T) {
	ca, port := tlstest.NewCA(t), agenttest.ReservePorts(t).HTTPS
	const strict = "verify_incoming = true, verify_server_hostname = true"
	server := agenttest.Start(t, tlsKeys(ca.Issue(tlstest.ServerName))+strict, fmt.Sprintf("ports { https = %d }", port))
	client := agenttest.Run(t, "-node", "beta", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip),
		"-hcl", tlsKeys(ca.Issue("client.dc1.consul"))+strict, "-hcl", "enable_agent_tls_for_checks = true")
	client.AwaitLeader()
	client.Do("", "PUT", "/v1/kv/a", "b").Want(200)
	server.Do("", "GET", "/v1/kv/a?raw", nil).Want(200, "b")

	for a, want := range map[*agenttest.Agent]string{client: "200 OK", server: "certificate"} {
		a.Do("", "PUT", "/v1/agent/check/register", map[string]string{"Name": "c", "HTTP": "https://" + agenttest.Loopback(port), "Interval": "1s"}).Want(200)
		agenttest.Eventually(t, want, func() bool {
			var checks map[string]api.AgentCheck
			a.Do("", "GET", "/v1/agent/checks", nil).Into(&checks)
			return strings.Contains(checks["c"].Output, want)
		})
	}
}
