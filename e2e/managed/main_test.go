// Package managed_test runs clusters that `muster cluster init` and `join` have made.
package managed_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const root = agenttest.Root

// runsTasks is the settings of a client. It has the only driver that needs no root.
const runsTasks = "scheduler {\n" + agenttest.NomadClient + "\n}"

const noTasks = "scheduler { client { enabled = true, cni_path = \"/dev/null\", network_interface = \"lo\" } }"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// refused returns a function that requires a command to have failed with those words.
func refused(t *testing.T, parts ...string) func(output string, ok bool) {
	return func(output string, ok bool) {
		t.Helper()
		if ok {
			t.Fatalf("it succeeded:\n%s", output)
		}
		wantText(t, output, parts...)
	}
}

// add joins and starts a machine, and returns at once.
func add(t *testing.T, through *exercise.Machine, name, hcl string, inviteArgs ...string) *exercise.Machine {
	t.Helper()
	m := exercise.NewMachine(t, name, hcl).Join(through.Invite(inviteArgs...))
	m.Start()
	return m
}

func identityOf(t *testing.T, m *exercise.Machine) (id enrol.Identity) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(m.DataDir, enrol.IdentityFile))
	check(t, err)
	check(t, json.Unmarshal(text, &id))
	return id
}

func certificateOf(t *testing.T, m *exercise.Machine) *x509.Certificate {
	t.Helper()
	cert, err := x509.ParseCertificate(identityOf(t, m).Certificate)
	check(t, err)
	return cert
}

// httpsClient trusts what the machine's ca.pem holds now, and makes a new connection for each request.
func httpsClient(t *testing.T, m *exercise.Machine) *http.Client {
	text, err := os.ReadFile(filepath.Join(m.DataDir, enrol.CAFile))
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}

// writeThrough writes keys through each machine's HTTPS port until the result is called. A failed write fails the test.
func writeThrough(t *testing.T, web *http.Client, machines ...*exercise.Machine) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for _, m := range machines {
		client, err := api.NewClient(&api.Config{Address: "https://" + agenttest.Loopback(m.Ports.HTTPS), Token: root, HttpClient: web})
		check(t, err)
		writers.Go(func() {
			for i := 0; i == 0 || ctx.Err() == nil; i++ {
				if _, err := client.KV().Put(&api.KVPair{Key: m.Name, Value: fmt.Append(nil, i)}, nil); err != nil {
					t.Errorf("write %d through %s: %v", i, m.Name, err)
					return
				}
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func awaitDNS(t *testing.T, m *exercise.Machine, name string) {
	t.Helper()
	agenttest.Eventually(t, "DNS on "+m.Name+" to know "+name, func() bool {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), agenttest.Loopback(m.Ports.DNS))
		return err == nil && len(reply.Answer) > 0
	})
}
