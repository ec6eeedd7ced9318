package agents_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
)

func TestAClientServesLeavesAndJudgesConnectionsWithoutTheServers(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny, `connect { ca_config { leaf_cert_ttl = "2h" } }
		config_entries { bootstrap = [{ kind = "service-intentions", name = "db", sources = [{ name = "web", action = "allow" }] }] }`)
	client := join(t, server, "beta", `performance { rpc_hold_timeout = "1s" }`)
	token := server.Token("services", `service_prefix "" { policy = "write" }`)
	var leaf api.LeafCert
	client.Do(token, "GET", "/v1/agent/connect/ca/leaf/web", nil).Into(&leaf)
	if hours := int(leaf.ValidBefore.Sub(leaf.ValidAfter).Hours()); hours != 2 {
		t.Errorf("the leaf lasts %d hours", hours)
	}
	const authorize = "/v1/agent/connect/authorize"
	from := func(source, target string) api.AgentAuthorizeParams {
		return api.AgentAuthorizeParams{Target: target, ClientCertURI: strings.TrimSuffix(leaf.ServiceURI, "web") + source}
	}
	client.Do(token, "POST", authorize, from("web", "db")).Want(200, `"Authorized":true`)
	decision := client.Do(token, "POST", authorize, from("api", "db")).Want(200, `"Authorized":false`).Header.Get(wire.DecisionHeader)
	var printed strings.Builder
	workbench.Decision(command.Agent).Run([]string{"-http-addr", client.URL(), "-token", root, decision}, command.Terminal{Stdout: &printed, Stderr: &printed})
	if !regexp.MustCompile(`Connection: +api => db\nBecause: .*\nTo allow: +muster intention create -allow api db\n`).MatchString(printed.String()) {
		t.Error(printed.String())
	}
	client.Do(root, "PUT", "/v1/connect/intentions/exact?source=api&destination=db", `{"Action": "allow"}`).Want(200)
	agenttest.Eventually(t, "the new intention", func() bool {
		return strings.Contains(client.Do(token, "POST", authorize, from("api", "db")).Body, `"Authorized":true`)
	})

	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	client.Do(token, "POST", authorize, from("web", "db")).Want(200, `"Authorized":true`)
	client.Do(token, "POST", authorize, from("web", "cache")).Want(500, "allows nothing")
	client.Do(token, "GET", "/v1/agent/connect/ca/leaf/web", nil).Want(200, leaf.SerialNumber)
	if logs := fmt.Sprint(server.Log, client.Log); strings.Contains(logs, strings.Split(leaf.PrivateKeyPEM, "\n")[1]) {
		t.Error("a key is in the log")
	}
}

func TestAClientWithoutACLsGivesAwayNothingThatTheServersGuard(t *testing.T) {
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", `acl { enabled = false }`)
	var leaf api.LeafCert
	client.Do(root, "GET", "/v1/agent/connect/ca/leaf/web", nil).Into(&leaf)
	client.Do("", "GET", "/v1/agent/connect/ca/leaf/web", nil).Want(403)
	client.Do(root, "POST", "/v1/agent/connect/authorize", api.AgentAuthorizeParams{Target: "db", ClientCertURI: leaf.ServiceURI}).Want(200, `"Authorized":false`)
}
