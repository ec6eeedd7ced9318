package format_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/agent/agenttest"
	"muster/internal/route/routetest"
)

const primarySettings = `connect { ca_config { root_cert_ttl = "` + century + `" } }
	config_entries { bootstrap = [{ kind = "service-defaults", name = "seeded", protocol = "tcp" }] }`

// send makes a request that must succeed. In its path and body, ROUND stands for round.
func send(api agenttest.API, round, request, body string) routetest.Response {
	api.T.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "ROUND", round), " ")
	return api.Do(root, method, path, strings.ReplaceAll(body, "ROUND", round)).Want(http.StatusOK)
}

func idOf(r routetest.Response) string {
	var reply struct{ ID, AccessorID string }
	r.Into(&reply)
	return reply.ID + reply.AccessorID
}

// await returns once a GET succeeds and holds fragment.
func await(api agenttest.API, path, fragment string) {
	api.T.Helper()
	agenttest.Eventually(api.T, fragment+" in "+path, func() bool {
		r := api.Do(root, "GET", path, nil)
		return r.Status == http.StatusOK && strings.Contains(r.Body, fragment)
	})
}

func (s *seeder) seedACLs(round, secret string) {
	do := func(request, body string) string { return idOf(send(s.API, round, request, body)) }
	policy := do("PUT /v1/acl/policy", `{"Name": "ROUND", "Description": "reads", "Rules": "key_prefix \"ROUND/\" { policy = \"read\" }", "Datacenters": ["dc1", "dc2"]}`)
	role := do("PUT /v1/acl/role", `{"Name": "ROUND", "Policies": [{"Name": "ROUND"}], "ServiceIdentities": [{"ServiceName": "web"}]}`)
	token := do("PUT /v1/acl/token", `{"SecretID": "`+secret+`", "Roles": [{"Name": "ROUND"}]}`)
	do("PUT /v1/acl/token/"+token, `{"Description": "reader", "Roles": [{"Name": "ROUND"}], "NodeIdentities": [{"NodeName": "db", "Datacenter": "dc1"}]}`)
	clone := do("PUT /v1/acl/token/"+token+"/clone", `{"Description": "clone"}`)
	do("PUT /v1/acl/token", `{"ExpirationTTL": "1h", "Local": true, "TemplatedPolicies": [{"TemplateName": "builtin/dns"}]}`)
	legacy := do("PUT /v1/acl/create", `{"Name": "ROUND", "Type": "client", "Rules": "key \"old/\" { policy = \"write\" }"}`)
	method := `{"Name": "%s", "Type": "jwt", "MaxTokenTTL": "1h", "Config": {"SchedulerKeys": true, "BoundAudiences": ["ROUND"], "ClaimMappings": {"sub": "who"}}}`
	do("PUT /v1/acl/auth-method", fmt.Sprintf(method, "ROUND"))
	rule := do("PUT /v1/acl/binding-rule", `{"AuthMethod": "ROUND", "Selector": "value.who == \"me\"", "BindType": "role", "BindName": "ROUND"}`)
	do("PUT /v1/acl/auth-method", fmt.Sprintf(method, "gone"))
	for _, gone := range []string{
		"policy/" + do("PUT /v1/acl/policy", `{"Name": "gone"}`), "role/" + do("PUT /v1/acl/role", `{"Name": "gone"}`), "token/" + do("PUT /v1/acl/token", `{}`),
		"binding-rule/" + do("PUT /v1/acl/binding-rule", `{"AuthMethod": "gone", "BindType": "service", "BindName": "gone"}`), "auth-method/gone",
	} {
		send(s.API, round, "DELETE /v1/acl/"+gone, "")
	}
	s.note(reading{}, "/v1/acl/policy/"+policy, "/v1/acl/role/"+role, "/v1/acl/token/"+token, "/v1/acl/token/"+clone, "/v1/acl/info/"+legacy,
		"/v1/acl/auth-method/"+round, "/v1/acl/binding-rule/"+rule, "/v1/acl/roles", "/v1/acl/auth-methods")
}

func (s *seeder) seedUsage(round, secret string) {
	s.Do(secret, "GET", "/v1/kv/"+round+"/text", nil).Want(http.StatusOK)
	usage := "/v1/muster/acl/usage/" + idOf(s.Do(secret, "GET", "/v1/acl/token/self", nil))
	agenttest.Eventually(s.t, "the token's use to be stored", func() bool {
		return strings.Contains(s.Do(root, "GET", usage, nil).Body, round+"/text")
	})
	s.note(reading{}, usage)
}

// seedKeys locks keys from a node that no agent runs, so that the sessions last wherever the data goes.
func (s *seeder) seedKeys(round string) {
	do := func(request, body string) routetest.Response { return send(s.API, round, request, body) }
	do("PUT /v1/kv/ROUND/text?flags=18446744073709551615", "grüße from ROUND")
	do("PUT /v1/kv/ROUND/bytes", "\x00\xff\xfe")
	do("PUT /v1/kv/ROUND/gone", "x")
	do("DELETE /v1/kv/ROUND/gone", "")
	do("PUT /v1/txn", `[{"KV": {"Verb": "set", "Key": "ROUND/txn", "Value": "MQ=="}}, {"KV": {"Verb": "cas", "Key": "ROUND/empty", "Index": 0}}]`)
	do("PUT /v1/catalog/register", `{"Node": "holder-ROUND", "Address": "192.0.2.1"}`)
	session := `{"Name": "ROUND", "Node": "holder-ROUND", "NodeChecks": [], "TTL": "24h", "LockDelay": "60s"}`
	kept, ended := idOf(do("PUT /v1/session/create", session)), idOf(do("PUT /v1/session/create", session))
	do("PUT /v1/kv/ROUND/locked?acquire="+kept, "held").Want(http.StatusOK, "true")
	do("PUT /v1/kv/ROUND/delayed?acquire="+ended, "freed").Want(http.StatusOK, "true")
	do("PUT /v1/session/destroy/"+ended, "")
	s.note(reading{}, "/v1/kv/"+round+"/?recurse", "/v1/session/list")
}

func (s *seeder) seedCatalog(round string) {
	do := func(request, body string) routetest.Response { return send(s.API, round, request, body) }
	do("PUT /v1/catalog/register", `{"Node": "ROUND", "Address": "192.0.2.2", "TaggedAddresses": {"wan": "198.51.100.2"}, "NodeMeta": {"rack": "a"},
		"Service": {"ID": "db-1", "Service": "db-ROUND", "Tags": ["main"], "Port": 5432, "Meta": {"version": "17"}, "Weights": {"Passing": 3, "Warning": 1}},
		"Check": {"CheckID": "ping", "Name": "Ping", "ServiceID": "db-1", "Status": "warning", "Output": "slow", "Definition": {"TCP": "192.0.2.2:5432", "Interval": "10s"}}}`)
	do("PUT /v1/catalog/register", `{"Node": "ROUND", "SkipNodeUpdate": true, "Address": "192.0.2.2", "Service": {"Kind": "connect-proxy", "Service": "db-proxy", "Port": 21000,
		"Proxy": {"DestinationServiceName": "db-ROUND", "Upstreams": [{"DestinationName": "web", "LocalBindPort": 9000}]}}}`)
	do("PUT /v1/catalog/register", `{"Node": "gone", "Address": "192.0.2.3"}`)
	do("PUT /v1/catalog/deregister", `{"Node": "gone"}`)
	do("PUT /v1/coordinate/update", `{"Node": "ROUND", "Coord": {"Vec": [0.01, 0, 0, 0, 0, 0, 0, 0.02], "Error": 0.5, "Height": 0.001}}`)
	await(s.API, "/v1/coordinate/node/"+round, "0.02")
	do("POST /v1/query", `{"Name": "find-ROUND", "Service": {"Service": "db-ROUND", "Tags": ["main"], "Failover": {"Datacenters": ["dc2"]}}, "DNS": {"TTL": "10s"}}`)
	do("PUT /v1/operator/autopilot/configuration", fmt.Sprintf(`{"LastContactThreshold": "1s", "MaxTrailingLogs": %d, "ServerStabilizationTime": "20s"}`, 100*len(round)))
	s.note(reading{}, "/v1/catalog/node/"+round, "/v1/health/service/db-"+round, "/v1/health/connect/db-"+round, "/v1/coordinate/node/"+round,
		"/v1/query", "/v1/operator/autopilot/configuration")
}

func (s *seeder) seedMesh(round string) {
	do := func(request, body string) routetest.Response { return send(s.API, round, request, body) }
	do("PUT /v1/config", `{"Kind": "service-defaults", "Name": "db-ROUND", "Protocol": "tcp", "Meta": {"team": "data"}}`)
	do("PUT /v1/config", `{"Kind": "service-defaults", "Name": "gone"}`)
	do("DELETE /v1/config/service-defaults/gone", "")
	do("PUT /v1/connect/intentions/exact?source=web&destination=db-ROUND", `{"Action": "allow", "Description": "ROUND"}`)
	do("PUT /v1/connect/ca/configuration", fmt.Sprintf(`{"Provider": "consul", "Config": {"LeafCertTTL": "%dh", "RootCertTTL": %q}}`, 10*len(round), century))
	s.note(reading{}, "/v1/config/service-defaults", "/v1/connect/intentions", "/v1/connect/ca/configuration", "/v1/connect/ca/roots")
}

// seedAgent fills the files that lie beside Raft's.
func (s *seeder) seedAgent(round string) {
	do := func(request, body string) routetest.Response { return send(s.API, round, request, body) }
	do("PUT /v1/agent/service/register", `{"Name": "local-ROUND", "Port": 8080, "Tags": ["a"], "Meta": {"b": "c"}, "Connect": {"SidecarService": {"Checks": [{"TTL": "1h"}]}}}`)
	do("PUT /v1/agent/check/register", `{"Name": "disk-ROUND", "TTL": "`+century+`", "Notes": "by hand"}`)
	do("PUT /v1/agent/check/warn/disk-ROUND?note=filling", "")
	do("PUT /v1/agent/token/dns", `{"Token": "`+readerSecret(0)+`"}`)
	do("POST /v1/operator/keyring", `{"Key": "`+base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", round))+`"}`)
	await(s.API, "/v1/catalog/service/local-"+round, "8080")
	s.note(reading{Local: true}, "/v1/agent/services", "/v1/agent/checks?filter=Notes==%22by+hand%22", "/v1/muster/agent/slots",
		"/v1/operator/keyring?local-only=true")
}

// awaitReplicas returns once a secondary has the round's shared rows, and can sign.
func (s *seeder) awaitReplicas(round, secret string) {
	agenttest.Eventually(s.t, "the token's copy", func() bool { return s.Do(secret, "GET", "/v1/kv/"+round+"/text", nil).Status == http.StatusOK })
	await(s.API, "/v1/connect/intentions", "db-"+round)
	await(s.API, "/v1/agent/connect/ca/leaf/web", "CERTIFICATE")
	s.note(reading{}, "/v1/acl/policy/name/"+round, "/v1/acl/roles", "/v1/config/service-defaults", "/v1/connect/intentions")
}
