package federation_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestRepliesAreCompressedByTheAgentThatWasAsked(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	web := client(t, dc1, "dc1", "-hcl", `acl { enabled = true, default_policy = "deny" }`)
	long := strings.Repeat("muster ", 20_000)
	for _, a := range []*agenttest.Agent{dc1, dc2} {
		a.Do(root, "PUT", "/v1/kv/long", long).Want(http.StatusOK)
		a.Do(root, "PUT", "/v1/kv/short", "x").Want(http.StatusOK)
		a.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: "host", Address: "10.0.0.1", Service: &api.AgentService{Service: "db", Tags: strings.Fields(long[:3500])},
		}).Want(http.StatusOK)
	}
	transport := &http.Transport{DisableCompression: true, DisableKeepAlives: true}
	get := func(a *agenttest.Agent, path, accepted string) (headers string, body []byte) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, a.URL()+"/v1/"+path, nil)
		request.Header = http.Header{"Accept-Encoding": {accepted}, "X-Consul-Token": {root}}
		reply, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		content := io.Reader(reply.Body)
		if reply.Header.Get("Content-Encoding") == "gzip" {
			if content, err = gzip.NewReader(content); err != nil {
				t.Fatal(err)
			}
		}
		if body, err = io.ReadAll(content); err != nil {
			t.Fatal(err)
		}
		return fmt.Sprint(reply.StatusCode, reply.Header["Content-Encoding"], reply.Header["Vary"]), body
	}
	const insisting = "gzip, identity;q=0" // which a client on the agent's machine must do
	for _, a := range []*agenttest.Agent{dc1, web} {
		for _, path := range []string{
			"kv/long", "kv/long?raw", "kv/long?dc=dc2", "kv/?recurse&index=1", "health/service/db", "health/service/db?cached", "health/service/db?dc=dc2", "health/service/db?near=host",
		} {
			headers, plain := get(a, path, "gzip")
			has(t, path+headers, "200 [] [Accept-Encoding]")
			headers, unpacked := get(a, path, insisting)
			has(t, path+headers, "200 [gzip] [Accept-Encoding]")
			if !bytes.Equal(plain, unpacked) {
				t.Errorf("%s differs once it is compressed", path)
			}
		}
		for _, path := range []string{"kv/short", "snapshot"} {
			headers, _ := get(a, path, insisting)
			has(t, path+headers, "200 [] []")
		}
	}
}
