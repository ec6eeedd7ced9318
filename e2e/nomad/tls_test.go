package nomad_test

import (
	"fmt"
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

func tlsBlock(f tlsconf.Files, switches string) string {
	return fmt.Sprintf("tls { ca_file = %q, cert_file = %q, key_file = %q, %s }", f.CAFile, f.CertFile, f.KeyFile, switches)
}

func TestTLSAdmitsOnlyThisRegionsAgents(t *testing.T) {
	t.Parallel()
	const rpc = "rpc = true, verify_server_hostname = true"
	ca, stranger := tlstest.NewCA(t), tlstest.NewCA(t)
	server := agenttest.RunNomad(t, agenttest.NomadServer, tlsBlock(ca.Issue("server.global.nomad"), rpc+", http = true, verify_https_client = true"))
	for name, settings := range map[string]string{
		"client":       tlsBlock(ca.Issue("client.global.nomad"), rpc),
		"other region": tlsBlock(ca.Issue("client.eu.nomad"), rpc),
		"user":         tlsBlock(ca.Issue("cli.global.nomad"), rpc),
		"other CA":     tlsBlock(ca.Trusting(stranger.Issue("client.global.nomad")), rpc),
		"plain text":   "",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := agenttest.RunNomad(t, agenttest.NomadClient, agenttest.ServedBy(server.API), settings)
			if reply := client.Do("", "GET", "/v1/regions", nil); (reply.Status == http.StatusOK) != (name == "client") {
				t.Errorf("got %d %s", reply.Status, reply.Body)
			}
		})
	}
	for files, welcome := range map[tlsconf.Files]bool{ca.Issue("cli.global.nomad"): true, {CAFile: ca.File}: false} {
		client, err := nomad.NewClient(&nomad.Config{
			Address:   "https://" + agenttest.Loopback(server.Ports.HTTP),
			TLSConfig: &nomad.TLSConfig{CACert: files.CAFile, ClientCert: files.CertFile, ClientKey: files.KeyFile, TLSServerName: "server.global.nomad"},
		})
		noError(t, err)
		if _, err := client.Regions().List(); (err == nil) != welcome {
			t.Errorf("HTTPS with %+v: %v", files, err)
		}
		client.Close()
	}
}
