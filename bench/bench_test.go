package main

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"muster/internal/agent/agenttest"
)

func try(t *testing.T, addr, args string) (string, error) {
	var out strings.Builder
	err := run(t.Context(), strings.Fields("-addr "+addr+" -services 2 -workers 3 -watchers 5 -duration 120ms -format json "+args), &out)
	return out.String(), err
}

func TestEveryWorkloadRunsWithThePrintedPolicy(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny, `limits { http_max_conns_per_client = 60 }`)
	if help, err := try(t, a.URL(), "-h"); err != nil || !strings.Contains(help, policy) || !strings.Contains(help, snapshotPolicy) {
		t.Fatalf("-h: %v: %s", err, help)
	}
	secret := a.Token("bench", policy)
	t.Setenv("CONSUL_HTTP_TOKEN", secret)
	a.Do(agenttest.Root, "PUT", "/v1/agent/token/dns", fmt.Sprintf(`{"Token": %q}`, secret)).Want(http.StatusOK)
	a.Do(secret, "PUT", "/v1/kv/muster-bench/other", "kept").Want(http.StatusOK)
	fails := func(args, want string) {
		t.Helper()
		if _, err := try(t, a.URL(), args); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	fails("kv-read", "was seed run")

	flags := map[string]string{
		"dns":            "-dns-addr " + agenttest.Loopback(a.Ports.DNS),
		"snapshot-write": "-token-file " + agenttest.File(t, "\ufeff"+a.Token("snapshots", policy+snapshotPolicy)+"\r\n"),
	}
	measured := slices.DeleteFunc(slices.Sorted(maps.Keys(workloads)), func(name string) bool { return name == "seed" || name == "clean" })
	for _, name := range slices.Concat([]string{"seed"}, measured, []string{"clean"}) {
		out, err := try(t, a.URL(), flags[name]+" "+name)
		var r result
		if err != nil || json.Unmarshal([]byte(out), &r) != nil || r.Workload != name || r.Count == 0 || r.Shed != 0 {
			t.Fatalf("%s: %v: %s", name, err, out)
		}
	}
	if left := a.Do(secret, "GET", "/v1/kv/?keys", nil).Body + a.Do(secret, "GET", "/v1/catalog/nodes", nil).Body; strings.Join(strings.Fields(left), "") != `["muster-bench/other"][]` {
		t.Errorf("clean left %s", left)
	}
	fails("seed snapshot-write", "Permission denied")
	fails("-watchers 100 watchers", "limits.http_max_conns_per_client")
}

func TestAWrongAnswerFailsTheRunAndAShedOneIsCounted(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "the-secret")
	var requests atomic.Int32
	fake := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprintf(w, `[{"Value": "AAAA", "Token": %q}]`, r.Header.Get("X-Consul-Token"))
		} else if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			fmt.Fprint(w, true)
		}
	}))
	defer fake.Close()
	trust := "-ca-file " + agenttest.File(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: fake.Certificate().Raw}))) + " "
	if out, err := try(t, fake.URL, trust+"kv-write"); err != nil || !strings.Contains(out, `"shed":1,`) {
		t.Errorf("kv-write: %v: %s", err, out)
	}
	for _, name := range []string{"seed", "kv-read", "discovery", "fan-out", "watchers", "snapshot-write"} {
		if out, err := try(t, fake.URL, trust+name); err == nil || strings.Contains(err.Error(), "the-secret") {
			t.Errorf("%s: %v: %s", name, err, out)
		}
	}
}
